"""What the dialects share in reading a reply: answers that grow from fragments."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tracetap_capture.dialects.loose import Object, count, json_text, mapping, string
from tracetap_capture.dialects.request import tool_call
from tracetap_record.record import Choice, FinishReason, Usage

_FINISH_REASONS: dict[str, FinishReason] = {
    "length": "length",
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
_EXTRAS = frozenset(
    {"timings", "metrics", "sglext", "usage", "system_fingerprint", "model", "id", "total_duration"}
    | {"load_duration", "prompt_eval_count", "prompt_eval_duration", "eval_count", "eval_duration"}
)
_MAX_REASON_CHARS = 40


class Fragments(list[str]):
    """The pieces of a text. Python spends 60 bytes on each, so a long stream's pieces are joined at times."""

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
class Call:
    id: str | None = None
    name: str | None = None
    arguments: Fragments = field(default_factory=Fragments)


@dataclass(slots=True, repr=False)
class Answer:
    content: Fragments = field(default_factory=Fragments)
    reasoning: Fragments = field(default_factory=Fragments)
    calls: defaultdict[object, Call] = field(default_factory=lambda: defaultdict(Call))
    native_reason: str | None = None

    def add_text(self, content: Any = None, reasoning: Any = None) -> bool:
        """Add fragments, and say whether they carried any output."""
        if isinstance(content, str):
            self.content.append(content)
        if isinstance(reasoning, str) and reasoning:
            self.reasoning.append(reasoning)
            return True
        return isinstance(content, str) and content != ""

    def add_call(self, key: object, call_id: Any = None, name: Any = None, arguments: Any = None) -> bool:
        call = self.calls[key]
        call.id = call.id or string(call_id)
        call.name = call.name or string(name)
        call.arguments.append(json_text(arguments) or "")
        return True

    def finish(self, native_reason: Any) -> None:
        if isinstance(native_reason, str) and native_reason:
            self.native_reason = native_reason[:_MAX_REASON_CHARS]

    def choice(self) -> Choice:
        reason = _FINISH_REASONS.get(self.native_reason, "stop") if self.native_reason else None
        calls = [tool_call(call.id, call.name, "".join(call.arguments)) for call in self.calls.values()]
        return {
            "finish_reason": "tool_calls" if calls and reason == "stop" else reason,
            "native_finish_reason": self.native_reason,
            "content": "".join(self.content) if self.content else None,
            "reasoning": "".join(self.reasoning) or None,
            "tool_calls": calls or None,
        }


class Reader(ABC):
    """Gathers one reply, from its whole body or from its events."""

    generates = True  # Whether a good reply has a finish reason.

    def __init__(self) -> None:
        self.answers: defaultdict[int, Answer] = defaultdict(Answer)
        self.usage: Usage = token_counts(None, None)
        self.extras: Object = {}
        self.error: str | None = None

    @abstractmethod
    def read_event(self, event: Object) -> bool:
        """Take one event of a stream, and say whether it carried output."""

    def read_whole(self, body: Object) -> None:
        self.read_event(body)

    def compact(self) -> int:
        """Store the text so far compactly, and return its length."""
        return sum(text.compact() for text in self._texts())

    def drop_text(self) -> None:
        for text in self._texts():
            text.clear()

    def _texts(self) -> Iterator[Fragments]:
        for answer in self.answers.values():
            yield from (answer.content, answer.reasoning, *(call.arguments for call in answer.calls.values()))

    def note(self, body: Object) -> None:
        """Keep what any dialect may find at the top level: an error, and the engine's own fields."""
        self.extras |= {key: body[key] for key in _EXTRAS & body.keys() if body[key] is not None}
        if body.get("error") or "error" in (body.get("type"), body.get("object")):
            self.error = error_message(body)


def error_message(body: Object) -> str:
    error = body.get("error")
    words = mapping(error).get("message") or string(error) or body.get("message") or body.get("detail")
    # A validation error's list echoes the whole request, fields that are never stored included.
    if isinstance(words, list):
        words = "; ".join(string(mapping(item).get("msg")) or "" for item in words)
    return string(words) or ""


def token_counts(prompt: Any, completion: Any, cached: Any = None, total: Any = None) -> Usage:
    prompt, completion, total = count(prompt), count(completion), count(total)
    if total is None and prompt is not None and completion is not None:
        total = prompt + completion
    return {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "cached_tokens": count(cached),
        "total_tokens": total,
    }
