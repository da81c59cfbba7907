"""Prompts that follow their conversation.

In the original, a turn repeated the reply before it, so the engine had all of that in its cache. On replay
the engine says something else. A recorded history would then miss the cache from the first reply on, so
each reply in a history is replaced by the one that the engine gave in this run.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import count

from tracetap_lab.replay.recent import Recent
from tracetap_lab.replay.requests import Request
from tracetap_lab.replay.target import Template
from tracetap_lab.replay.words import spell
from tracetap_record import fields
from tracetap_record.record import Choice, Message

MEMORY_BYTES = 64 * 2**20
RECENT_TURNS = 8  # A session may branch or run calls side by side: a turn may continue any of these.
MAX_REPLIES = 2000  # remembered for one conversation
# A client can see a reply end just before the proxy does.
_FOLLOWS_AFTER_SHARE = 0.9


@dataclass(slots=True, eq=False, repr=False)
class Turn:
    # The original.
    arrival_s: float
    duration_s: float
    prompt_tokens: int
    message_count: int
    blocks: int
    last_hash: str | None
    first_reply_hash: str | None
    reply_key: tuple[int, int] | None  # its reply's place and text, as later histories hold them
    # A generated prompt as it was sent: the turn that it continued, then its own words.
    parent: "Turn | None" = None
    words: bytes | None = None
    opens_with_system: bool = False
    sent_tokens: int = 0
    # This run's reply.
    ended_at: float | None = None
    reply: str | None = None
    reply_tokens: int = 0

    @staticmethod
    def of(request: Request) -> "Turn":
        record, hashes = request.record, request.hashes
        messages, reply = record.get("messages") or (), record.get("completion") or {}
        reply_hashes = (record.get("prefix") or {}).get("reply_hashes") or ()
        # Templates drop reasoning from the history, so the original found no such reply in its cache either.
        reply_key = None if reply.get("reasoning") else _reply_key(len(messages), reply)
        return Turn(
            request.arrival_s,
            (fields.e2e_ms(record) or 0) / 1000,
            request.prompt_tokens,
            len(messages),
            len(hashes),
            hashes[-1] if hashes else None,
            next(iter(reply_hashes), None),
            reply_key,
        )

    def follows(self, earlier: "Turn") -> bool:
        """Whether its client had the earlier reply before sending it."""
        gap_s = self.arrival_s - earlier.arrival_s
        is_later = gap_s > 0 or self.message_count > earlier.message_count
        return is_later and gap_s >= _FOLLOWS_AFTER_SHARE * earlier.duration_s

    def is_continued_by(self, request: Request) -> bool:
        """Whether a request without text held all of this turn's prompt and then its reply."""
        hashes, messages = request.hashes, request.record.get("messages") or []
        if self.blocks and hashes[self.blocks - 1 : self.blocks] != [self.last_hash]:
            return False
        if self.first_reply_hash:
            return hashes[self.blocks : self.blocks + 1] == [self.first_reply_hash]
        roles = [message["role"] for message in messages[self.message_count :]]
        cached = fields.usage(request.record).get("cached_tokens") or 0
        return roles[:1] == ["assistant"] or (not messages and cached > self.prompt_tokens)


@dataclass(slots=True, repr=False)
class Conversation:
    number: int
    recent: deque[Turn] = field(default_factory=lambda: deque(maxlen=RECENT_TURNS))
    replies: dict[tuple[int, int], str] = field(default_factory=dict)

    def end(self, turn: Turn, ended_at: float, reply: str | None, reply_tokens: int) -> None:
        turn.ended_at, turn.reply, turn.reply_tokens = ended_at, reply, reply_tokens
        if reply and turn.reply_key and len(self.replies) < MAX_REPLIES:
            self.replies[turn.reply_key] = reply

    def recorded_messages(self, request: Request) -> list[Message]:
        messages = [_sendable(message) for message in request.record.get("messages") or ()]
        for place, message in enumerate(messages):
            key = _reply_key(place, message) if self.replies and message["role"] == "assistant" else None
            if key and (reply := self.replies.get(key)):
                message["content"] = reply
                # The reply is as long as the calls were. They stay, empty, for the tool messages' sake.
                for call in message.get("tool_calls") or ():
                    call["function"] = {"name": (call.get("function") or {}).get("name"), "arguments": "{}"}
        return messages


class Conversations:
    def __init__(self) -> None:
        self._by_session: Recent[Conversation] = Recent(MEMORY_BYTES)
        self._numbers = count()

    def of(self, request: Request) -> Conversation:
        known = self._by_session.get(request.session) if request.session else None
        conversation = known or Conversation(next(self._numbers))
        if request.session:
            size_bytes = 2000 + request.prompt_tokens * 2 + request.output_tokens * 4
            self._by_session.put(request.session, conversation, size_bytes)
        return conversation


def generated_messages(turn: Turn, template: Template) -> list[Message]:
    """Its `words` are the whole prompt. Only those that its parent and the reply leave over are kept."""
    parent, words = turn.parent, turn.words or b""
    if parent and parent.reply:
        inherited = parent.sent_tokens + parent.reply_tokens + template.turn
        turn.words = words[-max(1, turn.sent_tokens - inherited) :]
        turn.sent_tokens = inherited + len(turn.words)
    else:
        turn.parent = None
    backwards: list[Message] = []
    while turn.parent:
        backwards.append({"role": "user", "content": spell(turn.words or b"")})
        backwards.append({"role": "assistant", "content": turn.parent.reply})
        turn = turn.parent
    opening = turn.words or b""
    if turn.opens_with_system and len(opening) > 1:
        backwards.append({"role": "user", "content": spell(opening[-1:])})
        backwards.append({"role": "system", "content": spell(opening[:-1])})
    else:
        backwards.append({"role": "user", "content": spell(opening)})
    return backwards[::-1]


def _reply_key(place: int, reply: Message | Choice) -> tuple[int, int] | None:
    """Clients rewrite a reply's spacing and its calls' arguments."""
    text = "".join(fields.texts(reply)).strip()
    names = tuple((call.get("function") or {}).get("name") for call in reply.get("tool_calls") or ())
    return (place, hash((text, names))) if text or names else None


def _sendable(recorded: Message) -> Message:
    """A copy with only what an engine accepts. Images and the like were never stored."""
    message: Message = {"role": recorded["role"], "content": "\n".join(fields.texts(recorded))}
    if calls := recorded.get("tool_calls"):
        message["tool_calls"] = [
            {"id": call.get("id") or f"call_{place}", "type": "function", "function": call.get("function")}
            for place, call in enumerate(calls)
        ]
    if name := recorded.get("name"):
        message["name"] = name
    if call_id := recorded.get("tool_call_id"):
        message["tool_call_id"] = call_id
    return message
