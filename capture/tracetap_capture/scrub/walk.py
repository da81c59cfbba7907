"""Reaching every string of a record, in fields of later releases too."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAliasType, get_args, get_type_hints, is_typeddict

import orjson

from tracetap_record.record import Record

type Scrub = Callable[[str, bool], str]
"""Takes a text, and whether it is part of the conversation."""

type Shape = dict[str, "Shape | None"]
"""The fields of an object. Each holds objects of a further shape, or plain values (None)."""

# Our own ids and hashes, and the engine's. One can look like a card or a key, and must stay all the same.
OWN_FIELDS = frozenset(
    {"request_id", "trace_id", "span_id", "parent_span_id", "otel_trace_id", "instance", "key_id"}
    | {"timestamp", "session_id", "replay_of", "api_key_hash", "user_hash", "hash", "scheme"}
    | {"parent_session_id", "reply_id", "previous_reply_id", "prompt_lengths"}
    | {"replica", "version", "fingerprint"}
    | {"hashes", "reply_hashes", "chunks", "message_ends", "flags", "scrubbed", "source"}
)
_LOOKS_LIKE_ID = re.compile(r"[\w.:+/=-]*", re.ASCII)
_MAY_HOLD_TEXT = (str, list, dict)
_CONVERSATION = ("messages", "completion", "error")  # In the order in which it was said.
_FIELD_ORDER = ("reasoning", "content", "tool_calls")  # The same in a reply and in its return as history.


@cache
def shape_of(annotation: Any) -> Shape | None:
    if is_typeddict(annotation):
        hints = get_type_hints(annotation)
        names = [*(name for name in (*_CONVERSATION, *_FIELD_ORDER) if name in hints), *hints]
        return {name: shape_of(hints[name]) for name in names}
    inner = () if isinstance(annotation, TypeAliasType) else get_args(annotation)
    return next(filter(None, map(shape_of, inner)), None)


def scrub_strings(record: Record, scrub: Scrub) -> None:
    _scrub_object(record, shape_of(Record) or {}, scrub, in_conversation=False)


def _scrub_object(fields: Any, shape: Shape, scrub: Scrub, in_conversation: bool) -> None:
    for name, inner in shape.items():
        value = fields.get(name)
        if isinstance(value, _MAY_HOLD_TEXT) and not (name in OWN_FIELDS and _is_own(value)):
            fields[name] = _scrubbed(value, inner, scrub, in_conversation or name in _CONVERSATION)
    if not fields.keys() <= shape.keys():
        unknown = {name: fields.pop(name) for name in list(fields) if name not in shape}
        fields.update(_scrubbed_as_json(unknown, scrub))


def _is_own(value: Any) -> bool:
    return not isinstance(value, str) or bool(_LOOKS_LIKE_ID.fullmatch(value))


def _scrubbed(value: Any, shape: Shape | None, scrub: Scrub, in_conversation: bool) -> Any:
    if isinstance(value, str):
        return scrub(value, in_conversation)
    if isinstance(value, list):
        return [_scrubbed(item, shape, scrub, in_conversation) for item in value]
    if not isinstance(value, dict):
        return value
    if shape is None:
        return _scrubbed_as_json(value, scrub)
    _scrub_object(value, shape, scrub, in_conversation)
    return value


def _scrubbed_as_json(value: dict[str, Any], scrub: Scrub) -> Any:
    """A tool definition, say. As one text it takes one look in the cache, and its keys are cues."""
    text = orjson.dumps(value).decode()
    scrubbed = scrub(text, False)
    return value if scrubbed is text else dict(orjson.loads(scrubbed))
