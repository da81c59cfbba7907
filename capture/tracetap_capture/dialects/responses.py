"""OpenAI's Responses API."""

from typing import Any

from tracetap_capture.counts import count
from tracetap_capture.dialects.content import ContentReader, joined_text
from tracetap_capture.dialects.reply import COMPACTED, REPLY_ID, Answer, PartialToolCall, ReplyReader
from tracetap_capture.dialects.request import ParsedRequest, read_common, role
from tracetap_capture.dialects.tools import read_tools, tool_call
from tracetap_capture.dialects.untrusted_json import Object, first_of, json_text, mapping, objects, string
from tracetap_capture.dialects.usage import read_usage, updated
from tracetap_record.record import Message, ToolCall

_FINAL_STATUSES = ("completed", "incomplete", "failed", "cancelled")
# The items that ask the client to run a tool, each with its `tool_type`. The server runs any other `*_call`.
_CLIENT_CALLS = {
    "function_call": None,
    "custom_tool_call": "custom",
    "shell_call": "shell",
    "local_shell_call": "local_shell",
    "apply_patch_call": "apply_patch",
    "computer_call": "computer",
    "tool_search_call": "tool_search",
}
_COMPACTIONS = ("compaction", "compaction_summary")
# The events that carry text, each with the kind of text and the field that holds it.
_TEXT_EVENTS = {
    f"response.{name}.{step}": (kind, "delta" if step == "delta" else field)
    for name, kind, field in (
        ("output_text", "content", "text"),
        ("refusal", "content", "refusal"),
        ("reasoning_text", "reasoning", "text"),
        ("reasoning_summary_text", "reasoning", "text"),
    )
    for step in ("delta", "done")
}
_ARGUMENT_EVENTS = ("response.function_call_arguments.", "response.custom_tool_call_input.")


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    messages: list[Message] = []
    if instructions := string(body.get("instructions")):
        messages.append({"role": "system", "content": instructions})
    if isinstance(text := body.get("input"), str):
        messages.append({"role": "user", "content": text})
    request = read_common({"response_format": mapping(body.get("text")).get("format")} | body, messages)
    for item in objects(body.get("input")):
        match item.get("type"):
            case "item_reference":
                request.flags = ["partial_history"]
            case "additional_tools":
                request.tools = request.tools or []
                request.tools += read_tools(item.get("tools"))
            case kind:
                _add_item(messages, item, content)
                request.is_compaction |= kind == "compaction_trigger"
                if kind in _COMPACTIONS:
                    request.compacted = string(item.get("encrypted_content"))
    conversation = body.get("conversation")
    request.conversation_id = string(conversation) or string(mapping(conversation).get("id"))
    request.previous_id = string(body.get("previous_response_id"))
    request.can_be_continued = body.get("store") is not False
    return request


def _add_item(messages: list[Message], item: Object, content: ContentReader) -> None:
    kind = string(item.get("type")) or "message"
    if kind == "reasoning":
        turn = _assistant_turn(messages)
        if reasoning := (turn.get("reasoning") or "") + _reasoning(item):
            turn["reasoning"] = reasoning
    elif _is_client_call(item):
        turn = _assistant_turn(messages)
        turn["tool_calls"] = calls = turn.get("tool_calls") or []
        calls.append(_read_call(item))
    elif kind.endswith("_call_output") or (
        kind == "tool_search_output" and item.get("execution") != "server"
    ):
        output = item.get("output")
        if kind == "shell_call_output":  # A list of each command's stdout, stderr and exit code.
            output = json_text(output)
        elif kind == "tool_search_output":
            output = json_text(read_tools(item.get("tools")))
        call_id = string(first_of(item, "call_id", "id"))
        messages.append({"role": "tool", "content": content.simplest(output), "tool_call_id": call_id})
    elif kind == "message":
        message: Message = {"role": role(item.get("role")), "content": content.simplest(item.get("content"))}
        if message["role"] == "assistant" and _assistant_turn(messages).get("content") is None:
            messages[-1].update(message)
        else:
            messages.append(message)
    else:
        messages.append({"role": "other", "content": content.simplest([item])})


def _assistant_turn(messages: list[Message]) -> Message:
    """Merge a turn's reasoning, text and calls, which are separate items in this API, into one message."""
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": None})
    return messages[-1]


def _reasoning(item: Object) -> str:
    return joined_text(item.get("content")) or joined_text(item.get("summary"))


def _is_client_call(item: Object) -> bool:
    return string(item.get("type")) in _CLIENT_CALLS and item.get("execution") != "server"


def _is_call(item: Object) -> bool:
    return (string(item.get("type")) or "").endswith("_call")


def _read_call(item: Object) -> ToolCall:
    """Read a call. For a built-in tool, the type serves as the name, and the action as the arguments."""
    kind: str = item["type"]
    arguments = first_of(item, "arguments", "input", "action", "actions", "operation", "queries", "code")
    tool_type = _CLIENT_CALLS.get(kind, kind.removesuffix("_call"))
    call_id = first_of(item, "call_id", "id")
    return tool_call(call_id, item.get("name") or tool_type, arguments, tool_type, item.get("namespace"))


