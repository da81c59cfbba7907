"""Editing a request's body so that the engine reports its token counts and timings.

This is the only place where the proxy changes a request's body. Anything unusual is left alone: skipping the
edit only leaves a null in a record, but a wrong edit breaks a user's request. `reply_filter` removes the
added figures from the reply.
"""

import orjson

from tracetap_addons.json_members import VERIFY_UP_TO_BYTES, Member, find_members
from tracetap_capture.engines.asks import Asks, ExtraFields
from tracetap_record.routes import find_api

# Asking means holding the whole request in memory before it is forwarded.
MAX_ASK_BYTES = 4 * 2**20  # about a million tokens of text


def can_ask(path: str) -> bool:
    api = find_api(path)
    return api is not None and api.usage_on_request


def edit_body(body: bytes, asks: Asks) -> tuple[bytes, Asks]:
    """Return the body to send, and what was really added to it. All other bytes stay as they are."""
    with_usage = _with_usage(body, asks) if asks.usage else None
    body = with_usage or body
    with_fields = _with_fields(body, asks.fields) if asks.fields else None
    return with_fields or body, Asks(usage=bool(with_usage), fields=asks.fields if with_fields else None)


def _with_usage(body: bytes, asks: Asks) -> bytes | None:
    if len(body) <= VERIFY_UP_TO_BYTES and b'"stream"' not in body:  # This saves parsing it.
        return None
    members = find_members(body, ("stream", "stream_options")) or {}
    if "stream" not in members or members["stream"].value is not True:
        return None
    member = members.get("stream_options")
    options = member.value if member else None
    if options is not None:
        if not isinstance(options, dict) or options.get("include_usage") not in (None, False):
            return None
        # Asking would put usage in every event, or would override a default that the client relies on.
        if options.get("continuous_usage_stats") or not options.keys() >= set(asks.options_to_disable):
            return None
    added = {"include_usage": True, **dict.fromkeys(asks.options_to_disable, False)}
    return _with_value(body, "stream_options", member, (options or {}) | added)


def _with_fields(body: bytes, fields: ExtraFields) -> bytes | None:
    if (members := find_members(body, (fields.key,))) is None:
        return None
    member = members.get(fields.key)
    own = member.value if member else {}
    if not isinstance(own, dict) or fields.list_key in own:
        return None
    return _with_value(body, fields.key, member, own | {fields.list_key: fields.names})


def _with_value(body: bytes, key: str, member: Member | None, value: object) -> bytes:
    """Replace the member's value, or append the member if the body has none."""
    if member:
        start, end, new = member.start, member.end, orjson.dumps(value)
    else:
        start = end = body.rindex(b"}")
        new = b"," + orjson.dumps({key: value})[1:-1]
    view = memoryview(body)
    return b"".join((view[:start], new, view[end:]))
