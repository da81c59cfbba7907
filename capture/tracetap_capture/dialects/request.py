"""What the dialects share in reading a request. Everything is taken by whitelist."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, cast

import orjson

from tracetap_capture.dialects.loose import (
    Object,
    boolean,
    integer,
    json_text,
    mapping,
    number,
    objects,
    string,
)
from tracetap_record.keys import Keys
from tracetap_record.record import Message, Part, Sampling, ToolCall

# Roles, part types and the named choices below are stored even where no text is, so none is free text.
_ROLES = frozenset({"system", "developer", "user", "assistant", "tool", "function", "ipython", "observation"})
_TEXT_PARTS = frozenset({"text", "input_text", "output_text", "refusal"})
_MEDIA = {"image": "image", "audio": "audio", "video": "video", "file": "file", "document": "file"}


@dataclass(slots=True, repr=False)
class Request:
    messages: list[Message] | None = None
    tools: list[dict[str, Any]] | None = None
    sampling: Sampling | None = None
    model: str | None = None
    stream: bool = False
    user: str | None = None
    metadata: Object = field(default_factory=dict)  # Never stored: labels are read from it.
    cache_salt: str | None = None
    previous_id: str | None = None  # The engine holds the earlier turns, under this id.
    flags: list[str] = field(default_factory=list)


def _one_of(*allowed: str) -> Callable[[Any], str | None]:
    return lambda value: value if value in allowed else None


def _stop(value: Any) -> list[str] | None:
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)] or None


def _tool_choice(value: Any) -> str | None:
    kind = string(value) or mapping(value).get("type")
    return kind if kind in ("auto", "none", None) else "required"


def _response_format(value: Any) -> str | None:
    return _one_of("text", "json_object", "json_schema")(mapping(value).get("type"))


_SAMPLING: dict[str, Callable[[Any], Any]] = {
    "max_tokens": integer,
    "min_tokens": integer,
    "temperature": number,
    "top_p": number,
    "top_k": integer,
    "min_p": number,
    "stop": _stop,
    "seed": integer,
    "n": integer,
    "frequency_penalty": number,
    "presence_penalty": number,
    "repetition_penalty": number,
    "priority": integer,
    "ignore_eos": boolean,
    "parallel_tool_calls": boolean,
    "tool_choice": _tool_choice,
    "response_format": _response_format,
    "reasoning_effort": _one_of("none", "minimal", "low", "medium", "high", "xhigh", "max"),
}
_OTHER_NAMES = {
    "max_completion_tokens": "max_tokens",
    "max_output_tokens": "max_tokens",
    "num_predict": "max_tokens",
    "n_predict": "max_tokens",
    "stop_sequences": "stop",
    "repeat_penalty": "repetition_penalty",
}


def read_sampling(body: Object) -> Sampling:
    found = {name: read(body[name]) for name, read in _SAMPLING.items() if name in body}
    for other, name in _OTHER_NAMES.items():
        if body.get(other) is not None:
            found[name] = _SAMPLING[name](body[other])
    return cast(Sampling, {name: value for name, value in found.items() if value is not None})


def read_common(body: Object, messages: list[Message]) -> Request:
    """A request with the fields that every API spells alike."""
    user = body.get("user") or body.get("safety_identifier") or mapping(body.get("metadata")).get("user_id")
    return Request(
        messages=messages,
        tools=[_tool(tool) for tool in objects(body.get("tools") or body.get("functions"))] or None,
        sampling=read_sampling(body),
        model=string(body.get("model")),
        stream=body.get("stream") is True,
        user=json_text(user) or None,
        metadata=mapping(body.get("metadata")),
        cache_salt=string(body.get("cache_salt")),
    )


def _tool(tool: Object) -> Object:
    """Only the definition: a hosted tool's entry can hold a server's address and its credentials."""
    function = mapping(tool.get("function")) or tool
    fields = {
        "name": string(function.get("name")),
        "description": string(function.get("description")),
        "parameters": mapping(function.get("parameters") or function.get("input_schema")) or None,
        "strict": boolean(function.get("strict")),
    }
    if not fields["name"]:
        return {"type": string(tool.get("type")) or "function"}
    return {
        "type": "function",
        "function": {key: value for key, value in fields.items() if value is not None},
    }


def role(value: Any) -> str:
    return value if isinstance(value, str) and value in _ROLES else "other"


def tool_call(call_id: Any, name: Any, arguments: Any) -> ToolCall:
    return {
        "id": string(call_id),
        "type": "function",
        "function": {"name": string(name), "arguments": json_text(arguments)},
    }


def content(value: Any, keys: Keys) -> str | list[Part] | None:
    """Text stays as it was sent; any other part becomes its stand-in."""
    if value is None or isinstance(value, str):
        return value
    return [_part(item, keys) for item in (value if isinstance(value, list) else [value])]


def simplest_content(value: Any, keys: Keys) -> str | list[Part] | None:
    """For APIs that wrap all text in parts: one text part is that text."""
    parts = content(value, keys)
    if isinstance(parts, list) and len(parts) == 1 and parts[0]["type"] == "text":
        return parts[0].get("text")
    return None if parts == [] else parts


def stand_in(kind: str, payload: str, keys: Keys) -> Part:
    data = payload.encode()
    return {"type": kind, "size": len(data), "hash": keys.hash("part", data)}


def prompt_messages(prompt: Any, keys: Keys) -> list[Message]:
    """A bare prompt, several of them, or token ids, as one user message each."""
    is_batch = isinstance(prompt, list) and bool(prompt) and not isinstance(prompt[0], int)
    messages: list[Message] = []
    for one in prompt if is_batch else [] if prompt is None else [prompt]:
        if isinstance(one, list):
            ids: Part = {"type": "tokens", "size": len(one), "hash": keys.hash("part", orjson.dumps(one))}
            messages.append({"role": "user", "content": [ids]})
        else:
            messages.append({"role": "user", "content": content(one, keys)})
    return messages


def _part(item: Any, keys: Keys) -> Part:
    if isinstance(item, str):
        return {"type": "text", "text": item}
    kind = string(mapping(item).get("type")) or "text"
    text = string(mapping(item).get("text", mapping(item).get("refusal")))
    if kind in _TEXT_PARTS and text is not None:
        return {"type": "text", "text": text}
    medium = next((name for word, name in _MEDIA.items() if word in kind), "other")
    # Each API nests the data or its URL differently, and it is always the longest string.
    return stand_in(medium, max(_strings(item), key=len, default=""), keys)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
    elif isinstance(value, dict):
        yield from _strings([item for key, item in value.items() if key not in ("type", "filename")])
