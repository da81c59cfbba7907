"""OpenAI's /v1/chat/completions. Requests of an API that the target lacks are translated to it."""

from collections import deque
from collections.abc import Iterator
from itertools import takewhile

from tracetap_lab.replay.apis.draft import (
    Body,
    Draft,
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
from tracetap_record import fields
from tracetap_record.record import Message

_FREE_FORM = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_INSTRUCTION_ROLES = ("system", "developer")


def write(draft: Draft) -> Body:
    if draft.is_translated:
        messages, tools = list(_translated(draft.messages)), list(_function_tools(draft.tools))
    else:
        messages, tools = draft.messages, [_tool(tool) for tool in draft.tools]
    body: Body = {"messages": [_message(message, draft.is_translated) for message in messages]}
    body |= openai_parameters(draft) | draft.parameters("reasoning_effort") | _thinking(draft)
    if tools or not draft.is_translated:
        body |= {"tools": tools or None, "tool_choice": _tool_choice(draft)}
        body |= draft.parameters("parallel_tool_calls")
    return without_nulls(body)


def openai_parameters(draft: Draft) -> Body:
    """What chat and completions have in common."""
    schema = json_schema_format(draft.sampling)
    reply_format = {"type": "json_schema", "json_schema": schema} if schema else plain_format(draft.sampling)
    body = {"model": draft.model, "response_format": reply_format, **engine_parameters(draft)}
    body |= draft.parameters("max_tokens", "temperature", "top_p", "n")
    if draft.is_translated and (draft.sampling.get("max_tokens") or 0) < 0:  # Ollama's "no limit"
        del body["max_tokens"]
    return body | ({"stream": True, "stream_options": {"include_usage": True}} if draft.stream else {})


def _thinking(draft: Draft) -> Body:
    switch, budget = draft.sampling.get("thinking"), draft.sampling.get("thinking_budget")
    variables = draft.sampling.get("chat_template_kwargs") or {}
    if not switch or variables.keys() & {"enable_thinking", "thinking"}:
        return {}
    if draft.is_translated:  # Templates differ in which of the two variables they read.
        is_on = switch != "disabled"
        return {"chat_template_kwargs": variables | {"enable_thinking": is_on, "thinking": is_on}}
    return {"thinking": without_nulls({"type": switch, "budget_tokens": budget})}


def _tool_choice(draft: Draft) -> Body | str | None:
    if not (name := draft.sampling.get("tool_name")):
        return draft.sampling.get("tool_choice")
    named = (tool for tool in draft.tools if (tool.get("function") or {}).get("name") == name)
    is_custom = not draft.is_translated and any(tool.get("tool_type") == "custom" for tool in named)
    kind = "custom" if is_custom else "function"
    return {"type": kind, kind: {"name": name}}


def _tool(tool: Body) -> Body:
    if not (function := tool.get("function")):
        return {"type": tool.get("type")}
    if tool.get("tool_type") == "custom":
        return {"type": "custom", "custom": without_nulls(function | {"format": tool.get("format")})}
    return {"type": "function", "function": function}


def _function_tools(tools: list[Body]) -> Iterator[Body]:
    """The tools as functions, which is all that engines accept here. Server-run tools are left out."""
    for tool in tools:
        if function := tool.get("function"):
            parameters = (
                _FREE_FORM if tool.get("tool_type") == "custom" else {"type": "object", "properties": {}}
            )
            yield {
                "type": "function",
                "function": function | {"parameters": function.get("parameters") or parameters},
            }


def _translated(messages: list[Message]) -> Iterator[Message]:
    """Adapt messages to templates that allow one system message, at the start, and no `developer` role."""
    opening = list(takewhile(lambda message: message["role"] in _INSTRUCTION_ROLES, messages))
    if opening:
        yield {
            "role": "system",
            "content": "\n\n".join(text for one in opening for text in fields.texts(one)),
        }
    unanswered: deque[str] = deque()  # Ollama's tool results name no call, so they are matched in order.
    for message in messages[len(opening) :]:
        if message["role"] == "assistant":
            unanswered = deque(call_id for call_id, _, _ in calls_with_ids(message))
            yield message
        elif message["role"] == "tool":
            next_id = unanswered.popleft() if unanswered else "call_0"
            yield {**message, "tool_call_id": message.get("tool_call_id") or next_id}
        elif message["role"] == "user" or sendable_parts(message):
            yield {**message, "role": "user"}


def _message(message: Message, is_translated: bool) -> Body:
    calls = []
    for call_id, name, call in calls_with_ids(message):
        if call.get("tool_type") == "custom" and not is_translated:
            calls.append(
                {"id": call_id, "type": "custom", "custom": {"name": name, "input": raw_arguments(call)}}
            )
        else:
            arguments = json_arguments(call) if is_translated else raw_arguments(call)
            calls.append(
                {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
            )
    optional = {
        "name": message.get("name"),
        "reasoning": message.get("reasoning"),  # vLLM's and Ollama's name
        "reasoning_content": message.get("reasoning"),  # SGLang's and llama.cpp's
        "tool_calls": calls or None,
        "tool_call_id": message.get("tool_call_id"),
    }
    role = "user" if message["role"] == "other" else message["role"]
    return {"role": role, "content": _content(message), **without_nulls(optional)}


def _content(message: Message) -> str | list[Body] | None:
    content = message.get("content")
    if not isinstance(content, list):
        return "" if content is None and not message.get("tool_calls") else content
    return [
        {"type": "image_url", "image_url": {"url": image_url(part)}}
        if part.get("text") is None
        else {"type": "text", "text": part.get("text")}
        for part in sendable_parts(message)
    ] or ""
