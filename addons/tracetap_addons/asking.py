"""Editing a request's body so that the engine reports its token counts and timings.

This is the only place where the proxy changes a request's body. Anything unusual is left alone: not asking
costs a null in a record, but a wrong edit costs a user's request. `hiding` removes the answers again.
"""

import re

import orjson

from tracetap_capture.dialects.loose import Object, UnreadableError, parse_object
from tracetap_capture.engines.asks import Asks, ExtraFields

# Asking means holding the request and parsing it on the event loop, where every stream waits meanwhile.
MAX_ASK_BYTES = 4 * 2**20  # about a million tokens of text
MAX_ASK_MARKS = 200_000  # commas and opening brackets, which bound the number of values

_NOT_MARKS = bytes(set(range(256)) - set(b",[{"))
_OPTIONS = re.compile(rb'"stream_options"\s*:\s*(null|\{[^{}]*\})')


def can_ask(path: str) -> bool:
    """Engines take these requests only on OpenAI's chat and text completion routes."""
    return path.rstrip("/").endswith("/completions")


def edit_body(body: bytes, asks: Asks) -> tuple[bytes, Asks]:
    """Return the body to send, and what was really added to it. All other bytes stay as they are."""
    may_need_edit = asks.fields or (asks.usage and body.rfind(b'"stream"') >= 0)
    if not may_need_edit or len(body.translate(None, _NOT_MARKS)) > MAX_ASK_MARKS:
        return body, Asks()
    request = parse_or_empty(body)
    with_usage = _with_usage(body, request, asks) if asks.usage else None
    body = with_usage or body
    with_fields = _with_fields(body, request, asks.fields) if asks.fields and request else None
    return with_fields or body, Asks(usage=bool(with_usage), fields=asks.fields if with_fields else None)


def parse_or_empty(text: bytes) -> Object:
    try:
        return parse_object(text)
    except UnreadableError:
        return {}


def _with_usage(body: bytes, request: Object, asks: Asks) -> bytes | None:
    if request.get("stream") is not True:
        return None
    added = {"include_usage": True, **dict.fromkeys(asks.options_to_disable, False)}
    if "stream_options" not in request:
        return _with_member(body, "stream_options", added)
    options = request["stream_options"]
    if options is not None:
        if not isinstance(options, dict) or options.get("include_usage") not in (None, False):
            return None
        # Asking would put usage in every event, or would override a default that the client now gets.
        if options.get("continuous_usage_stats") or not options.keys() >= set(asks.options_to_disable):
            return None
    if not (found := _OPTIONS.search(body)):
        return None
    wanted = (options or {}) | added
    return _verified(_splice(body, *found.span(1), orjson.dumps(wanted)), "stream_options", wanted)


def _with_fields(body: bytes, request: Object, fields: ExtraFields) -> bytes | None:
    added = {fields.list_key: list(fields.names)}
    if fields.key not in request:
        return _with_member(body, fields.key, added)
    own = request[fields.key]
    opening = re.search(rb'"%b"\s*:\s*\{' % re.escape(fields.key.encode()), body)
    if not (opening and isinstance(own, dict)) or fields.list_key in own:
        return None
    member = orjson.dumps(added)[1:-1] + (b"," if own else b"")
    return _verified(_splice(body, opening.end(), opening.end(), member), fields.key, own | added)


def _with_member(body: bytes, key: str, value: object) -> bytes:
    end = body.rindex(b"}")
    return _splice(body, end, end, b"," + orjson.dumps({key: value})[1:-1])


def _verified(body: bytes, key: str, wanted: object) -> bytes | None:
    """The text that was edited may have belonged to something else, such as a tool's schema."""
    return body if parse_or_empty(body).get(key) == wanted else None


def _splice(body: bytes, start: int, end: int, new: bytes) -> bytes:
    view = memoryview(body)
    return b"".join((view[:start], new, view[end:]))
