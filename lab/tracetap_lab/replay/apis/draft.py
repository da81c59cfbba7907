"""A request in the record's shape, ready to be written in an API, and the helpers that the writers share."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from tracetap_record.record import Message, Part, Sampling, ToolCall

type Body = dict[str, Any]


@dataclass(slots=True, repr=False)
class Draft:
    model: str
    messages: list[Message]
    sampling: Sampling
    tools: list[Body] = field(default_factory=list)
    stream: bool = False
    is_translated: bool = False  # It was recorded in another API than the one being written.
    field_names: Mapping[str, str] = field(default_factory=dict)  # See `Abilities.field_names`.

    def parameters(self, *names: str, **renamed: str) -> Body:
        """Sampling parameters. `api_name="record_name"` gives one another name."""
        return {sent: self.sampling.get(name) for sent, name in ({n: n for n in names} | renamed).items()}


def without_nulls(body: Mapping[str, Any]) -> Body:
    return {name: value for name, value in body.items() if value is not None}


def sendable_parts(message: Message) -> list[Part]:
    """Text, and images of a known size. Audio, files and linked images cannot be rebuilt."""
    content = message.get("content")
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [part for part in content or () if part.get("text") is not None or is_sized_image(part)]


def is_sized_image(part: Part) -> bool:
    return bool(part["type"] == "image" and part.get("width") and part.get("height"))


def calls_with_ids(message: Message) -> Iterator[tuple[str, str, ToolCall]]:
    """Each tool call's id and name, beside the call. Some APIs record no ids, and others require them."""
    for place, call in enumerate(message.get("tool_calls") or ()):
        yield call.get("id") or f"call_{place}", (call.get("function") or {}).get("name") or "", call


def raw_arguments(call: ToolCall) -> str:
    return (call.get("function") or {}).get("arguments") or ""


def argument_object(call: ToolCall) -> Body:
    """The arguments as an object, since engines parse them. Free-form text becomes the value of `input`."""
    text = raw_arguments(call)
    try:
        parsed = orjson.loads(text or "{}")
    except orjson.JSONDecodeError:
        parsed = None
    return parsed if isinstance(parsed, dict) and call.get("tool_type") != "custom" else {"input": text}


def json_arguments(call: ToolCall) -> str:
    """The arguments as JSON text. A recorded object is kept as it is, since spacing changes the tokens."""
    text, value = raw_arguments(call), argument_object(call)
    return text if text and value != {"input": text} else orjson.dumps(value).decode()


def json_schema_format(sampling: Sampling) -> Body | None:
    if sampling.get("response_format") != "json_schema" or sampling.get("response_schema") is None:
        return None
    schema = {"schema": sampling.get("response_schema"), "strict": sampling.get("response_strict")}
    return without_nulls({"name": "reply", **schema})


def plain_format(sampling: Sampling) -> Body | None:
    """The reply format without a schema. If the schema was not recorded, any JSON object is asked for."""
    kind = sampling.get("response_format")
    return {"type": "text" if kind == "text" else "json_object"} if kind else None


def engine_parameters(draft: Draft) -> Body:
    """What engines accept beside OpenAI's parameters, under the target's names for them."""
    body = draft.parameters(
        *("top_k", "min_p", "min_tokens", "ignore_eos", "priority", "chat_template_kwargs"),
        *("stop", "seed", "frequency_penalty", "presence_penalty", "repetition_penalty"),
        thinking_token_budget="thinking_budget",
    )
    grammar, kind = draft.sampling.get("grammar"), draft.sampling.get("grammar_type") or "grammar"
    if grammar and kind in draft.field_names:
        body[kind] = grammar
    elif grammar:
        try:
            body["structured_outputs"] = {kind: orjson.loads(grammar) if kind == "choice" else grammar}
        except orjson.JSONDecodeError:  # A hand-made record, whose choices are not a JSON list.
            body["structured_outputs"] = {kind: [grammar]}
    return {draft.field_names.get(name, name): value for name, value in body.items()}