class ResponsesReader(ReplyReader):
    """A stream may carry its output as deltas, whole texts, whole items, a whole response, or several."""

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[str, str] = {}  # For each kind of text, the one of those forms that is read.
        self._open_calls: dict[str | int, PartialToolCall] = {}  # by item id, call id and output index
        self._done_calls: dict[str | None, PartialToolCall] = {}  # by call id
        self._receiving: PartialToolCall | None = None  # The latest call, until its arguments are complete.
        self._has_output = False

    def read_event(self, event: Object) -> bool:
        carried = self._read_event(event)
        self._has_output |= carried
        return carried

    def _read_event(self, event: Object) -> bool:
        kind = string(event.get("type")) or ""
        if kind in _TEXT_EVENTS:
            text_kind, field = _TEXT_EVENTS[kind]
            return self._add_text(text_kind, event.get(field), "delta" if field == "delta" else "text")
        if kind.startswith(_ARGUMENT_EVENTS):
            return self._read_arguments(event, is_whole=kind.endswith(".done"))
        if kind == "response.content_part.done":
            part = mapping(event.get("part"))
            text_kind = "reasoning" if part.get("type") == "reasoning_text" else "content"
            return self._add_text(text_kind, joined_text(part), "part")
        if kind in ("response.output_item.added", "response.output_item.done"):
            item, index = mapping(event.get("item")), count(event.get("output_index"))
            return self._read_item(item, index) if kind.endswith(".done") else self._start_item(item, index)
        self.note(event)
        response = mapping(event.get("response"))
        if reply_id := string(response.get("id")):  # A client may continue from a stream that it left early.
            self.extras[REPLY_ID] = reply_id
        status = kind.removeprefix("response.")
        if response.get("status") in _FINAL_STATUSES or status in _FINAL_STATUSES:
            self.read_whole({"status": status} | response)
            return not self._has_output and bool(response.get("output"))
        return False

    def read_whole(self, body: Object) -> None:
        self.note(body)
        if reply_id := string(body.get("id")):
            self.extras[REPLY_ID] = reply_id
        streamed, self.answers[0] = self.answers[0], Answer()
        self._sources, self._open_calls, self._done_calls = {}, {}, {}
        self._receiving = None
        for item in objects(body.get("output")):
            self._read_item(item, None)
        answer = self.answers[0]
        answer.content = answer.content or streamed.content
        answer.reasoning = answer.reasoning or streamed.reasoning
        answer.calls = answer.calls or streamed.calls
        if body.get("status") in _FINAL_STATUSES:
            answer.finish(mapping(body.get("incomplete_details")).get("reason") or body["status"])
        elif COMPACTED in self.extras:  # The reply of /responses/compact has no status.
            answer.finish("completed")
        self.usage = updated(self.usage, read_usage(mapping(body.get("usage"))))

    def _add_text(self, kind: str, text: Any, source: str) -> bool:
        if not text or self._sources.setdefault(kind, source) != source:
            return False
        return self.answers[0].add_text(**{kind: text})

    def _find_call(self, *keys: Any) -> PartialToolCall | None:
        known = (key for key in keys if isinstance(key, str | int) and key in self._open_calls)
        return next((self._open_calls[key] for key in known), None)

    def _open_call(self, *keys: Any) -> PartialToolCall:
        call = self._receiving = self.start_call(self.answers[0])
        self._open_calls |= {key: call for key in keys if isinstance(key, str | int) and key != ""}
        return call

    def _start_item(self, item: Object, index: int | None) -> bool:
        if _is_call(item):
            call = self._open_call(item.get("id"), item.get("call_id"), index)
            self._fill(call, item)
            call.arguments.clear()  # The events that follow have all of them.
        return _is_call(item)

    def _read_arguments(self, event: Object, *, is_whole: bool) -> bool:
        keys = (event.get("item_id"), event.get("output_index"))
        call = self._find_call(*keys) or self._receiving or self._open_call(*keys)
        if not is_whole:
            call.add(arguments=event.get("delta"))
            return True
        is_new, self._receiving = not call.arguments, None
        if arguments := first_of(event, "arguments", "input"):
            call.arguments.clear()
            call.add(name=event.get("name"), arguments=arguments)
        return is_new

    def _read_item(self, item: Object, index: int | None) -> bool:
        kind = string(item.get("type")) or ""
        if kind == "message":  # A compaction also returns the user's messages that it kept.
            is_ours = item.get("role") in ("assistant", None)
            return is_ours and self._add_text("content", joined_text(item.get("content")), "item")
        if kind == "reasoning":
            return self._add_text("reasoning", _reasoning(item), "item")
        if _is_call(item):
            keys = (item.get("call_id"), item.get("id"), index)
            call = self._find_call(*keys) or self._open_call()
            is_new = not call.arguments
            self._fill(call, item)
            self._receiving, self._done_calls[call.id] = None, call
            for key in keys:  # Some engines use an id or an index again for the next call.
                if isinstance(key, str | int):
                    self._open_calls.pop(key, None)
            return is_new
        if kind.endswith("_call_output") and (done := self._done_calls.get(string(item.get("call_id")))):
            done.on_server = True  # The reply holds its result, as with a hosted shell.
        if kind in _COMPACTIONS:
            self.extras[COMPACTED] = string(item.get("encrypted_content")) or ""
        self.has_other_output |= bool(kind)
        return kind in _COMPACTIONS

    def _fill(self, call: PartialToolCall, item: Object) -> None:
        whole = _read_call(item)
        function = whole["function"] or {}
        call.id, call.name = whole["id"] or call.id, function.get("name") or call.name
        call.tool_type, call.namespace = whole.get("tool_type"), whole.get("namespace")
        call.on_server = not _is_client_call(item)
        self.has_other_output |= call.on_server
        if arguments := function.get("arguments"):
            call.arguments.clear()
            call.add(arguments=arguments)


READER = ResponsesReader
