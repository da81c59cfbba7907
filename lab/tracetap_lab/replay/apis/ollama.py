"""Ollama's own /api/chat and /api/generate."""

from tracetap_lab.replay.apis.draft import Body, Draft, argument_object, sendable_parts, without_nulls
from tracetap_lab.replay.apis.images import image_base64
from tracetap_lab.replay.apis.prompts import split_suffix
from tracetap_record import fields
from tracetap_record.record import Message, ToolCall


def write_chat(draft: Draft) -> Body:
    tools = [
        {"type": "function", "function": tool["function"]} for tool in draft.tools if tool.get("function")
    ]
    return _request(
        draft, {"messages": [_message(message) for message in draft.messages], "tools": tools or None}
    )


def write_generate(draft: Draft) -> Body:
    messages, suffix = split_suffix(draft.messages)
    system = [message for message in messages if message["role"] == "system"]
    prompt = [message for message in messages if message["role"] != "system"]
    body = {"system": _text(*system) or None, "prompt": _text(*prompt), "suffix": suffix}
    return _request(draft, body | {"images": _images(*prompt)})


def _request(draft: Draft, prompt: Body) -> Body:
    sampling = draft.sampling
    options = draft.parameters(
        *("temperature", "top_p", "top_k", "min_p", "stop", "seed", "frequency_penalty", "presence_penalty"),
        num_predict="max_tokens",
        repeat_penalty="repetition_penalty",
    )
    wants_json = sampling.get("response_format") in ("json_object", "json_schema")
    switch = sampling.get("thinking")
    body = {
        "model": draft.model,
        "stream": draft.stream,
        "options": without_nulls(options) or None,
        "format": (sampling.get("response_schema") or "json") if wants_json else None,
        "think": sampling.get("reasoning_effort") or (switch and switch != "disabled"),
    }
    return without_nulls(body | prompt)


def _message(message: Message) -> Body:
    body = {
        "role": message["role"],
        "content": _text(message),
        "images": _images(message),
        "thinking": message.get("reasoning"),
        "tool_calls": [_call(call) for call in message.get("tool_calls") or ()] or None,
        "tool_call_id": message.get("tool_call_id"),
        "tool_name": message.get("name"),
    }
    return without_nulls(body)


def _call(call: ToolCall) -> Body:
    function = {"name": (call.get("function") or {}).get("name"), "arguments": argument_object(call)}
    return without_nulls({"id": call.get("id"), "function": function})


def _text(*messages: Message) -> str:
    return "\n".join(text for message in messages for text in fields.texts(message))


def _images(*messages: Message) -> list[str] | None:
    parts = (part for message in messages for part in sendable_parts(message))
    return [image_base64(part) for part in parts if part.get("text") is None] or None
