"""When each request is due: at its recorded time, or after the replies that its client waited for.

`tracetap_analysis.closed_loop` decides which requests wait for which. A faster or slower target changes the
order of the requests, so they are kept in a temporary file and fetched by number.
"""

import heapq
import math
import os
import pickle
import tempfile
from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import zstandard

from tracetap_analysis.closed_loop import ClosedLoops
from tracetap_analysis.stats import Values
from tracetap_lab.replay.requests import RecordedRequest
from tracetap_record import fields

_NONE = -1


class Playlist:
    """The requests to send, numbered in order of arrival. An agent run is a session with its sub-agents."""

    def __init__(self, requests: Iterable[RecordedRequest]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (It has no name, and `close` frees it.)
        self._ends, self._decompressor = array("q", [0]), zstandard.ZstdDecompressor()
        self.offsets_s, self.durations_s = array("d"), array("d")  # A duration that is not known is NaN.
        self.run_starts, self.next_in_run = array("q"), array("q")
        compressor, loops, first_s = zstandard.ZstdCompressor(1), ClosedLoops(), None
        sessions: list[str | None] = []
        for request in requests:
            first_s = request.arrival_s if first_s is None else first_s
            self._ends.append(self._ends[-1] + self._file.write(compressor.compress(pickle.dumps(request))))
            self.offsets_s.append(request.arrival_s - first_s)
            e2e_ms = fields.e2e_ms(request.record)
            self.durations_s.append(math.nan if e2e_ms is None else e2e_ms / 1000)
            loops.add(request.record, request.session if request.has_text else None)
            sessions.append(request.session)
        self._file.flush()
        self.waits = loops.waits()
        self.waiting_for: defaultdict[int, list[int]] = defaultdict(list)
        for number, wait in self.waits.items():
            for earlier in wait.requests:
                self.waiting_for[earlier].append(number)
        self._link_runs(session and loops.run_of(session) for session in sessions)

    def _link_runs(self, runs: Iterable[str | None]) -> None:
        latest: dict[str, int] = {}
        for number, run in enumerate(runs):
            self.next_in_run.append(_NONE)
            if run in latest:
                self.next_in_run[latest[run]] = number
            else:
                self.run_starts.append(number)
            if run:
                latest[run] = number

    def __getitem__(self, number: int) -> RecordedRequest:
        start, end = self._ends[number], self._ends[number + 1]
        stored = os.pread(self._file.fileno(), end - start, start)
        request: RecordedRequest = pickle.loads(self._decompressor.decompress(stored))
        return request

    def close(self) -> None:
        self._file.close()


@dataclass(slots=True)
class _AgentRun:
    started_s: float
    requests: int = 0
    unfinished: int = 0
    ended_s: float = 0.0
    recorded_s: float = 0.0
    has_failed: bool = False


@dataclass(slots=True)
class _Pending:
    run: _AgentRun
    recorded_due_s: float  # when it would be due if it waited for nothing
    awaited: int
    last_reply_s: float = 0.0


class RunTimes:
    """How long whole agent runs took, from the first request to the last reply."""

    def __init__(self) -> None:
        self.replayed_s, self.recorded_s = Values(), Values()
        self.failed = 0  # These are left out, since a failure makes a run look fast.


class Schedule:
    """One pass over the first `count` requests. Times are seconds from its start.

    With `sessions`, that many agent runs are in flight, and the next starts when one ends. Otherwise each
    starts at its recorded time.
    """

    def __init__(self, playlist: Playlist, speed: float, count: int, sessions: int | None = None) -> None:
        self._playlist, self._speed, self._count = playlist, speed, count
        self._is_timed = not sessions
        self._starts = (number for number in playlist.run_starts if number < count)
        self._due: list[tuple[float, int]] = []
        self._pending: dict[int, _Pending] = {}
        self._latest_start: int | None = None
        self.run_times = RunTimes()
        for _ in range(sessions or 1):
            self._start_next_run(0)

    def next_due_s(self) -> float | None:
        """None if all requests that remain wait for replies."""
        return self._due[0][0] if self._due else None

    def take(self) -> tuple[int, float]:
        """The number of the request that is due next, and how much its waits have delayed it."""
        due_s, number = heapq.heappop(self._due)
        if self._is_timed and number == self._latest_start:
            self._start_next_run(0)
        return number, max(0.0, due_s - self._pending[number].recorded_due_s)

    def ended(self, number: int, at_s: float, has_failed: bool = False) -> None:
        for later in self._playlist.waiting_for.get(number, ()):
            if pending := self._pending.get(later):
                pending.awaited -= 1
                pending.last_reply_s = max(pending.last_reply_s, at_s)
                if not pending.awaited:
                    wait = self._playlist.waits[later]
                    due_s = wait.send_at_s(pending.last_reply_s, pending.recorded_due_s, self._speed)
                    heapq.heappush(self._due, (due_s, later))
        run = self._pending.pop(number).run
        run.unfinished -= 1
        run.ended_s, run.has_failed = max(run.ended_s, at_s), run.has_failed or has_failed
        if not run.unfinished:
            self._end_run(run)

    def _start_next_run(self, now_s: float) -> None:
        if (number := next(self._starts, None)) is None:
            return
        playlist, self._latest_start = self._playlist, number
        first_s = playlist.offsets_s[number]
        run = _AgentRun(first_s / self._speed if self._is_timed else now_s)
        while _NONE < number < self._count:
            into_run_s = playlist.offsets_s[number] - first_s
            due_s, wait = run.started_s + into_run_s / self._speed, playlist.waits.get(number)
            self._pending[number] = _Pending(run, due_s, len(wait.requests) if wait else 0)
            if not wait:
                heapq.heappush(self._due, (due_s, number))
            run.requests = run.unfinished = run.requests + 1
            ended_s = into_run_s + playlist.durations_s[number]
            run.recorded_s = ended_s if math.isnan(ended_s) else max(run.recorded_s, ended_s)  # NaN stays.
            number = playlist.next_in_run[number]

    def _end_run(self, run: _AgentRun) -> None:
        if not self._is_timed:
            self._start_next_run(run.ended_s)
        elif run.requests == 1:  # Single requests among conversations would only repeat the total time.
            return
        if run.has_failed:
            self.run_times.failed += 1
            return
        self.run_times.replayed_s.add(run.ended_s - run.started_s)
        if not math.isnan(run.recorded_s):
            self.run_times.recorded_s.add(run.recorded_s)
