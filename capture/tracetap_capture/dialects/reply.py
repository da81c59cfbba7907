"""What the dialects share in reading a reply: collecting answers from their fragments."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracetap_capture.counts import count
from tracetap_capture.dialects.tools import tool_call
from tracetap_capture.dialects.untrusted_json import (
    MAX_ITEMS,
    Object,
    TooLargeError,
    json_text,
    mapping,
    objects,
    parse_json,
    parse_object,
    string,
)
from tracetap_capture.dialects.usage import updated
from tracetap_capture.engines.table import REPLY_FIELDS
from tracetap_record.record import Choice, FinishReason, ToolCall

_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
    "limit": "length",
    "max_tokens": "length",
    "max_output_tokens": "length",
    "model_context_window_exceeded": "length",
    "incomplete": "length",
    "tool_calls": "tool_calls",
    "function_call": "tool_calls",
    "tool_use": "tool_calls",
    "content_filter": "content_filter",
    "refusal": "content_filter",
    "error": "error",
    "failed": "error",
    "abort": "abort",
    "cancelled": "abort",
}
# Top-level fields that engines add to a reply. The engine adapters read them; none is stored as it is.
_EXTRAS = REPLY_FIELDS | {"usage", "system_fingerprint", "model", "id"}
_MAX_MERGED_KEYS = 64
# Two more keys of `ReplyReader.extras`, which dialects set so that a later request can be tied to this one.
REPLY_ID = "reply_id"  # What that request will name in order to continue from this reply.
COMPACTED = "compacted"  # What it will send in place of the history that this reply condensed.


class Fragments(list[str]):
    """The pieces of a text. Each costs Python 60 bytes, so a long stream's pieces are joined periodically."""

    _joined = _joined_chars = 0

    def compact(self) -> int:
        """Join the pieces that came since the last call, and return the length of the whole text."""
        if len(self) > self._joined:
            self[self._joined :] = ["".join(self[self._joined :])]
            self._joined, self._joined_chars = len(self), self._joined_chars + len(self[-1])
        return self._joined_chars

    def clear(self) -> None:
        super().clear()
        self._joined = self._joined_chars = 0


@dataclass(slots=True, repr=False)
class PartialToolCall:
    id: str | None = None
    name: str | None = None
    arguments: Fragments = field(default_factory=Fragments)
    tool_type: str | None = None
    namespace: str | None = None
    on_server: bool = False  # The server runs it, so the client has nothing to do.

    def add(self, call_id: Any = None, name: Any = None, arguments: Any = None) -> None:
        self.id = self.id or string(call_id)
        self.name = self.name or string(name)
        if text := json_text(arguments):
            self.arguments.append(text)

    def whole(self) -> ToolCall:
        return tool_call(self.id, self.name, "".join(self.arguments), self.tool_type, self.namespace)


@dataclass(slots=True, repr=False)
class Answer:
    content: Fragments = field(default_factory=Fragments)
    reasoning: Fragments = field(default_factory=Fragments)
    calls: list[PartialToolCall] = field(default_factory=list)
    native_reason: str | None = None

    def add_text(self, content: Any = None, reasoning: Any = None) -> bool:
        """Add fragments, and return whether they carried any output."""
        if isinstance(content, str):
            self.content.append(content)
        if isinstance(reasoning, str) and reasoning:
            self.reasoning.append(reasoning)
            return True
        return isinstance(content, str) and content != ""

    def finish(self, native_reason: Any) -> None:
        if isinstance(native_reason, str) and native_reason:
            self.native_reason = native_reason

    def choice(self) -> Choice:
        reason = _FINISH_REASONS.get(self.native_reason, "stop") if self.native_reason else None
        calls = [call.whole() for call in self.calls if not call.on_server]
        choice: Choice = {
            "finish_reason": "tool_calls" if calls and reason == "stop" else reason,
            "native_finish_reason": self.native_reason,
            "content": "".join(self.content) if self.content else None,
            "reasoning": "".join(self.reasoning) or None,
            "tool_calls": calls or None,
        }
        if len(calls) < len(self.calls):
            choice["server_tool_calls"] = [call.whole() for call in self.calls if call.on_server]
        return choice


