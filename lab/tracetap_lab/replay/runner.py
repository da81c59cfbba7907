"""The loop that hands requests to the sender ahead of time and turns replies into records.

Its order of work: note replies, since turns may wait for them; hand over what is due soon; and only then
build records. So building a record never delays a request unless this process falls far behind.
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Protocol

from tracetap_lab.replay.options import MAX_IN_FLIGHT
from tracetap_lab.replay.orders import RawReply, SendOrder
from tracetap_lab.replay.planning import PlannedRequest
from tracetap_lab.replay.sender_process import SenderProcess

LOOK_AHEAD_S = 1.5
START_DELAY_S = 0.3  # for the first connections
START_DELAY_PER_REQUEST_S = 0.001
MAX_PREPARED = 2000
POLL_S = 0.1  # how soon Ctrl-C is noticed
MAX_BYTES_IN_FLIGHT = 2**30
# Past this many bytes of waiting replies, building their records takes priority.
MAX_BACKLOG_BYTES = 64 * 2**20

type Sink = Callable[[PlannedRequest, RawReply], None]


class RequestSource(Protocol):
    """Times are seconds from the start."""

    def next_due_s(self) -> float | None:
        """None if nothing is due until another reply ends."""

    def take(self) -> PlannedRequest: ...

    def ended(self, planned: PlannedRequest, raw: RawReply, at_s: float) -> None: ...


class IndependentRequests:
    """A source whose requests wait for nothing. Each is due at its `due`."""

    def __init__(self, requests: Iterable[PlannedRequest]) -> None:
        self._requests = iter(requests)
        self._next = next(self._requests, None)

    def next_due_s(self) -> float | None:
        return self._next.due if self._next else None

    def take(self) -> PlannedRequest:
        planned, self._next = self._next, next(self._requests, None)
        assert planned
        return planned

    def ended(self, planned: PlannedRequest, raw: RawReply, at_s: float) -> None:
        pass


class Runner:
    def __init__(self, sender: SenderProcess, timeout_s: float) -> None:
        self.sender, self.timeout_s = sender, timeout_s
        self.is_interrupted = False
        self.unfinished = 0  # requests that were in flight at the interruption

    def at_times(self, source: RequestSource, sink: Sink, limit: int = MAX_IN_FLIGHT) -> None:
        """Send each request when it is due, however many are still in flight."""
        first: list[PlannedRequest] = []  # These are planned before the clock starts.
        size_bytes = 0
        while len(first) < min(limit, MAX_PREPARED) and size_bytes < MAX_BYTES_IN_FLIGHT:
            if (due_s := source.next_due_s()) is None or due_s > LOOK_AHEAD_S:
                break
            first.append(source.take())
            size_bytes += len(first[-1].body)
        start = time.monotonic() + START_DELAY_S + START_DELAY_PER_REQUEST_S * len(first)
        _Play(self, source, sink, start, limit).run(first)

    def in_slots(self, source: RequestSource, sink: Sink, slots: int) -> None:
        """Keep that many requests in flight.

        As many again are queued in the sender, so that no slot idles.
        """
        _Play(self, source, sink, time.monotonic(), 2 * slots, slots).run([])


@contextmanager
def open_runner(timeout_s: float) -> Iterator[Runner]:
    """While it is open, Ctrl-C and SIGTERM stop the run instead of killing the program."""
    with ExitStack() as undo:
        runner = Runner(SenderProcess(), timeout_s)
        undo.callback(runner.sender.close)
        if sys.platform == "linux":
            with suppress(OSError):  # As a batch task, this process does not preempt the sender.
                policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
                os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
                undo.callback(os.sched_setscheduler, 0, policy, priority)
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda *_: setattr(runner, "is_interrupted", True))
                undo.callback(signal.signal, number, before)
        yield runner


class _Play:
    def __init__(
        self,
        runner: Runner,
        source: RequestSource,
        sink: Sink,
        start: float,
        limit: int,
        slots: int | None = None,
    ) -> None:
        self._runner, self._source, self._sink = runner, source, sink
        self._start, self._limit, self._slots = start, limit, slots
        self._open: dict[int, PlannedRequest] = {}  # handed to the sender, by order of handing over
        self._backlog: deque[tuple[PlannedRequest, RawReply]] = deque()
        self._handed_over = self._open_bytes = self._backlog_bytes = 0

    def run(self, first: list[PlannedRequest]) -> None:
        try:
            first.reverse()
            while first:
                self._hand_over(first.pop())
            while not self._runner.is_interrupted:
                due_s = self._source.next_due_s()
                if due_s is None and not self._open:
                    break
                wait_s = POLL_S if due_s is None else self._until_hand_over_s(due_s)
                if not wait_s:
                    self._hand_over(self._source.take())
                elif self._backlog:
                    self._record_one()
                self._receive(0 if self._backlog else wait_s)
            while self._receive(0):
                pass
            self._runner.unfinished += sum(planned.due < time.monotonic() for planned in self._open.values())
        finally:
            while self._backlog:
                self._record_one()

    def _until_hand_over_s(self, due_s: float) -> float:
        is_full = len(self._open) >= self._limit or self._open_bytes > MAX_BYTES_IN_FLIGHT
        if is_full or self._backlog_bytes > MAX_BACKLOG_BYTES:
            return POLL_S
        return min(POLL_S, max(0.0, self._start + due_s - LOOK_AHEAD_S - time.monotonic()))

    def _hand_over(self, planned: PlannedRequest) -> None:
        planned.due += self._start
        self._open[self._handed_over] = planned
        self._open_bytes += len(planned.body)
        target, headers = planned.target, planned.headers | {"x-trace-id": planned.trace_id}
        request = target.head(planned.writer.path, headers, len(planned.body)) + planned.body
        timeout_s = self._runner.timeout_s
        self._runner.sender.send(
            SendOrder(self._handed_over, target.address, request, timeout_s, planned.due, self._slots)
        )
        self._handed_over += 1

    def _receive(self, timeout_s: float) -> bool:
        replies = self._runner.sender.receive(timeout_s)
        for raw in replies:
            planned = self._open.pop(raw.number)
            self._open_bytes -= len(planned.body)
            self._backlog.append((planned, raw))
            self._backlog_bytes += _size(planned, raw)
            self._source.ended(planned, raw, raw.due + raw.ended_s - self._start)
        return bool(replies)

    def _record_one(self) -> None:
        planned, raw = self._backlog.popleft()
        self._backlog_bytes -= _size(planned, raw)
        self._sink(planned, raw)


def _size(planned: PlannedRequest, raw: RawReply) -> int:
    return 4000 + len(planned.body) + sum(map(len, raw.chunks))
