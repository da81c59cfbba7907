"""Which requests wait for which, so that `replay` and `simulate` treat agents as closed loops.

A client sends a turn only after the replies that it needs, and after its own work on them. So a turn waits
for the turn before it, a sub-agent's first turn for the parent turn that started it, and a parent's turn for
the sub-agents that had finished. Requests that overlapped in the original do not wait for each other.
"""

import math
import sys
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import LRUCache

from tracetap_record import fields
from tracetap_record.record import Record

REMEMBERED_PROMPTS = 100_000
MAX_WAITS = 64  # The most requests of its own session that one request waits for.
# A client can act on a reply just before the proxy sees its last byte. An overlap within both of these limits
# is taken to be such a case.
MAX_OVERLAP_S, MAX_OVERLAP_SHARE = 0.25, 0.1
_TIMESTAMP_STEP_S = 0.001


class Wait(NamedTuple):
    """What a request waits for."""

    requests: tuple[int, ...]
    """Earlier requests, numbered from 0 in the order in which they were added."""
    client_s: float | None
    """The client's own time after the last of those replies. None if the trace has no reply times."""

    def send_at_s(self, last_reply_s: float, recorded_s: float, speed: float = 1) -> float:
        """When to send, given when the last awaited reply ended and the recorded time at this speed."""
        if self.client_s is None:
            return max(recorded_s, last_reply_s)
        return last_reply_s + self.client_s / speed


class SessionsFromHashes:
    """Finds sessions in traces that hold only block hashes: a turn extends a whole earlier prompt."""

    def __init__(self) -> None:
        # Keyed by a prompt's last whole block: its session, and the shortest that its next turn can be.
        self._by_last_block: LRUCache[str, tuple[str, int]] = LRUCache(REMEMBERED_PROMPTS)

    def session_of(self, record: Record) -> str | None:
        """The record's own session id, else the recovered one. Call in order of arrival."""
        if named := record.get("session_id"):
            return named
        prefix = record.get("prefix") or {}
        length = prefix.get("length") or 0
        whole = (prefix.get("hashes") or [])[: length // (prefix.get("block_size") or 1) or None]
        if len(whole) < 2:  # One block may be no more than a system prompt.
            return None
        # A prompt can be continued only once, and only by a longer one. Otherwise a common opening would join
        # all sessions.
        session = record["request_id"]
        for block in reversed(whole):
            if block in self._by_last_block and length >= self._by_last_block[block][1]:
                session = self._by_last_block.pop(block)[0]
                break
        self._by_last_block[whole[-1]] = session, length + (fields.completion_tokens(record) or 1)
        return session


@dataclass(slots=True, eq=False)
class _Turn:
    number: int
    session: str
    arrival_s: float
    duration_s: float | None
    stated_delay_s: float | None
    messages: int
    previous: "_Turn | None" = None  # in its session, by arrival
    next_arrival_s: float = math.inf
    awaited: tuple["_Turn", ...] = ()

    @property
    def ended_s(self) -> float:
        return self.arrival_s + (self.duration_s or 0)

    def follows(self, earlier: "_Turn") -> bool:
        """Whether the client had the earlier reply when it sent this turn."""
        if self.stated_delay_s is not None:
            return True
        overlap_s = min(MAX_OVERLAP_S, MAX_OVERLAP_SHARE * (earlier.duration_s or 0)) + _TIMESTAMP_STEP_S
        is_later = self.arrival_s > earlier.arrival_s or self.messages > earlier.messages
        return is_later and self.arrival_s >= earlier.ended_s - overlap_s


class ClosedLoops:
    """Add every request that will be played, in order of arrival. Then ask for `waits` and `run_of`."""

    def __init__(self) -> None:
        self._count = 0
        self._turns: list[_Turn] = []
        self._latest: dict[str, _Turn] = {}
        self._parents: dict[str, str] = {}

    def add(self, record: Record, session: str | None = None) -> None:
        """`session` replaces a missing id. Do not pass one guessed from hashes, which is too uncertain."""
        self._count += 1
        if not (session := record.get("session_id") or session):
            return
        session, parent = sys.intern(session), fields.lookup(record, "parent_session_id")
        if parent and session not in self._parents and self.run_of(parent) != session:  # Never a cycle.
            self._parents[session] = parent
        e2e_ms, delay_ms = fields.e2e_ms(record), fields.lookup(record, "timing.client_delay_ms")
        turn = _Turn(
            self._count - 1,
            session,
            fields.arrival_s(record),
            None if e2e_ms is None else e2e_ms / 1000,
            None if delay_ms is None else delay_ms / 1000,
            len(record.get("messages") or ()),
            self._latest.get(session),
        )
        if turn.previous:
            turn.previous.next_arrival_s = turn.arrival_s
        self._latest[session] = turn
        self._turns.append(turn)

    def run_of(self, session: str) -> str:
        """A run is a session with all its sub-agents. It is named by the session at the top."""
        while session in self._parents:
            session = self._parents[session]
        return session

    def waits(self) -> dict[int, Wait]:
        """By request number, for each request that waits. All others are sent at their recorded times."""
        # For each session: the turns that no finished turn has waited for, of its own and of its sub-agents.
        own: defaultdict[str, list[_Turn]] = defaultdict(list)
        delegated: defaultdict[str, dict[str, _Turn]] = defaultdict(dict)
        found = {}
        for turn in self._turns:
            parent = self._parents.get(turn.session)
            awaited = _last_finished(own[turn.session], turn)
            awaited += _finished_sub_agents(delegated[turn.session], turn)
            if parent:  # The parent starts a sub-agent, and may later give more work to one that finished.
                starters = _last_finished(own[parent], turn)
                awaited += [one for one in starters if not turn.previous or turn.previous in one.awaited]
                delegated[parent][turn.session] = turn
            own[turn.session].append(turn)
            del own[turn.session][:-MAX_WAITS]
            turn.awaited = tuple(awaited)
            if awaited:
                found[turn.number] = Wait(tuple(sorted(one.number for one in awaited)), _client_s(turn))
        return found


def _last_finished(turns: list[_Turn], later: _Turn) -> list[_Turn]:
    """Remove from `turns` and return each that `later` follows, unless another of them waited for it."""
    finished = [turn for turn in turns if later.follows(turn)]
    implied = {earlier for turn in finished for earlier in turn.awaited}
    turns[:] = [turn for turn in turns if turn not in implied]
    return [turn for turn in finished if turn not in implied]


def _finished_sub_agents(latest: dict[str, _Turn], turn: _Turn) -> list[_Turn]:
    """The sub-agents that the parent waited for.

    One that continues during its reply runs in the background.
    """
    done = [last for last in latest.values() if turn.follows(last) and last.next_arrival_s >= turn.ended_s]
    for last in done:
        del latest[last.session]
    return done


def _client_s(turn: _Turn) -> float | None:
    if turn.stated_delay_s is not None:
        return turn.stated_delay_s
    if any(earlier.duration_s is None for earlier in turn.awaited):
        return None
    return max(0.0, round(turn.arrival_s - max(earlier.ended_s for earlier in turn.awaited), 4))
