"""Removing from a reply the figures that the proxy asked the engine for, and the client did not."""

import json
import re
from functools import partial

import orjson

from tracetap_addons.json_members import parse_or_empty
from tracetap_capture.engines.asks import Asks, ExtraFields

MAX_HIDDEN_EVENT_BYTES = 128 * 2**10  # TensorRT-LLM's event of timings can reach 80 KiB.
JSON_TAIL_BYTES = 16 * 2**10  # Extra fields come at the end of a whole reply.

_NO_CHOICES = re.compile(rb'"choices"\s*:\s*\[\s*\]')  # Generated text cannot match: its quotes are escaped.
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")


class ReplyFilter:
    """Filters a reply that may arrive cut at any byte.

    An event is forwarded as soon as it is complete, which is when a client could first act on it.
    """

    def __init__(self, asked: Asks) -> None:
        self.held = b""  # the start of an unfinished event, or the end of a JSON body so far
        self._asked = asked
        self._is_json: bool | None = None  # Known from the first byte.
        self._event_line = b"event: " + asked.header.event.encode() if asked.header else None
        key = b'"%b"' % asked.fields.key.encode() if asked.fields else None
        markers = [marker for marker in (self._event_line, key) if marker]
        # False for data that holds nothing to hide. Without markers it costs no Python call.
        self.may_hide = partial(_has_any, markers) if markers else _NO_CHOICES.search

    @property
    def is_between_events(self) -> bool:
        return self._is_json is False and not self.held

    def feed(self, data: bytes) -> bytes:
        if self._is_json is None:
            self._is_json = data.startswith((b"{", b"["))
        if self._is_json:
            return self._feed_json(data)
        if not (self.held or self.may_hide(data)) and data.endswith(b"\n\n"):
            return data
        buffer, kept, start = self.held + data, [], 0
        for end in _EVENT_END.finditer(buffer, max(len(self.held) - 2, 0)):
            event, start = buffer[start : end.end()], end.end()
            kept.append(self._filtered(event))
        self.held = buffer[start:]
        if len(self.held) > MAX_HIDDEN_EVENT_BYTES:
            kept.append(self.held[:-2])  # The last two bytes may begin the blank line.
            self.held = self.held[-2:]
        return b"".join(kept)

    def finish(self) -> bytes:
        """What is left to forward when the reply ends."""
        return _without_fields(self.held, self._asked.fields) if self._asked.fields else self.held

    def _feed_json(self, data: bytes) -> bytes:
        if not self._asked.fields:
            return data
        buffer = self.held + data
        self.held = buffer[-JSON_TAIL_BYTES:]
        return buffer[:-JSON_TAIL_BYTES]

    def _filtered(self, event: bytes) -> bytes:
        is_metrics = self._event_line and event.startswith(self._event_line)
        if is_metrics or (self._asked.usage and _is_usage(event)):
            return b""
        return _without_fields(event, self._asked.fields) if self._asked.fields else event


def _has_any(markers: list[bytes], data: bytes) -> bool:
    return bool(_NO_CHOICES.search(data)) or any(marker in data for marker in markers)


def _is_usage(event: bytes) -> bool:
    """Whether this is the usage event.

    Empty `choices` alone are not enough: some servers send other data so.
    """
    if not _NO_CHOICES.search(event):
        return False
    data = parse_or_empty(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")))
    return data.get("choices") == [] and bool(data.get("usage"))


def _without_fields(text: bytes, fields: ExtraFields) -> bytes:
    """Remove the requested names from the object under the key, and the key too if nothing else is left."""
    members = list(re.finditer(rb',\s*"%b"\s*:\s*(?=\{)' % re.escape(fields.key.encode()), text))
    if not members:
        return text
    start, value_start = members[-1].span()
    try:
        # Latin-1 maps each byte to one character, so the length that the decoder returns is in bytes.
        _, length = json.JSONDecoder().raw_decode(text[value_start:].decode("latin-1"))
    except (ValueError, RecursionError):
        return text
    end = value_start + length
    value = parse_or_empty(text[value_start:end])
    rest = {name: item for name, item in value.items() if name not in fields.names}
    if len(rest) == len(value):
        return text
    return (text[:value_start] + orjson.dumps(rest) if rest else text[:start]) + text[end:]
