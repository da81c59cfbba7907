"""OpenAI's chat completions."""

from tracetap_capture.counts import count
from tracetap_capture.dialects.content import ContentReader, is_thinking, joined_text
from tracetap_capture.dialects.reply import BatchReader, PartialToolCall
from tracetap_capture.dialects.request import ParsedRequest, read_common, role
from tracetap_capture.dialects.tools import tool_call
from tracetap_capture.dialects.untrusted_json import (
    Object,
    first_of,
    items,
    json_object,
    mapping,
    objects,
    string,
)
from tracetap_capture.dialects.usage import read_usage, updated
from tracetap_capture.engines.table import REPLY_FIELDS
from tracetap_record.record import Message, ToolCall

_MAX_NAME_CHARS = 1024


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    return read_common(body, [read_message(message, content) for message in objects(body.get("messages"))])


def read_message(sent: Object, content: ContentReader) -> Message:
    said = sent.get("content")
    if len(sent) == 2 and isinstance(said, str):  # Most messages are only a role and a text.
        return {"role": role(sent.get("role")), "content": said}
    reasoning = _reasoning(sent)
    if isinstance(said, list):
        said = [part for part in items(said) if not is_thinking(part)]
    message: Message = {"role": role(sent.get("role")), "content": content.as_sent(said)}
    if name := string(sent.get("name") or sent.get("tool_name")):
        message["name"] = name
    if reasoning:
        message["reasoning"] = reasoning
    if call_id := string(sent.get("tool_call_id")):
        message["tool_call_id"] = call_id
    if calls := _calls(sent):
        message["tool_calls"] = [_read_call(call) for call in calls]
    return message


def _reasoning(message: Object) -> str:
    """The reasoning text, from its own field or from the content's thinking parts."""
    for name in ("reasoning_content", "reasoning", "thinking", "reasoning_details", "thinking_blocks"):
        if name in message and (text := joined_text(message[name])):
            return text
    parts = message.get("content")
    return joined_text(list(filter(is_thinking, items(parts)))) if isinstance(parts, list) else ""


def _calls(message: Object) -> list[Object]:
    """The tool calls, or the older `function_call` in the same shape."""
    if function := mapping(message.get("function_call")):
        return [{"function": function}]
    return objects(message.get("tool_calls"))


def _read_call(sent: Object) -> ToolCall:
    if custom := mapping(sent.get("custom")):
        return tool_call(sent.get("id"), custom.get("name"), custom.get("input"), "custom")
    function = mapping(sent.get("function"))
    return tool_call(sent.get("id"), function.get("name"), function.get("arguments"))


class ChatReader(BatchReader):
    may_be_list = False

    def __init__(self) -> None:
        super().__init__()
        # By the index of the choice, the index of the call, and its id. Without an id: the latest call.
        self._calls: dict[tuple[int, int | None, str | None], PartialToolCall] = {}

    def read_event(self, event: Object) -> bool:
        if self._read_plain_token(event):
            return True
        carried = False
        for position, choice in enumerate(objects(event.get("choices"))):
            index = sent_index if type(sent_index := choice.get("index")) is int else position
            answer = self.answers[index]
            carried |= self.read_choice(index, choice)
            if reason := choice.get("finish_reason"):
                answer.finish(reason)
                if index == 0 and choice.get("meta_info"):
                    self.extras["meta_info"] = choice["meta_info"]
            if usage := mapping(choice.get("usage")):
                counts = read_usage(usage)
                output = {name: counts.pop(name, None) for name in ("completion_tokens", "reasoning_tokens")}
                self.usage = updated(self.usage, counts)  # The choices share one prompt.
                self.add_counts(index, output)
        if usage := mapping(event.get("usage") or mapping(event.get("x_groq")).get("usage")):
            self.usage = updated(self.usage, read_usage(usage))
        self.note(event)
        return carried

    def _read_plain_token(self, event: Object) -> bool:
        """The fast path, for an event that is one piece of text and nothing else, as nearly all are."""
        try:
            (choice,) = event["choices"]
            delta, index = choice["delta"], choice["index"]
            text = delta["content"]
        except (KeyError, TypeError, ValueError):
            return False
        if len(delta) > 1 or type(text) is not str or type(index) is not int or not text:
            return False
        if choice.get("finish_reason") or choice.get("usage") or event.get("usage") or not self.extras:
            return False
        if "error" in event or not REPLY_FIELDS.isdisjoint(event):
            return False
        self.answers[index].content.append(text)
        return True

    def read_choice(self, index: int, choice: Object) -> bool:
        answer, is_delta = self.answers[index], bool(choice.get("delta"))
        message = mapping(choice.get("delta" if is_delta else "message"))
        text = first_of(message, "content", "refusal")
        if isinstance(text, list | dict):
            text = joined_text([part for part in items(text) if not is_thinking(part)]) or None
        carried = answer.add_text(text, _reasoning(message))
        if message.get("audio") or message.get("images"):
            carried = self.has_other_output = True
        for sent in _calls(message):
            self._read_call_fragment(index, sent, is_whole=not is_delta)
            carried = True
        return carried

    def _read_call_fragment(self, index: int, sent: Object, *, is_whole: bool) -> None:
        fragment = _read_call(sent)
        function, call_id = fragment["function"] or {}, fragment["id"] or None
        name, arguments = function.get("name"), function.get("arguments")
        position = count(sent.get("index"))
        call = self._calls.get((index, position, call_id)) or self._calls.get((index, position, None))
        if is_whole or call is None or _starts_another_call(call, call_id, name, arguments):
            call = self.start_call(self.answers[index])
        elif name and call.name and name != call.name:
            # Some engines send the name in pieces, and others repeat all of it so far.
            call.name = (name if name.startswith(call.name) else call.name + name)[:_MAX_NAME_CHARS]
        call.add(call_id, name, arguments)
        call.tool_type = call.tool_type or fragment.get("tool_type")
        self._calls[index, position, call.id] = self._calls[index, position, None] = call


def _starts_another_call(
    call: PartialToolCall, call_id: str | None, name: str | None, arguments: str | None
) -> bool:
    """Whether the fragment starts a new call. Some engines reuse one index, so only a name can start one."""
    if not name:
        return False
    if call_id and call.id and call_id != call.id:
        return True
    if not (call.arguments and call.arguments[-1].rstrip().endswith("}")):
        return False
    so_far = "".join(call.arguments)
    is_complete = so_far == "{}" or bool(json_object(so_far))
    return is_complete and (name != call.name or (arguments or "").startswith("{"))


READER = ChatReader
