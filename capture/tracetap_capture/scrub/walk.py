"""Reaching every string of a record, in fields of later releases too."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, TypeAliasType, get_args, get_type_hints, is_typeddict

import orjson

from tracetap_record.record import Record

type Place = Literal["conversation", "request"] | None
"""Whether a text is part of the conversation, or of the rest of what the model was given."""

type Scrub = Callable[[Sequence[str], Place], Sequence[str]]
"""Takes a text, or the parts of one, and returns the same object if nothing changed."""

type Shape = dict[str, "Shape | None"]
"""The fields of an object. Each holds objects of a further shape, or plain values (None)."""

# Our own ids and hashes, and the engine's. One can look like a card or a key, and must stay all the same.
OWN_FIELDS = frozenset(
    {"request_id", "trace_id", "span_id", "parent_span_id", "otel_trace_id", "instance", "key_id"}
    | {"timestamp", "session_id", "replay_of", "api_key_hash", "user_hash", "hash", "scheme"}
    | {"parent_session_id", "reply_id", "previous_reply_id", "prompt_lengths"}
    | {"replica", "split_id", "version", "fingerprint"}
    | {"hashes", "reply_hashes", "chunks", "message_ends", "flags", "scrubbed", "source"}
)
_LOOKS_LIKE_ID = re.compile(r"[\w.:+/=-]*", re.ASCII)
_NUMBERS = frozenset({int, float, bool})
_COMMON_WORDS = frozenset({"system", "user", "assistant", "tool", "function", "text"})  # Roles and types.
_CONVERSATION = ("messages", "completion", "error")  # In the order in which it was said.
_PLACES: dict[str, Place] = dict.fromkeys(_CONVERSATION, "conversation")
_PLACES |= {"tools": "request", "sampling": "request"}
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
    _scrub_object(record, shape_of(Record) or {}, scrub, None)


def _scrub_object(fields: Any, shape: Shape, scrub: Scrub, place: Place) -> None:
    get = fields.get
    for name, inner in shape.items():
        if (value := get(name)) is None or (kind := type(value)) in _NUMBERS:
            continue
        if name in OWN_FIELDS and (kind is not str or _LOOKS_LIKE_ID.fullmatch(value)):
            continue
        if kind is str:
            if value not in _COMMON_WORDS:
                fields[name] = scrub((value,), place)[0]
        elif name == "content" and inner and isinstance(value, list):
            fields[name] = _scrubbed_parts(value, inner, scrub, place)
        else:
            fields[name] = _scrubbed(value, inner, scrub, place or _PLACES.get(name))
    if not fields.keys() <= shape.keys():
        unknown = {name: fields.pop(name) for name in list(fields) if name not in shape}
        fields.update(_scrubbed_as_json(unknown, scrub, place))


def _scrubbed_parts(parts: list[Any], shape: Shape, scrub: Scrub, place: Place) -> list[Any]:
    """The texts of a message's parts are scrubbed together."""
    with_text = [part for part in parts if isinstance(part, dict) and isinstance(part.get("text"), str)]
    texts = scrub([part["text"] for part in with_text], place) if with_text else ()
    for part in with_text:
        part["text"] = None
    others: list[Any] = _scrubbed(parts, shape, scrub, place)
    for part, text in zip(with_text, texts, strict=True):
        part["text"] = text
    return others


def _scrubbed(value: Any, shape: Shape | None, scrub: Scrub, place: Place) -> Any:
    if isinstance(value, str):
        return scrub((value,), place)[0]
    if isinstance(value, list):
        return [_scrubbed(item, shape, scrub, place) for item in value]
    if not isinstance(value, dict):
        return value
    if shape is None:
        return _scrubbed_as_json(value, scrub, place)
    _scrub_object(value, shape, scrub, place)
    return value


def _scrubbed_as_json(value: dict[str, Any], scrub: Scrub, place: Place) -> Any:
    """A tool definition, say. As one text it takes one look in the cache, and its keys are cues."""
    texts = (orjson.dumps(value).decode(),)
    scrubbed = scrub(texts, place)
    return value if scrubbed is texts else dict(orjson.loads(scrubbed[0]))
