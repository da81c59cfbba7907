"""A request's labels: what the client sent, scrubbed and bounded, and what the operator set for its key."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import orjson
from cachetools import TTLCache

from tracetap_capture.client import api_keys
from tracetap_capture.exchange import Exchange
from tracetap_capture.settings.labels import MAX_VALUE_CHARS, LabelSettings, LabelSource
from tracetap_record.keys import Keys
from tracetap_record.times import DAY_S

OTHER = "other"
MAX_VALUES = 1000  # The most distinct values of one label. A value unused for a day is forgotten.
# A longer value is not even scrubbed. Cutting it first could leave half a secret that no rule recognises.
MAX_SENT_CHARS = 1024
MIN_KEY_CHARS = 8  # Engines without authentication get placeholder keys such as "x" or "EMPTY".


class Labeler:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._in_use: defaultdict[str, TTLCache[str, None]] = defaultdict(lambda: TTLCache(MAX_VALUES, DAY_S))

    def labels(
        self,
        exchange: Exchange,
        metadata: Mapping[str, Any],
        settings: LabelSettings,
        scrub: Callable[[str], str],
    ) -> dict[str, str]:
        if not (settings.labels or settings.key_labels):
            return {}
        labels: dict[str, str] = {}
        sent_keys = api_keys(exchange)
        for key in reversed(sent_keys):  # The first key is the one in `api_key_hash`, so it wins.
            labels |= settings.key_labels.get(self._keys.hash("api_key", key), {})
        for name, source in settings.labels.items():
            if name not in labels and (sent := _sent_value(source, exchange.request_headers, metadata)):
                labels[name] = self._bounded(name, _scrubbed(sent, sent_keys, scrub), exchange.status)
        return dict(sorted(labels.items()))

    def _bounded(self, name: str, value: str, status: int | None) -> str:
        in_use = self._in_use[name]
        if value not in in_use and len(in_use) >= MAX_VALUES:
            return OTHER
        if status not in (401, 403):  # Otherwise a caller without a valid key could use up the limit.
            in_use[value] = None
        return value


def _sent_value(source: LabelSource, headers: Mapping[str, str], metadata: Mapping[str, Any]) -> str:
    value = headers.get(source.header or "", "").strip() or metadata.get(source.metadata or "")
    if isinstance(value, int | float):
        return orjson.dumps(value).decode()
    return value.strip() if isinstance(value, str) else ""


def _scrubbed(sent: str, sent_keys: list[str], scrub: Callable[[str], str]) -> str:
    if len(sent) > MAX_SENT_CHARS:
        return OTHER
    value = "".join(filter(str.isprintable, " ".join(sent.split())))
    if not value or any(len(key) >= MIN_KEY_CHARS and key in value for key in sent_keys):
        return OTHER
    try:
        return scrub(value)[:MAX_VALUE_CHARS]
    except Exception:  # After a bug in the scrubber, drop the value but keep the record.
        return OTHER
