"""Asking an engine for a stream's usage, and hiding the answer from a client that did not ask.

This is the one place where the proxy changes a body. Whatever is unusual is left as it is: the cost of
not asking is a null in a record, and the cost of a wrong edit is a user's request.
"""

import re

import orjson

from tracetap_addons.members import find_members, parse_or_empty
from tracetap_record.routes import find_api

# Asking means holding the whole request in memory before it is forwarded.
MAX_ASK_BYTES = 4 * 2**20  # about a million tokens of text
MAX_USAGE_EVENT_BYTES = 64 * 2**10

_NO_CHOICES = re.compile(rb'"choices"\s*:\s*\[\s*\]')  # Generated text cannot match: its quotes are escaped.
_EVENT_END = re.compile(rb"\n\r?\n|\r\r")


def can_ask(path: str) -> bool:
    api = find_api(path)
    return api is not None and api.usage_on_request


def with_usage_asked(body: bytes) -> bytes | None:
    """The body with `include_usage` spliced in, or None if it should go as it is."""
    members = find_members(body, ("stream", "stream_options")) or {}
    if "stream" not in members or members["stream"].value is not True:
        return None
    if not (options := members.get("stream_options")):
        end = body.rindex(b"}")
        return _splice(body, end, end, b',"stream_options":{"include_usage":true}')
    wanted = {} if options.value is None else options.value
    if not isinstance(wanted, dict) or wanted.get("include_usage") not in (None, False):
        return None
    if wanted.get("continuous_usage_stats"):  # Asking would switch it on, and change every event.
        return None
    return _splice(body, options.start, options.end, orjson.dumps(wanted | {"include_usage": True}))


def _splice(body: bytes, start: int, end: int, new: bytes) -> bytes:
    view = memoryview(body)
    return b"".join((view[:start], new, view[end:]))


class UsageHider:
    """Takes the usage event out of an event stream that arrives cut anywhere.

    An event goes on as soon as it is whole, which is when a client could first act on it.
    """

    def __init__(self) -> None:
        self.held = b""  # the start of an unfinished event
        self._is_json: bool | None = None  # Known at the first byte. JSON is not a stream of events.

    def feed(self, data: bytes) -> bytes:
        if self._is_json is not False:
            if self._is_json is None:
                self._is_json = data.startswith((b"{", b"["))
            if self._is_json:
                return data
        # On bytes, `in` takes five times as long as `rfind`.
        may_be_usage = data.rfind(b'"usage"') >= 0 and _NO_CHOICES.search(data)
        if not (self.held or may_be_usage) and data.endswith(b"\n\n"):
            return data
        buffer, kept, start = self.held + data, [], 0
        for end in _EVENT_END.finditer(buffer, max(len(self.held) - 2, 0)):
            event, start = buffer[start : end.end()], end.end()
            if not _is_usage(event):
                kept.append(event)
        self.held = buffer[start:]
        if len(self.held) > MAX_USAGE_EVENT_BYTES:
            kept.append(self.held[:-2])  # The last two bytes may begin the blank line.
            self.held = self.held[-2:]
        return b"".join(kept)


def _is_usage(event: bytes) -> bool:
    """Empty `choices` alone prove nothing: SGLang and Azure send other news that way."""
    if not _NO_CHOICES.search(event):
        return False
    data = parse_or_empty(b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")))
    return data.get("choices") == [] and bool(data.get("usage"))
