"""A record's messages arranged for reading: each tool call with its result, and the new turn apart."""

from contextlib import suppress
from dataclasses import dataclass, field

import orjson

from tracetap_record import fields
from tracetap_record.record import Choice, Message, Record, ToolCall

UNFOLDED_MESSAGES, UNFOLDED_CHARS = 4, 4000  # A history that is no longer than this is shown as it is.


@dataclass(slots=True)
class Call:
    name: str
    arguments: str
    results: list[Message] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Bubble:
    role: str
    message: Message | Choice
    calls: list[Call]


@dataclass(frozen=True, slots=True)
class Conversation:
    history: list[Bubble]  # folded
    new_turn: list[Bubble]
    replies: list[Bubble]

    @property
    def has_text(self) -> bool:
        bubbles = (*self.history, *self.new_turn, *self.replies)
        return any(any(fields.texts(one.message)) or one.message.get("reasoning") for one in bubbles)


def conversation_of(record: Record) -> Conversation:
    bubbles: list[Bubble] = []
    calls: dict[str | None, Call] = {}  # Some clients reuse ids, so a result belongs to the latest call.
    for message in record.get("messages") or ():
        if (call_id := message.get("tool_call_id")) and call_id in calls:
            calls[call_id].results.append(message)
            continue
        sent = message.get("tool_calls") or []
        bubbles.append(Bubble(message["role"], message, [_call(call) for call in sent]))
        calls.update(zip((call.get("id") for call in sent), bubbles[-1].calls, strict=True))
    start = _start_of_new_turn(bubbles)
    return Conversation(bubbles[:start], bubbles[start:], [_reply(one) for one in fields.choices(record)])


def _start_of_new_turn(bubbles: list[Bubble]) -> int:
    """After the model's last message; or at it, if the new messages are the results of its calls."""
    roles = ("assistant", "system", "developer")
    start = max((index for index, bubble in enumerate(bubbles) if bubble.role in roles), default=0)
    if start < len(bubbles) - 1 and bubbles[start].role in roles:
        start += not any(call.results for call in bubbles[start].calls)
    start = max(start, len(bubbles) - 10 * UNFOLDED_MESSAGES)
    history = bubbles[:start]
    is_short = start <= UNFOLDED_MESSAGES and not any(bubble.calls for bubble in history)
    chars = sum(len(text) for bubble in history for text in fields.texts(bubble.message))
    return 0 if is_short and chars <= UNFOLDED_CHARS else start


def _reply(choice: Choice) -> Bubble:
    calls = [*(choice.get("server_tool_calls") or ()), *(choice.get("tool_calls") or ())]
    return Bubble("assistant", choice, [_call(call) for call in calls])


def _call(call: ToolCall) -> Call:
    function = call.get("function") or {}
    arguments = function.get("arguments") or ""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        arguments = orjson.dumps(orjson.loads(arguments), option=orjson.OPT_INDENT_2).decode()
    return Call(function.get("name") or call.get("tool_type") or "tool", arguments)
