"""Histories that repeat this run's replies, so that a replay of load hits the cache as the original did.

In the original, a turn repeated the reply before it, and the engine had all of that in its cache. On replay
the engine says something else. A recorded history would then miss the cache from the first reply on, so
each reply in a history is replaced by the one that the engine gave in this run.
"""

from collections import deque
from dataclasses import dataclass, field
from itertools import count, zip_longest

from cachetools import LRUCache

from tracetap_lab.replay.apis.draft import json_arguments
from tracetap_lab.replay.requests import RecordedRequest
from tracetap_lab.replay.target import Template
from tracetap_lab.replay.words import spell
from tracetap_record import fields
from tracetap_record.record import Choice, Completion, Message, ToolCall
from tracetap_record.transcript import turn_text

MEMORY_BYTES = 64 * 2**20
RECENT_TURNS = 8  # A session may branch or make calls in parallel, so a turn may continue any of these.
MAX_REPLIES = 2000  # remembered for one conversation

type ReplyKey = tuple[int, int]  # a reply's position in later histories, and a hash of its text


@dataclass(slots=True, eq=False, repr=False)
class ReplayedTurn:
    # The original.
    prompt_tokens: int
    message_count: int
    blocks: int
    last_hash: str | None
    first_reply_hash: str | None
    reply_key: ReplyKey | None
    had_reasoning: bool
    # A generated prompt as it was sent: the turn that it continued, then its own words.
    parent: "ReplayedTurn | None" = None
    words: bytes | None = None
    opens_with_system: bool = False
    sent_tokens: int = 0
    # This run's reply to a generated prompt.
    reply: str | None = None
    reply_tokens: int = 0

    @staticmethod
    def of(request: RecordedRequest) -> "ReplayedTurn":
        record, hashes = request.record, request.hashes
        messages, reply = record.get("messages") or (), record.get("completion") or {}
        reply_hashes = (record.get("prefix") or {}).get("reply_hashes") or ()
        return ReplayedTurn(
            request.prompt_tokens,
            len(messages),
            len(hashes),
            hashes[-1] if hashes else None,
            next(iter(reply_hashes), None),
            _reply_key(len(messages), reply),
            bool(reply.get("reasoning")),
        )

    def is_continued_by(self, request: RecordedRequest) -> bool:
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
class ReplayedConversation:
    number: int
    size_bytes: int = 0  # roughly
    recent: deque[ReplayedTurn] = field(default_factory=lambda: deque(maxlen=RECENT_TURNS))
    # This run's replies, each with whether it or its original had reasoning.
    replies: dict[ReplyKey, tuple[Choice, bool]] = field(default_factory=dict)

    def note_reply(self, turn: ReplayedTurn, reply: Completion, most_tokens: int) -> None:
        if turn.words is not None and not reply.get("reasoning"):
            tokens = (reply.get("usage") or {}).get("completion_tokens") or most_tokens
            turn.reply, turn.reply_tokens = turn_text(reply) or None, min(tokens, most_tokens)
        elif (
            turn.reply_key
            and len(self.replies) < MAX_REPLIES
            and (turn_text(reply) or reply.get("reasoning"))
        ):
            calls = [_call_with(call, json_arguments(call)) for call in reply.get("tool_calls") or ()]
            kept = Choice(content=reply.get("content"), reasoning=reply.get("reasoning"), tool_calls=calls)
            self.replies[turn.reply_key] = kept, turn.had_reasoning or bool(reply.get("reasoning"))

    def turn_continued_by(self, request: RecordedRequest) -> ReplayedTurn | None:
        return next(
            (turn for turn in reversed(self.recent) if turn.reply and turn.is_continued_by(request)), None
        )

    def with_live_replies(self, messages: list[Message]) -> list[Message]:
        return [self._live(place, one) for place, one in enumerate(messages)] if self.replies else messages

    def _live(self, place: int, message: Message) -> Message:
        key = _reply_key(place, message) if message["role"] == "assistant" else None
        if not key or key not in self.replies:
            return message
        reply, had_reasoning = self.replies[key]
        if had_reasoning and not message.get("reasoning"):
            return message  # The client dropped the reasoning, so the original missed the cache here too.
        live: Message = {
            **message,
            "content": reply.get("content") or "",
            "reasoning": reply.get("reasoning"),
        }
        # Every recorded call stays, with its id, because a tool message answers it. Its arguments are
        # emptied unless this run made a call too, since the live reply is already as long as they were.
        recorded, made = message.get("tool_calls") or [], reply.get("tool_calls") or []
        live["tool_calls"] = [
            {**again, "id": call.get("id")} if again else _call_with(call, "{}")
            for call, again in zip_longest(recorded, made[: len(recorded)])
        ]
        if unanswered := made[len(recorded) :]:
            live["content"] = turn_text({"content": reply.get("content"), "tool_calls": unanswered})
        return live


class Conversations:
    def __init__(self) -> None:
        self._by_session: LRUCache[str, ReplayedConversation] = LRUCache(
            MEMORY_BYTES, lambda one: one.size_bytes
        )
        self._numbers = count()

    def of(self, request: RecordedRequest) -> ReplayedConversation:
        conversation = self._by_session.get(request.session or "") or ReplayedConversation(
            next(self._numbers)
        )
        if request.session:
            conversation.size_bytes = min(
                MEMORY_BYTES, 2000 + request.prompt_tokens * 2 + request.output_tokens * 4
            )
            self._by_session[request.session] = conversation
        return conversation


def generated_messages(turn: ReplayedTurn, template: Template) -> list[Message]:
    """`turn.words` starts as the whole prompt. A turn with a parent keeps only the words that are new."""
    parent, words = turn.parent, turn.words or b""
    if parent:
        inherited = parent.sent_tokens + parent.reply_tokens + template.turn
        turn.words = words[-max(1, turn.sent_tokens - inherited) :]
        turn.sent_tokens = inherited + len(turn.words)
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


def _reply_key(place: int, reply: Message | Choice) -> ReplyKey | None:
    """It ignores spacing and the calls' arguments, which clients rewrite."""
    text = "".join(fields.texts(reply)).strip()
    names = tuple((call.get("function") or {}).get("name") for call in reply.get("tool_calls") or ())
    return (place, hash((text, names))) if text or names else None


def _call_with(call: ToolCall, arguments: str) -> ToolCall:
    return {**call, "function": {"name": (call.get("function") or {}).get("name"), "arguments": arguments}}
