"""Anthropic's /v1/messages."""

from tracetap_lab.replay.apis.draft import (
    Body,
    Draft,
    argument_object,
    calls_with_ids,
    sendable_parts,
    without_nulls,
)
from tracetap_lab.replay.apis.images import image_base64
from tracetap_record.record import Message

DEFAULT_MAX_TOKENS = 4096  # The API requires a limit. This is llama.cpp's, for a request without one.


def write(draft: Draft) -> Body:
    messages, sampling, system = draft.messages, draft.sampling, None
    if messages and messages[0]["role"] == "system":
        messages, system = messages[1:], _content(messages[0])
    schema, switch = sampling.get("response_schema"), sampling.get("thinking")
    output = {
        "effort": sampling.get("reasoning_effort"),
        "format": schema and {"type": "json_schema", "schema": schema},
    }
    body = {
        "model": draft.model,
        "system": system,
        "messages": _turns(messages),
        "tools": [_tool(tool) for tool in draft.tools] or None,
        "tool_choice": _tool_choice(draft),
        "max_tokens": sampling.get("max_tokens") or DEFAULT_MAX_TOKENS,
        "thinking": switch
        and without_nulls({"type": switch, "budget_tokens": sampling.get("thinking_budget")}),
        "output_config": without_nulls(output) or None,
        "stream": draft.stream or None,
    }
    names = ("temperature", "top_p", "top_k", "chat_template_kwargs", "ignore_eos", "min_tokens", "priority")
    return without_nulls(body | draft.parameters(*names, stop_sequences="stop"))


def _tool(tool: Body) -> Body:
    function = dict(tool.get("function") or {})
    schema, kind = function.pop("parameters", None), tool.get("tool_type") or tool.get("type")
    if kind in ("function", "custom"):
        return function | {"input_schema": schema or {"type": "object"}}
    return without_nulls({"type": kind, **function, "input_schema": schema})


def _tool_choice(draft: Draft) -> Body | None:
    choice, name = draft.sampling.get("tool_choice"), draft.sampling.get("tool_name")
    is_parallel = draft.sampling.get("parallel_tool_calls")
    if choice is None and is_parallel is None:
        return None
    kind = "tool" if name else "any" if choice == "required" else choice or "auto"
    is_serial = None if is_parallel is None or kind == "none" else not is_parallel
    return without_nulls({"type": kind, "name": name, "disable_parallel_tool_use": is_serial})


def _turns(messages: list[Message]) -> list[Body]:
    """Tool results, and the user's text that follows them, share one user message here."""
    turns: list[Body] = []
    previous_role = None
    for message in messages:
        role = message["role"]
        if role == "tool":
            blocks = [
                {
                    "type": "tool_result",
                    "tool_use_id": message.get("tool_call_id"),
                    "content": _content(message),
                }
            ]
        else:
            blocks = _blocks(message)
        if previous_role == "tool" and role in ("tool", "user"):
            turns[-1]["content"] += blocks
        else:
            is_plain = len(blocks) == 1 and blocks[0]["type"] == "text"
            sent_role = role if role in ("assistant", "system") else "user"
            turns.append({"role": sent_role, "content": blocks[0]["text"] if is_plain else blocks or ""})
        previous_role = role
    return turns


def _blocks(message: Message) -> list[Body]:
    reasoning = message.get("reasoning")
    return [
        *([{"type": "thinking", "thinking": reasoning, "signature": ""}] if reasoning else []),
        *_content_blocks(message),
        *(
            {"type": "tool_use", "id": call_id, "name": name, "input": argument_object(call)}
            for call_id, name, call in calls_with_ids(message)
        ),
    ]


def _content(message: Message) -> str | list[Body]:
    content = message.get("content")
    return content if isinstance(content, str) else _content_blocks(message) or ""


def _content_blocks(message: Message) -> list[Body]:
    return [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": image_base64(part)}}
        if part.get("text") is None
        else {"type": "text", "text": part.get("text")}
        for part in sendable_parts(message)
    ]
