"""Engines quote the request in error messages. Remove from those the values that are never stored."""

import re
from urllib.parse import parse_qsl

from tracetap_capture.agents import user_name
from tracetap_capture.client import api_keys
from tracetap_capture.dialects import Request
from tracetap_capture.exchange import Exchange
from tracetap_record.keys import Keys

_DATA_URI = re.compile(r"data:([a-z]{1,12})/[\w.+-]{1,80};base64,[\w+/=-]*", re.ASCII)
# These headers hold no secrets, and an error message may use the same words.
_PLAIN_HEADERS = ("accept", "accept-encoding", "connection", "content-length", "content-type", "host")
_MIN_VALUE_CHARS = 6
_MAX_VALUES = 200


def without_echoes(message: str, exchange: Exchange, request: Request, keys: Keys) -> str:
    message = _DATA_URI.sub(lambda uri: f"<{uri[1]}, {len(uri[0])} bytes>", message)
    headers = exchange.request_headers
    values = [*api_keys(exchange), request.user or "", request.cache_salt or "", exchange.query]
    values += [
        value for _, value in parse_qsl(exchange.query) + parse_qsl(headers.get("cookie"), separator=";")
    ]
    values += [user_name(request) or "", *map(str, request.client_metadata.values())]
    values += [value for name, value in headers.items() if name not in _PLAIN_HEADERS]
    for value in sorted(values[:_MAX_VALUES], key=len, reverse=True):
        if len(value) >= _MIN_VALUE_CHARS and value in message:
            message = message.replace(value, f"<SECRET_{keys.hash('echo', value)[:8]}>")
    return message
