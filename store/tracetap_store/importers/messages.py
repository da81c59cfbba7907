"""Messages and tools in a user's file, as ShareGPT, OpenAI or Anthropic write them."""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from tracetap_record.record import FunctionCall, Message, ToolCall
from tracetap_store.importers.cells import BadRow, FileRow, quote, valid_text

# Every request repeats the history, so a conversation's records grow with the square of its length.
MAX_MESSAGES = 2000
_CALLERS = ("function_call", "tool_call")  # The text of such a message is the call, as JSON.
_ROLES = {
    **dict.fromkeys(("human", "user"), "user"),
    **dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", *_CALLERS), "assistant"),
    **dict.fromkeys(("observation", "tool", "function", "function_response", "tool_response"), "tool"),
    **dict.fromkeys(("system", "developer"), "system"),
}


def read_messages(row: FileRow, listed: object) -> Iterator[tuple[Message, FileRow]]:
    """Each message, paired with its source entry. A `system` column of the row comes first."""
    entries = _objects(listed, "conversations should be a list of messages")
    if len(entries) > MAX_MESSAGES:
        raise BadRow(f"has more than {MAX_MESSAGES} messages")
    system = _joined(row.raw("system"))
    if system:
        yield {"role": "system", "content": system}, row
    unanswered: deque[str | None] = deque()
    for position, entry in enumerate(entries, bool(system)):
        source = FileRow(row.line, entry)
        for message in _messages(source, position):
            if message["role"] == "assistant":
                unanswered = deque(call.get("id") for call in message.get("tool_calls") or ())
            elif message["role"] == "tool" and unanswered:  # Without an id, results answer calls in order.
                next_id = unanswered.popleft()
                message["tool_call_id"] = message.get("tool_call_id") or next_id
            yield message, source


def read_tools(row: FileRow) -> list[dict[str, Any]] | None:
    listed = _objects(
        row.get("tools") or row.get("functions") or [], "tools should be a JSON list of functions"
    )
    tools = [
        tool if "function" in tool else {"type": "function", "function": _function(tool)} for tool in listed
    ]
    return tools or None


def _function(tool: dict[str, Any]) -> dict[str, Any]:
    return {
        "parameters" if name == "input_schema" else name: value
        for name, value in tool.items()
        if name != "type"
    }


def _messages(source: FileRow, position: int) -> Iterator[Message]:
    speaker = (source.label("from") or source.label("role") or "").lower()
    if speaker not in _ROLES:
        raise BadRow(f"a message is from {quote(speaker)}, which is none of {', '.join(_ROLES)}")
    content = source.raw("value") or source.raw("content") or source.raw("text")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        yield {
            "role": "tool",
            "content": _joined(result.get("content")),
            "tool_call_id": _id(result.get("tool_use_id")),
        }
    if results and len(results) == len(blocks):
        return
    text = _joined(content)
    calls = _objects(
        source.get("tool_calls") or source.get("function_call") or [], "tool_calls should be a list of calls"
    )
    calls = [*calls, *(block for block in blocks if block.get("type") == "tool_use")]
    if speaker in _CALLERS and (written := _calls_in(text)):
        calls, text = written, ""
    message: Message = {"role": _ROLES[speaker], "content": text or (None if calls else "")}
    if calls:
        message["tool_calls"] = [_call(call, f"call_{position}_{index}") for index, call in enumerate(calls)]
    if call_id := source.label("tool_call_id"):
        message["tool_call_id"] = valid_text(call_id)
    thinking = "".join(_joined(block.get("thinking")) for block in blocks)
    if reasoning := _joined(source.raw("reasoning_content") or source.raw("reasoning")) or thinking:
        message["reasoning"] = reasoning
    yield message


def _calls_in(text: str) -> list[dict[str, Any]]:
    """The tool calls in a message's JSON text. Any other text stays the assistant's text."""
    try:
        calls = _objects(text, "")
    except BadRow:
        return []
    return calls if all("name" in call or "function" in call for call in calls) else []


def _call(call: dict[str, Any], spare_id: str) -> ToolCall:
    function = nested if isinstance(nested := call.get("function"), dict) else call
    if not function.get("name"):
        raise BadRow("a tool call has no name")
    given: object = next(
        (function[name] for name in ("arguments", "input") if function.get(name) is not None), {}
    )
    arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
    named = FunctionCall(name=valid_text(str(function["name"])), arguments=valid_text(arguments))
    return {"id": _id(call.get("id")) or spare_id, "type": "function", "function": named}


def _id(value: object) -> str | None:
    return None if value is None else valid_text(str(value))


def _objects(value: object, problem: str) -> list[dict[str, Any]]:
    """A list of objects or a single one, perhaps as JSON text, as in a CSV cell."""
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadRow(problem) from None
    listed = [value] if isinstance(value, dict) else value
    if not isinstance(listed, list) or not all(isinstance(item, dict) for item in listed):
        raise BadRow(problem)
    return listed


def _joined(content: object) -> str:
    """The text of a string, or of a list of parts. Images and the like are left out."""
    if isinstance(content, dict):  # a tool's result or call, saved as an object
        return valid_text(json.dumps(content, ensure_ascii=False, default=str))
    if not isinstance(content, list):
        return "" if content is None else valid_text(str(content))
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return valid_text("\n".join(str(text) for text in texts if text is not None))
