"""OpenAI's /v1/responses."""

from collections.abc import Iterator

import orjson

from tracetap_lab.replay.apis.draft import (
    Body,
    Draft,
    argument_object,
    calls_with_ids,
    engine_parameters,
    json_arguments,
    json_schema_format,
    plain_format,
    raw_arguments,
    sendable_parts,
    without_nulls,
)
from tracetap_lab.replay.apis.images import image_url
from tracetap_record.record import Message, ToolCall

# These tools are invalid without settings, such as a server's address, that are never recorded.
_NEEDS_SETTINGS = ("mcp", "file_search", "code_interpreter", "computer_use_preview", "function", "namespace")
# For each built-in tool, the field of its call that holds the arguments.
_ARGUMENT_FIELDS = {"apply_patch": "operation", "tool_search": "arguments"}


def write(draft: Draft) -> Body:
    messages, instructions = draft.messages, None
    if len(messages) > 1 and messages[0]["role"] == "system" and isinstance(messages[0].get("content"), str):
        messages, instructions = messages[1:], messages[0].get("content")
    schema, effort = json_schema_format(draft.sampling), draft.sampling.get("reasoning_effort")
    reply_format = {"type": "json_schema", **schema} if schema else plain_format(draft.sampling)
    body = {
        "model": draft.model,
        "instructions": instructions,
        "input": list(_items(messages)),
        "tools": _tools(draft.tools) or None,
        "tool_choice": _tool_choice(draft),
        "text": reply_format and {"format": reply_format},
        "reasoning": effort and {"effort": effort},
        "stream": draft.stream or None,
        "store": False,  # No later request refers to this reply.
    }
    body |= draft.parameters("temperature", "top_p", "parallel_tool_calls", max_output_tokens="max_tokens")
    return without_nulls(body | engine_parameters(draft))


def _tool_choice(draft: Draft) -> Body | str | None:
    if not (name := draft.sampling.get("tool_name")):
        return draft.sampling.get("tool_choice")
    named = (tool for tool in draft.tools if (tool.get("function") or {}).get("name") == name)
    kind = next((tool.get("tool_type") for tool in named), None) or "function"
    return {"type": kind, "name": name} if kind in ("function", "custom") else {"type": kind}


def _tools(tools: list[Body]) -> list[Body]:
    written: list[Body] = []
    for tool in tools:
        function = tool.get("function") or {}
        kind = tool.get("tool_type") or tool.get("type")
        if kind in ("function", "custom") and function:
            entry = without_nulls({"type": kind, **function, "format": tool.get("format")})
        elif kind not in _NEEDS_SETTINGS:
            # The client may have forbidden live searches, and that setting is not recorded.
            entry = {"type": kind, "external_web_access": False} if kind == "web_search" else {"type": kind}
        else:
            continue
        if not (namespace := tool.get("namespace")):
            written.append(entry)
        elif written and (written[-1]["type"], written[-1].get("name")) == ("namespace", namespace):
            written[-1]["tools"].append(entry)
        else:
            description = tool.get("namespace_description") or ""
            written.append(
                {"type": "namespace", "name": namespace, "description": description, "tools": [entry]}
            )
    return written


def _items(messages: list[Message]) -> Iterator[Body]:
    """A chat message's reasoning, text and calls are separate items here."""
    call_types: dict[str | None, str] = {}
    for place, message in enumerate(messages):
        if message["role"] == "tool":
            call_id = message.get("tool_call_id")
            yield {"call_id": call_id, **_output(call_types.get(call_id, "function_call"), message)}
        elif message["role"] == "assistant":
            yield from _said(message, place)
            for call_id, name, call in calls_with_ids(message):
                item = _call(name, call)
                call_types[call_id] = item["type"]
                yield without_nulls({**item, "call_id": call_id, "namespace": call.get("namespace")})
        elif message["role"] == "other" and _is_compaction_trigger(message):
            yield {"type": "compaction_trigger"}
        elif message["role"] != "other" or sendable_parts(message):
            role = "user" if message["role"] == "other" else message["role"]
            yield {"type": "message", "role": role, "content": _input_parts(message)}


def _is_compaction_trigger(message: Message) -> bool:
    content = message.get("content")
    return isinstance(content, list) and any(part["type"] == "compaction_trigger" for part in content)


def _said(message: Message, place: int) -> Iterator[Body]:
    if reasoning := message.get("reasoning"):
        content = [{"type": "reasoning_text", "text": reasoning}]
        yield {"type": "reasoning", "id": f"rs_{place}", "summary": [], "content": content}
    texts = (part.get("text") for part in sendable_parts(message))
    if parts := [
        {"type": "output_text", "text": text, "annotations": []} for text in texts if text is not None
    ]:
        yield {
            "type": "message",
            "id": f"msg_{place}",
            "role": "assistant",
            "status": "completed",
            "content": parts,
        }


def _call(name: str, call: ToolCall) -> Body:
    match call.get("tool_type"):
        case None:
            return {"type": "function_call", "name": name, "arguments": json_arguments(call)}
        case "custom":
            return {"type": "custom_tool_call", "name": name, "input": raw_arguments(call)}
        case kind:
            arguments = {_ARGUMENT_FIELDS.get(str(kind), "action"): argument_object(call)}
            return {"type": f"{kind}_call", "status": "completed", **arguments} | (
                {"execution": "client"} if kind == "tool_search" else {}
            )


def _output(call_type: str, message: Message) -> Body:
    content = message.get("content")
    if call_type == "tool_search_call":
        return {"type": "tool_search_output", "execution": "client", "tools": _tools(_json_objects(content))}
    output: object = _input_parts(message) if isinstance(content, list) else content or ""
    if call_type == "shell_call":
        output = _json_objects(content) or output
    return {"type": f"{call_type}_output", "output": output}


def _json_objects(content: object) -> list[Body]:
    """The record holds a built-in tool's structured output as JSON text."""
    try:
        parsed = orjson.loads(content) if isinstance(content, str) else None
    except orjson.JSONDecodeError:
        return []
    return [item for item in parsed if isinstance(item, dict)] if isinstance(parsed, list) else []


def _input_parts(message: Message) -> list[Body]:
    return [
        {"type": "input_image", "image_url": image_url(part), "detail": "auto"}
        if part.get("text") is None
        else {"type": "input_text", "text": part.get("text")}
        for part in sendable_parts(message)
    ] or [{"type": "input_text", "text": ""}]
