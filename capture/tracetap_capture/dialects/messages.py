"""Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

from tracetap_capture.counts import count
from tracetap_capture.dialects.content import ContentReader
from tracetap_capture.dialects.reply import COMPACTED, REPLY_ID, PartialToolCall, ReplyReader
from tracetap_capture.dialects.request import ParsedRequest, read_common, role
from tracetap_capture.dialects.tools import tool_call
from tracetap_capture.dialects.untrusted_json import Object, mapping, objects, string
from tracetap_capture.dialects.usage import read_usage, updated
from tracetap_record.record import Message

_NOT_CONTENT = ("tool_result", "tool_use", "thinking", "redacted_thinking")
_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use")
_PROMPT_COUNTS = ("prompt_tokens", "cached_tokens", "cache_write_tokens")
_SUMMARY_CHARS = 1000  # Enough of a compaction's summary to recognise it when it comes back.


def read_request(body: Object, content: ContentReader) -> ParsedRequest:
    messages: list[Message] = []
    if body.get("system"):
        messages.append({"role": "system", "content": content.simplest(body["system"])})
    compacted = None
    for sent in objects(body.get("messages")):
        blocks = objects(sent.get("content"))
        messages.extend(_messages(sent, blocks, content))
        if blocks and blocks[0].get("type") == "compaction":
            compacted = (string(blocks[0].get("content")) or "")[:_SUMMARY_CHARS]
    output, thread = mapping(body.get("output_config")), mapping(body.get("thread"))
    renamed = {
        "response_format": output.get("format") or body.get("output_format"),
        "reasoning_effort": output.get("effort"),
    }
    request = read_common(renamed | body, messages)
    request.compacted = compacted
    request.can_be_continued = bool(thread)
    request.previous_id = string(thread.get("previous_message_id"))
    return request


def _messages(sent: Object, blocks: list[Object], content: ContentReader) -> Iterator[Message]:
    """Convert the messages. Tool results are part of a user's message here, but separate in the record."""
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        output = content.simplest(result.get("content"))
        yield {"role": "tool", "content": output, "tool_call_id": string(result.get("tool_use_id"))}
    if results and len(results) == len(blocks):
        return
    rest = [block for block in blocks if block.get("type") not in _NOT_CONTENT]
    said = content.simplest(rest if blocks else sent.get("content"))
    message: Message = {"role": role(sent.get("role")), "content": said}
    if thinking := "".join(string(block.get("thinking")) or "" for block in blocks):
        message["reasoning"] = thinking
    if uses := [block for block in blocks if block.get("type") == "tool_use"]:
        message["tool_calls"] = [tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses]
    yield message


class MessagesReader(ReplyReader):
    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[int | None, PartialToolCall] = {}  # by the index of their block
        self._counts: dict[str, int] = {}

    def read_event(self, event: Object) -> bool:
        answer, delta, index = self.answers[0], mapping(event.get("delta")), count(event.get("index"))
        call = self._calls.get(index)
        match event.get("type"):
            case "content_block_delta" if call and "partial_json" in delta:
                call.add(arguments=delta["partial_json"])
                return True
            case "content_block_delta" if delta.get("type") == "compaction_delta":
                return self._read_summary(delta.get("content"))
            case "content_block_delta":
                return answer.add_text(delta.get("text"), delta.get("thinking"))
            case "content_block_start":
                return self._read_block(index, mapping(event.get("content_block")))
            case "content_block_stop":
                self._end_block(index)
            case "message_start":
                self.read_whole(mapping(event.get("message")))
            case _:
                self.read_whole(event)
                answer.finish(delta.get("stop_reason"))
        return False

    def read_whole(self, body: Object) -> None:
        self.note(body)
        if reply_id := string(body.get("id")):
            self.extras[REPLY_ID] = reply_id
        for index, block in enumerate(objects(body.get("content"))):
            self._read_block(index, block)
            self._end_block(index)
        self.answers[0].finish(body.get("stop_reason"))
        counts = read_usage(mapping(body.get("usage")))
        if not (body.get("type") == "message_delta" or self.answers[0].native_reason):
            counts.pop("completion_tokens", None)  # The count at a stream's start is not a total.
        self.usage = updated(self.usage, counts | {"prompt_tokens": self._prompt_tokens(counts)})

    def _prompt_tokens(self, counts: dict[str, int]) -> int | None:
        """This API splits the prompt into tokens read from the cache, written to it, and neither.

        A later event either splits the whole prompt anew, or has zeros for the parts that it does not repeat.
        """
        sent = {name: counts[name] for name in _PROMPT_COUNTS if name in counts}
        if sum(sent.values()) >= sum(self._counts.values()) or (
            "prompt_tokens" in sent and sent.get("cached_tokens", 0) > self._counts.get("cached_tokens", 0)
        ):
            self._counts = sent or self._counts
        else:
            self._counts |= {name: value for name, value in sent.items() if value}
        return sum(self._counts.values()) if "prompt_tokens" in self._counts else None

    def _read_block(self, index: int | None, block: Object) -> bool:
        kind = block.get("type")
        if kind in _CALLS:
            call = self._calls[index] = self.start_call(self.answers[0])
            call.add(block.get("id"), block.get("name"), block.get("input") or None)
            call.on_server = kind != "tool_use"
            self.has_other_output |= call.on_server
            return True
        if kind == "compaction":
            return self._read_summary(block.get("content"))
        self.has_other_output |= kind == "redacted_thinking"
        return self.answers[0].add_text(block.get("text"), block.get("thinking"))

    def _end_block(self, index: int | None) -> None:
        if (call := self._calls.pop(index, None)) and not call.arguments:
            call.add(arguments="{}")

    def _read_summary(self, text: Any) -> bool:
        self.has_other_output = True
        self.extras[COMPACTED] = (self.extras.get(COMPACTED, "") + (string(text) or ""))[:_SUMMARY_CHARS]
        return self.answers[0].add_text(text)


READER = MessagesReader
