"""Recovering conversations from message prefixes, for clients that name no session.

A conversation's id is the keyed hash of its client and its opening, so that replicas and restarts agree
without sharing anything. Memory only tells apart conversations that open alike: the same "hi" twice, or
questions behind the same worked examples. Each of those gets an id of its own, which its later turns find
through the reply that they repeat.
"""

from collections import OrderedDict
from collections.abc import Sequence

import orjson

from tracetap_record.fields import texts
from tracetap_record.keys import Keys
from tracetap_record.record import Choice, Message, Record

_UNCLAIMED = ""  # A history that was seen in a request, but that no reply of ours led to.


class SessionTracker:
    def __init__(self, keys: Keys, capacity: int = 30_000) -> None:
        self._keys, self._capacity = keys, capacity
        self._known: OrderedDict[int, str] = OrderedDict()  # Holds hashes, never text.

    def session_of(self, record: Record, previous_id: str | None = None, reply_id: str | None = None) -> str:
        """Call in order of time. The ids are the Responses API's, where the engine holds the history."""
        messages = record.get("messages") or []
        client = record.get("client") or {}
        who = (client.get("api_key_hash"), client.get("user_hash"))
        # System messages are left out: applications rewrite them from turn to turn, with the time for one.
        turns = [message for message in messages if message["role"] not in ("system", "developer")]
        marks = [_mark(turn) for turn in turns]
        replied = max((i + 1 for i, turn in enumerate(turns) if turn["role"] == "assistant"), default=None)
        history = hash(previous_id) if previous_id else hash((who, *marks[:replied]))

        session = self._known.get(history)
        if not session:
            is_new = session is None and any(marks) and not previous_id
            session = self._keys.hash("opening", _opening(who, turns) if is_new else record["request_id"])
            self._remember(history, _UNCLAIMED)
        if (answer := record.get("completion")) and (mark := _mark(answer)):
            self._remember(hash((who, *marks, mark)), session)
        if reply_id:
            self._remember(hash(reply_id), session)
        return session

    def _remember(self, history: int, session: str) -> None:
        self._known[history] = session
        self._known.move_to_end(history)
        if len(self._known) > self._capacity:
            self._known.popitem(last=False)


def _mark(turn: Message | Choice) -> int:
    """The same for a reply and for its return as history, whose spacing and arguments clients rewrite."""
    text = "".join(texts(turn)).rpartition("</think>")[2].strip()
    calls = tuple((call.get("function") or {}).get("name") for call in turn.get("tool_calls") or ())
    return hash((text, calls)) if text or calls else 0


def _opening(who: tuple[str | None, ...], turns: Sequence[Message]) -> bytes:
    first_reply = next((i for i, turn in enumerate(turns) if i and turn["role"] == "assistant"), None)
    return orjson.dumps([who, [turn.get("content") for turn in turns[:first_reply]]])
