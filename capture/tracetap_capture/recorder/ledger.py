"""Counting the outcome of each request: seen = written + left out + lost + pending.

The proxy keeps the totals, because it outlives the recorder. A record counts as written only after it
has reached the file. Each write is announced first, so that after a crash between a write and its count,
the file's size tells whether its records were written or lost.
"""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

# Each request ends as exactly one of the first three. The last two are the manifests' usage totals.
type Kind = Literal[
    "written",
    "left_out",
    "lost",
    "noise",
    "bug",
    "reload",
    "removed",
    "text_dropped",
    "uncaptured",
    "unrecorded",
    "busy",
]
type Tally = Counter[tuple[Kind, str]]

FATES = ("written", "left_out", "lost")
LEFT_OUT_REASONS = ("noise", "sampled_out", "opt_out", "capture_off")
_LOST_IN_MEMORY = ("buffer_full", "recorder_down", "worker_down", "bug")
_NEVER_WRITTEN = (*_LOST_IN_MEMORY, "disk_full", "disk_slow", "disk_error", "over_quota")
_LOST_AFTER_WRITING = ("deleted", "damaged", "not_uploaded")
LOSS_REASONS = _NEVER_WRITTEN + _LOST_AFTER_WRITING
_USAGE = ("unrecorded", "busy")
_CARRIED = ("left_out", "lost", "noise", "uncaptured", *_USAGE)  # The counts that go into the next manifest.


@dataclass(frozen=True)
class Counted:
    """New counts, to be sent to the other process."""

    tally: Tally


@dataclass(frozen=True)
class Sealed:
    """A segment was sealed, and these counts are safe in its manifest."""

    tally: Tally


@dataclass(frozen=True)
class Writing:
    """Announces a write. Its records count as written only if the file reaches this size."""

    records: int
    path: str
    size_bytes: int


type Entry = Counted | Sealed | Writing


def by_reason(tally: Tally, kind: Kind) -> dict[str, int]:
    return {reason: count for (its_kind, reason), count in sorted(tally.items()) if its_kind == kind}


def settled(tally: Tally) -> int:
    """How many requests were written, left out or lost."""
    return sum(count for (kind, _), count in tally.items() if kind in FATES) - tally["removed", ""]


def _carried(tally: Tally) -> Tally:
    return Counter({key: count for key, count in tally.items() if key[0] in _CARRIED})


class ProxyLedger:
    """The totals since the sidecar started. Used on the proxy's loop only."""

    def __init__(self) -> None:
        self.seen = 0
        self.totals: Tally = Counter()
        self.segments_sealed = 0
        self.write_in_doubt: Writing | None = None
        self._with_recorder = 0
        self._unsealed: Tally = Counter()  # counts that are in no manifest yet
        self._unsent: Tally = Counter()  # those of them that the recorder has not been sent

    def count(self, kind: Kind, reason: str, number: int = 1) -> None:
        self.totals[kind, reason] += number
        if kind in _CARRIED:
            self._unsealed[kind, reason] += number
            self._unsent[kind, reason] += number

    def handed_over(self) -> None:
        self._with_recorder += 1

    def receive(self, report: Entry) -> None:
        if isinstance(report, Writing):
            self.write_in_doubt = report
        elif isinstance(report, Sealed):
            self._unsealed -= report.tally
            self.segments_sealed += 1
        else:
            if ("written", "") in report.tally:
                self.write_in_doubt = None
            self.totals.update({key: n for key, n in report.tally.items() if key[0] not in _USAGE})
            self._unsealed.update(_carried(report.tally))  # `+=` would scan every count on the proxy's loop.
            self._with_recorder -= settled(report.tally)

    def recorder_ended(self, size_bytes: int | None = None) -> int:
        """Count and return the captures lost with a recorder. The next recorder gets all unsealed counts.

        `size_bytes` is the size in which it left the file of `write_in_doubt`.
        """
        write, self.write_in_doubt = self.write_in_doubt, None
        if write and write.size_bytes == size_bytes:
            self.receive(Counted(Counter({("written", ""): write.records})))
        lost, self._with_recorder = self._with_recorder, 0
        if lost:
            self.count("lost", "recorder_down", lost)
        self._unsent = self._unsealed.copy()
        return lost

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def take_unsent(self) -> Tally:
        unsent, self._unsent = self._unsent, Counter()
        return unsent


class RecorderLedger:
    """The recorder's counts, until they reach the proxy and the next manifest. It is thread-safe."""

    def __init__(self, send: Callable[[Entry], None]) -> None:
        self._send = send
        self._lock = threading.RLock()
        self._unreported: Tally = Counter()
        self._unsealed: Tally = Counter()

    def count(self, kind: Kind, reason: str = "", number: int = 1) -> None:
        with self._lock:
            self._unreported[kind, reason] += number
            if kind in _CARRIED:
                self._unsealed[kind, reason] += number

    def count_all(self, tally: Tally) -> None:
        """Add counts that must go into the same manifest."""
        with self._lock:
            for (kind, reason), number in tally.items():
                self.count(kind, reason, number)

    def removed(self, reason: str, number: int) -> None:
        """Count written records as lost. They stay in `written` too, because a counter must never fall."""
        if number:
            self.count_all(Counter({("lost", reason): number, ("removed", ""): number}))

    def has_room(self, key: tuple[Kind, str], limit: int) -> bool:
        """Whether the next manifest has this count already, or fewer than `limit` different ones."""
        with self._lock:
            return key in self._unsealed or len(self._unsealed) < limit

    def carry(self, tally: Tally) -> None:
        """Accept the proxy's own counts, to put them into the next manifest."""
        with self._lock:
            self._unsealed += tally

    def report(self) -> None:
        with self._lock:
            if self._unreported:
                self._send(Counted(self._unreported))
                self._unreported = Counter()

    def announce(self, write: Writing) -> None:
        with self._lock:
            self.report()  # Otherwise the previous write's count would seem to confirm this one.
            self._send(write)

    def unsealed(self) -> Tally:
        with self._lock:
            return self._unsealed.copy()

    def sealed(self, tally: Tally) -> None:
        with self._lock:
            self.report()  # The proxy must get a count before it learns that the count is sealed.
            self._unsealed -= tally
            self._send(Sealed(tally))
