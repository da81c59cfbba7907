"""Tool definitions and tool calls, from any API's shape to that of OpenAI's chat API."""

from typing import Any

from tracetap_capture.dialects.untrusted_json import (
    Object,
    boolean,
    items,
    json_text,
    mapping,
    objects,
    string,
)
from tracetap_record.record import ToolCall


def read_tools(sent: Any) -> list[Object]:
    """The tools of a namespace are listed one by one. The first carries the namespace's description."""
    tools: list[Object] = []
    for tool in objects(sent):
        if tool.get("type") != "namespace":
            tools.append(_tool(tool))
            continue
        members = [_tool(one) | {"namespace": string(tool.get("name"))} for one in objects(tool.get("tools"))]
        if members and (description := string(tool.get("description"))):
            members[0]["namespace_description"] = description
        tools += members
    return items(tools)


def _tool(sent: Object) -> Object:
    """Keep only the definition: a hosted tool's entry can hold a server's address and its credentials."""
    kind = string(sent.get("type")) or "function"
    details = mapping(sent.get("function") or sent.get("custom")) or sent
    function = {
        "name": string(details.get("name")),
        "description": string(details.get("description")),
        "parameters": mapping(details.get("parameters") or details.get("input_schema")) or None,
        "strict": boolean(details.get("strict")),
    }
    if not function["name"]:
        return {"type": kind}
    tool: Object = {"type": "function", "function": {k: v for k, v in function.items() if v is not None}}
    if kind != "function" and "input_schema" not in sent:  # Anthropic calls an ordinary function "custom".
        tool["tool_type"] = kind
    if kind == "custom" and (grammar := mapping(details.get("format"))):
        tool["format"] = grammar
    return tool


def tool_call(
    call_id: Any, name: Any, arguments: Any, tool_type: str | None = None, namespace: Any = None
) -> ToolCall:
    call: ToolCall = {
        "id": string(call_id),
        "type": "function",
        "function": {"name": string(name), "arguments": json_text(arguments)},
    }
    if tool_type:
        call["tool_type"] = tool_type
    if string(namespace):
        call["namespace"] = namespace
    return call
