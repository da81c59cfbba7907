"""Giving each request its session: the one that the client names, or one inferred from the messages.

An inferred id is the keyed hash of the client and the conversation's opening, so replicas and restarts agree
without sharing anything. Memory is needed in two cases. Conversations that open alike, such as the same "hi"
twice, each get an id of their own, which later turns find through the reply that they repeat. A request
without its history finds its session through a reference: a reply's id, or the result of a compaction.
"""

from collections.abc import Callable, Hashable, Iterable, MutableMapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import orjson
from cachetools import LRUCache

from tracetap_capture.agents import SessionNames
from tracetap_record.fields import texts
from tracetap_record.keys import Keys
from tracetap_record.record import Choice, Message, Record
from tracetap_record.transcript import content_text

_NO_SESSION = ""  # For a history that was seen in a request, but that no recorded reply led to.
# The first turns are compared in full. For a later turn, its length and both ends are enough.
_OPENING_TURNS, _EDGE_CHARS = 16, 128


class Session(NamedTuple):
    id: str
    parent_id: str | None
    root_id: str  # The same for an agent and all of its sub-agents.


class History(NamedTuple):
    """Hashes of a request's client and turns."""

    opening: int  # of the first turn, which all requests of a conversation share
    before: int  # up to the latest reply that the request repeats
    after: int | None  # with its own reply, as the next turn will repeat it
    has_text: bool


class SessionTracker:
    """Call its methods in order of time. It holds hashes, never text."""

    def __init__(self, keys: Keys, capacity: int = 30_000) -> None:
        self._keys = keys
        self._by_history: LRUCache[int, str] = LRUCache(capacity)
        self._by_reference: LRUCache[int, Session] = LRUCache(capacity)
        self._roots: LRUCache[str, str] = LRUCache(capacity)

    def find(self, record: Record, names: SessionNames | None, references: Iterable[str | None]) -> Session:
        """Find the request's session. `references` are what it sent instead of its earlier turns."""
        if names:
            return self._named(names)
        for reference in filter(None, references):
            if session := self._by_reference.get(_reference_key(record, reference)):
                return session
        session_id = self.session_of(record)
        return Session(session_id, None, session_id)

    def remember(self, record: Record, session: Session, references: Iterable[str | None]) -> None:
        """Remember the reply. `references` are ids in it that a later request may send back."""
        for reference in filter(None, references):
            self._by_reference[_reference_key(record, reference)] = session

    def session_of(self, record: Record) -> str:
        """Infer the session from the messages alone."""
        new_id = partial(new_session_id, self._keys, record)
        history = history_of(record)
        return follow_history(self._by_history, history, new_id) if history else new_id(True)

    def _named(self, names: SessionNames) -> Session:
        own, parent, root = (self._keys.hash("session", name) if name else None for name in names)
        assert own
        if parent is None or parent == own:
            return Session(own, None, own)
        root = self._roots[own] = root or self._roots.get(parent, parent)
        return Session(own, parent, root)


def history_of(record: Record, digest: Callable[[Any], int] = hash) -> History | None:
    """None if the request sent no history. `digest` must give 0 for an empty string, as `hash` does."""
    if record.get("previous_reply_id"):
        return None
    who, turns = _client(record), _turns(record)
    fingerprints = [digest(_compared(turn, place)) for place, turn in enumerate(turns)]
    replied = max((i + 1 for i, turn in enumerate(turns) if turn["role"] == "assistant"), default=None)
    reply = digest(_compared(answer, len(turns))) if (answer := record.get("completion")) else 0
    return History(
        digest((who, fingerprints[0] if turns else reply)),
        digest((who, *fingerprints[:replied])),
        digest((who, *fingerprints, reply)) if reply else None,
        any(fingerprints),
    )


def follow_history(known: MutableMapping[int, str], history: History, new_id: Callable[[bool], str]) -> str:
    """The session that a history continues, or a new one. `known` remembers earlier requests."""
    session = known.get(history.before)
    if not session:
        session = new_id(session is None and history.has_text)
        known[history.before] = _NO_SESSION
    if history.after is not None:
        known[history.after] = session
    return session


def new_session_id(keys: Keys, record: Record, is_first: bool) -> str:
    """`is_first` says that no earlier conversation opened in the same way."""
    if reply_id := record.get("previous_reply_id"):  # Its messages are not the conversation's opening.
        return keys.hash("opening", reply_id)
    return keys.hash(
        "opening", _opening(_client(record), _turns(record)) if is_first else record["request_id"]
    )


def _client(record: Record) -> tuple[str | None, ...]:
    client = record.get("client") or {}
    return client.get("api_key_hash"), client.get("user_hash")


def _turns(record: Record) -> list[Message]:
    # System messages are left out: applications rewrite them on each turn, for example to add the time.
    return [m for m in record.get("messages") or () if m["role"] not in ("system", "developer")]


def _reference_key(record: Record, reference: str) -> int:
    return hash(((record.get("client") or {}).get("api_key_hash"), reference))


def _compared(turn: Message | Choice, place: int) -> Hashable:
    """Identify a reply, also when it returns as history with other spacing and arguments."""
    text = content if isinstance(content := turn.get("content"), str) else "".join(texts(turn))
    if turn.get("role", "assistant") == "assistant":
        text = text.rpartition("</think>")[2].strip()
    if place >= _OPENING_TURNS and len(text) > 2 * _EDGE_CHARS:
        text = f"{len(text)}{text[:_EDGE_CHARS]}{text[-_EDGE_CHARS:]}"
    if calls := turn.get("tool_calls"):
        return (text, *((call.get("function") or {}).get("name") for call in calls))
    return text


def _opening(who: tuple[str | None, ...], turns: Sequence[Message]) -> bytes:
    """The conversation's opening.

    A string equals its parts, since clients switch form for `cache_control`.
    """
    first_reply = next((i for i, turn in enumerate(turns) if i and turn["role"] == "assistant"), None)
    return orjson.dumps([who, [content_text(turn) for turn in turns[:first_reply]]])
