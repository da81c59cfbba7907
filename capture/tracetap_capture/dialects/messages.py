"""Anthropic's /v1/messages."""

from collections.abc import Iterator

from tracetap_capture.dialects.loose import Object, count, json_text, mapping, objects, string
from tracetap_capture.dialects.reply import Reader, token_counts
from tracetap_capture.dialects.request import Request, read_common, role, simplest_content, tool_call
from tracetap_record.keys import Keys
from tracetap_record.record import Message

_NOT_CONTENT = ("tool_result", "tool_use", "thinking", "redacted_thinking")


def read_request(body: Object, keys: Keys) -> Request:
    messages: list[Message] = []
    if body.get("system"):
        messages.append({"role": "system", "content": simplest_content(body["system"], keys)})
    for sent in objects(body.get("messages")):
        messages.extend(_messages(sent, keys))
    return read_common(body, messages)


def _messages(sent: Object, keys: Keys) -> Iterator[Message]:
    """Tool results ride in a user's message here, and are messages of their own in chat."""
    blocks = objects(sent.get("content"))
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        output = simplest_content(result.get("content"), keys)
        yield {"role": "tool", "content": output, "tool_call_id": string(result.get("tool_use_id"))}
    if results and len(results) == len(blocks):
        return
    rest = (
        [block for block in blocks if block.get("type") not in _NOT_CONTENT]
        if blocks
        else sent.get("content")
    )
    message: Message = {"role": role(sent.get("role")), "content": simplest_content(rest, keys)}
    if thinking := "".join(string(block.get("thinking")) or "" for block in blocks):
        message["reasoning"] = thinking
    if uses := [block for block in blocks if block.get("type") == "tool_use"]:
        message["tool_calls"] = [tool_call(use.get("id"), use.get("name"), use.get("input")) for use in uses]
    yield message


class MessagesReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[str, int] = {}

    def read_event(self, event: Object) -> bool:
        answer, delta, index = self.answers[0], mapping(event.get("delta")), count(event.get("index"))
        match event.get("type"):
            case "content_block_delta" if "partial_json" in delta:
                return answer.add_call(index, arguments=delta["partial_json"])
            case "content_block_delta":
                return answer.add_text(delta.get("text"), delta.get("thinking"))
            case "content_block_start":
                return self._read_block(index, mapping(event.get("content_block")))
            case "content_block_stop" if index in answer.calls and not any(answer.calls[index].arguments):
                answer.add_call(index, arguments="{}")
            case "message_start":
                self.read_whole(mapping(event.get("message")))
            case _:
                self.read_whole(event)
                answer.finish(delta.get("stop_reason"))
        return False

    def read_whole(self, body: Object) -> None:
        self.note(body)
        for index, block in enumerate(objects(body.get("content"))):
            self._read_block(index, block | {"input": json_text(block.get("input"))})
        self.answers[0].finish(body.get("stop_reason"))
        counts = {key: count(value) for key, value in mapping(body.get("usage")).items()}
        self._counts |= {key: value for key, value in counts.items() if value is not None}
        # input_tokens leaves out the cached ones here. A stream's first output_tokens is not a total.
        prompt, cached = self._counts.get("input_tokens"), self._counts.get("cache_read_input_tokens")
        if prompt is not None:
            prompt += (cached or 0) + self._counts.get("cache_creation_input_tokens", 0)
        is_final = body.get("type") == "message_delta" or self.answers[0].native_reason
        self.usage = token_counts(prompt, self._counts.get("output_tokens") if is_final else None, cached)

    def _read_block(self, index: int | None, block: Object) -> bool:
        if block.get("type") == "tool_use":
            return self.answers[0].add_call(
                index, block.get("id"), block.get("name"), block.get("input") or None
            )
        return self.answers[0].add_text(block.get("text"), block.get("thinking"))