class Answers(dict[int, Answer]):
    """The answers by index, each made when it is first used."""

    def __missing__(self, index: int) -> Answer:
        if len(self) >= MAX_ITEMS:
            raise TooLargeError("too many choices")
        return self.setdefault(index, Answer())


class ReplyReader(ABC):
    """Collects one reply, from its whole body or from its events.

    Text must be kept in `Fragments` that `_texts` reaches, so that it can be measured and dropped.
    """

    may_be_list = False  # Whether a whole body may be a list, with one object for each prompt.

    def __init__(self) -> None:
        self.answers = Answers()
        self.usage = updated({}, {})
        self.extras: Object = {}
        self.error: str | None = None
        self.has_other_output = False  # Output that is not text or a client's call, such as token ids.
        self._call_count = 0

    @property
    def generates(self) -> bool:
        """Whether to expect a finish reason, and text or a tool call."""
        return not (self.has_other_output and all(answer.native_reason for answer in self.answers.values()))

    @abstractmethod
    def read_event(self, event: Object) -> bool:
        """Take one event of a stream, and return whether it carried output."""

    def read_whole(self, body: Object) -> None:
        self.read_event(body)

    def read_body(self, data: bytes) -> None:
        """Take a reply that was not streamed."""
        if not self.may_be_list:
            return self.read_whole(parse_object(data))
        body = parse_json(data)
        for index, result in enumerate(objects(body if isinstance(body, list) else [body])):
            self.read_whole({"index": index} | result)

    def start_call(self, answer: Answer) -> PartialToolCall:
        self._call_count += 1
        if self._call_count > MAX_ITEMS:
            raise TooLargeError("too many tool calls")
        answer.calls.append(call := PartialToolCall())
        return call

    def compact(self) -> int:
        """Store the text so far compactly, and return its length."""
        return sum(text.compact() for text in self._texts())

    def drop_text(self) -> None:
        for text in self._texts():
            text.clear()

    def _texts(self) -> Iterator[Fragments]:
        for answer in self.answers.values():
            yield from (answer.content, answer.reasoning, *(call.arguments for call in answer.calls))

    def note(self, body: Object) -> None:
        """Keep the top-level fields that any dialect may have: an error, and the engine's own fields."""
        for key in _EXTRAS & body.keys():
            earlier, value = self.extras.get(key), body[key]
            if isinstance(earlier, dict) and isinstance(value, dict) and len(earlier) < _MAX_MERGED_KEYS:
                self.extras[key] = earlier | value  # An engine may spread one object over several events.
            elif value is not None:
                self.extras[key] = value
        if body.get("error") or "error" in (body.get("type"), body.get("object")):
            self.error = error_message(body)


class BatchReader(ReplyReader):
    """For APIs that report token counts for each prompt or choice, and not for the whole request."""

    may_be_list = True

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[tuple[int, str], int] = {}
        self._sums: dict[str, int] = {}

    def add_counts(self, index: int, counts: Mapping[str, Any]) -> None:
        """Take the counts so far of one prompt. The usage is the sum over all prompts."""
        for name, sent in counts.items():
            if (value := count(sent)) is not None and value >= (
                earlier := self._counts.get((index, name), 0)
            ):
                self._counts[index, name] = value
                self._sums[name] = self._sums.get(name, 0) + value - earlier
        self.usage = updated(self.usage, self._sums)


def error_message(body: Object) -> str:
    error = body.get("error")
    words = mapping(error).get("message") or string(error) or body.get("message") or body.get("detail")
    # A validation error's list echoes the whole request, fields that are never stored included.
    if isinstance(words, list):
        words = "; ".join(string(mapping(item).get("msg")) or "" for item in words)
    return string(words) or ""
