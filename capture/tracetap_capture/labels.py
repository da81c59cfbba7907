"""A request's labels: what the client sent, scrubbed and shortened, and what the operator set for its key."""

from collections.abc import Callable, Mapping
from typing import Any

import orjson

from tracetap_capture.client import api_keys
from tracetap_capture.exchange import Exchange
from tracetap_capture.settings.labels import MAX_VALUE_CHARS, LabelSettings, LabelSource
from tracetap_record.keys import Keys

OTHER = "other"
# A longer value is not even scrubbed. Cutting it first could leave half a secret that no rule recognises.
MAX_SENT_CHARS = 1024
MIN_KEY_CHARS = 8  # Engines without authentication get placeholder keys such as "x" or "EMPTY".


def request_labels(
    exchange: Exchange,
    metadata: Mapping[str, Any],
    settings: LabelSettings,
    keys: Keys,
    scrub: Callable[[str], str],
) -> dict[str, str]:
    if not (settings.labels or settings.key_labels):
        return {}
    labels, sent_keys = {}, api_keys(exchange)
    for name, source in settings.labels.items():
        value = _sent_value(source, exchange.request_headers, metadata)
        if len(value) > MAX_SENT_CHARS or any(len(k) >= MIN_KEY_CHARS and k in value for k in sent_keys):
            labels[name] = OTHER
        elif value := "".join(filter(str.isprintable, " ".join(value.split()))):
            labels[name] = scrub(value)[:MAX_VALUE_CHARS]
    for key in reversed(sent_keys):  # The first key is the one in `api_key_hash`, so it wins.
        labels |= settings.key_labels.get(keys.hash("api_key", key), {})
    return dict(sorted(labels.items()))


def _sent_value(source: LabelSource, headers: Mapping[str, str], metadata: Mapping[str, Any]) -> str:
    value = headers.get(source.header or "", "").strip() or metadata.get(source.metadata or "")
    if isinstance(value, int | float):
        return orjson.dumps(value).decode()
    return value if isinstance(value, str) else ""
