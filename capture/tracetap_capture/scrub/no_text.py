"""A record without text: roles, sizes, hashes and every number stay. A string stays only if it is listed."""

import re
from typing import Any

import orjson

from tracetap_capture.scrub.walk import OWN_FIELDS, Shape, shape_of
from tracetap_record.record import Record

# The names of things, not a conversation's text. Requests supply some of them, so they are still scrubbed.
_LABELS = frozenset(
    {"model", "model_version", "endpoint", "api", "scenario", "region", "sdk_version", "labels"}
)
_OWN_WORDS = frozenset({"origin", "finish_reason", "kind", "scheduler", "unit", "tokenizer", "engine"})

# A request or a reply can put any text in these fields, so each keeps only the words that APIs define.
_VOCABULARIES = {
    "role": "system developer user assistant tool function",
    "type": "text function custom tokens image image_url input_image audio audio_url input_audio video"
    " video_url file input_file document refusal thinking redacted_thinking compaction compaction_trigger",
    "tool_type": "custom shell local_shell apply_patch computer tool_search",
    "grammar_type": "grammar regex choice structural_tag",
    "thinking": "enabled disabled adaptive",
    "tool_choice": "auto none required",
    "response_format": "text json_object json_schema",
    "reasoning_effort": "none minimal low medium high xhigh max",
}
_WORDS = {name: frozenset(words.split()) for name, words in _VOCABULARIES.items()}
_ENGINE_WORD = re.compile(r"[a-z_]{1,40}")
_TEXT_FIELDS = frozenset({"content", "text", "reasoning", "tool_calls", "function", "name", "arguments"})


def drop_text(record: Record) -> None:
    """Remove, in place, all text of a user's or the model's. Each message and answer gets its `size`."""
    fields: Any = record
    completions = _objects([fields.get("completion")])
    others = [other for completion in completions for other in _objects(completion.get("other_choices"))]
    for message in [*_objects(fields.get("messages")), *completions, *others]:
        if message.get("size") is None:
            message["size"] = _text_bytes(message)
        for part in _objects(message.get("content")):
            if isinstance(part.get("text"), str):
                part["size"] = _text_bytes(part)
    tools = [{"type": "function", "size": _tool_bytes(tool)} for tool in _objects(fields.get("tools"))]
    _strip(fields, shape_of(Record) or {})
    if tools:
        record["tools"] = tools


def drop_labels(record: Record) -> None:
    """Remove also the names that could not be scrubbed, such as the model's."""
    for fields in _objects([record, record.get("client")]):
        fields.update(dict.fromkeys(fields.keys() & _LABELS))


def _objects(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def _text_bytes(value: Any) -> int:
    if isinstance(value, str):
        return len(value.encode(errors="replace"))
    if isinstance(value, dict):
        return sum(_text_bytes(value[name]) for name in value.keys() & _TEXT_FIELDS)
    return sum(map(_text_bytes, _objects(value)))


def _tool_bytes(tool: dict[str, Any]) -> int | None:
    if tool.keys() == {"type", "size"} and isinstance(size := tool["size"], int | None):
        return size  # Its text was dropped before.
    try:
        return len(orjson.dumps(tool))
    except orjson.JSONEncodeError:
        return None


def _strip(fields: dict[str, Any], shape: Shape) -> None:
    for name, value in list(fields.items()):
        if name not in shape:
            if not (isinstance(value, int | float) and _ENGINE_WORD.fullmatch(name)):
                del fields[name]
        elif name in OWN_FIELDS or name in _LABELS or name in _OWN_WORDS:
            continue
        elif (inner := shape[name]) and isinstance(value, dict):
            _strip(value, inner)
        elif inner and isinstance(value, list):
            fields[name] = _objects(value)
            for item in fields[name]:
                _strip(item, inner)
        elif isinstance(value, str):
            fields[name] = _known_word(name, value)
        elif not isinstance(value, int | float):
            fields[name] = None


def _known_word(name: str, value: str) -> str | None:
    if name in _WORDS:
        return value if value in _WORDS[name] else "other"
    return value if name == "native_finish_reason" and _ENGINE_WORD.fullmatch(value) else None
