"""Removing from an engine's error message the request values that it quotes and that are never stored."""

import json
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import parse_qsl

from tracetap_capture.agents import user_name
from tracetap_capture.client import api_keys
from tracetap_capture.dialects import ParsedRequest
from tracetap_capture.exchange import Exchange
from tracetap_record.keys import Keys

_DATA_URI = re.compile(r"data:([a-z]{1,12})/[\w.+-]{1,80};base64,[\w+/=-]*", re.ASCII)
# These headers hold no secrets, and an error message may use the same words.
_PLAIN_HEADERS = ("accept", "accept-encoding", "connection", "content-length", "content-type", "host")
_MIN_VALUE_CHARS = 6  # Shorter metadata is removed only where it stands as a word.
_MAX_VALUES = 2000  # Each costs a search of the message. With more, the whole message is replaced.
# Pydantic quotes only the two ends of a long input.
_CUT_VALUE = re.compile(r"""[^'"\n]{1,60}(?=\.\.\.)|(?<=\.\.\.)[^'"\n]{1,60}""")


def without_echoes(message: str, exchange: Exchange, request: ParsedRequest, keys: Keys) -> str:
    def placeholder(value: str) -> str:
        return f"<SECRET_{keys.hash('echo', value)[:8]}>"

    message = _DATA_URI.sub(lambda uri: f"<{uri[1]}, {len(uri[0])} bytes>", message)
    values = {value for value in _request_values(exchange, request) if len(value) >= _MIN_VALUE_CHARS}
    values |= {
        value for value in _metadata_values([request.metadata, request.client_metadata]) if value.strip()
    }
    if len(values) > _MAX_VALUES:
        return placeholder(message)
    # Engines quote a value as it is, as JSON, or as Python prints it.
    forms = {form for value in values for form in (value, json.dumps(value)[1:-1], repr(value)[1:-1])}
    if "..." in message:
        ends = {end for end in _CUT_VALUE.findall(message)[:_MAX_VALUES] if end.strip()}
        forms |= {end for end in ends if any(form.startswith(end) or form.endswith(end) for form in forms)}
    patterns = [
        re.escape(form)
        if len(form) >= _MIN_VALUE_CHARS
        else rf"(?<![A-Za-z0-9]){re.escape(form)}(?![A-Za-z0-9])"
        for form in sorted(forms, key=len, reverse=True)
        if form in message
    ]
    return re.sub("|".join(patterns), lambda found: placeholder(found[0]), message) if patterns else message


def _request_values(exchange: Exchange, request: ParsedRequest) -> list[str]:
    headers = exchange.request_headers
    pairs = parse_qsl(exchange.query) + parse_qsl(headers.get("cookie"), separator=";")
    pairs += [(name, value) for name, value in headers.items() if name not in _PLAIN_HEADERS]
    values = [*api_keys(exchange), user_name(request) or "", request.user or ""]
    values += [request.cache_salt or "", exchange.query]
    return values + [value for _, value in pairs]


def _metadata_values(metadata: Any) -> Iterator[str]:
    """Every name, string and number in it, at any depth."""
    pending: list[Any] = [metadata]
    while pending:
        if isinstance(value := pending.pop(), dict):
            pending += *value, *value.values()
        elif isinstance(value, list):
            pending += value
        elif value is not None and not isinstance(value, bool):
            yield str(value)
