"""Keeping the sender supplied ahead of time, and turning what comes back into results.

The order of work is: note replies, since turns may wait for them; hand over what is due soon; and only
then build records. So the cost of a record never delays a request unless this process falls far behind.
"""

import os
import signal
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain

from tracetap_lab.replay.conversations import Turn
from tracetap_lab.replay.jobs import Job, JobMaker
from tracetap_lab.replay.link import SenderLink
from tracetap_lab.replay.options import MAX_IN_FLIGHT
from tracetap_lab.replay.orders import Order, Receipt
from tracetap_lab.replay.results import live_reply

LOOK_AHEAD_S = 1.5
START_DELAY_S = 0.3  # for the first connections
START_DELAY_PER_JOB_S = 0.001
MAX_PREPARED_JOBS = 2000
POLL_S = 0.1  # how soon Ctrl-C is noticed
MAX_BYTES_IN_FLIGHT = 2**30
MAX_BACKLOG_BYTES = 64 * 2**20  # of replies that wait to become records; past it they go first

type Sink = Callable[[Job, Receipt], None]


class Runner:
    def __init__(self, link: SenderLink, timeout_s: float) -> None:
        self.link, self.timeout_s = link, timeout_s
        self.is_interrupted = False
        self.unfinished = 0  # requests that were in flight at the interruption

    def at_times(self, maker: JobMaker, jobs: Iterable[Job], sink: Sink, limit: int = MAX_IN_FLIGHT) -> None:
        """Send each job `due` seconds after the start, whatever the target does."""
        remaining, first = iter(jobs), []
        for job in remaining:  # Reading and sorting must not eat into the schedule.
            first.append(job)
            if job.due > LOOK_AHEAD_S or len(first) == min(limit, MAX_PREPARED_JOBS):
                break
        start = time.monotonic() + START_DELAY_S + START_DELAY_PER_JOB_S * len(first)
        _Play(self, maker, sink, start, limit).run(chain(first, remaining))

    def in_slots(self, maker: JobMaker, jobs: Iterable[Job], sink: Sink, slots: int) -> None:
        """Keep that many requests in flight. As many again wait in the sender, to leave no gap."""
        _Play(self, maker, sink, time.monotonic(), 2 * slots, slots).run(iter(jobs))


@contextmanager
def open_runner(timeout_s: float) -> Iterator[Runner]:
    """While it is open, Ctrl-C and SIGTERM end the playing and not the program."""
    with ExitStack() as undo:
        runner = Runner(SenderLink(), timeout_s)
        undo.callback(runner.link.close)
        if sys.platform == "linux":
            with suppress(OSError):  # As a batch task, we do not push the sender aside when it wakes us.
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
        self, runner: Runner, maker: JobMaker, sink: Sink, start: float, limit: int, slots: int | None = None
    ) -> None:
        self._runner, self._maker, self._sink = runner, maker, sink
        self._start, self._limit, self._slots = start, limit, slots
        self._open: dict[int, Job] = {}  # sent or held back
        self._held: defaultdict[Turn, list[Job]] = defaultdict(list)
        self._backlog: deque[tuple[Job, Receipt]] = deque()
        self._admitted = self._open_bytes = self._backlog_bytes = 0

    def run(self, jobs: Iterator[Job]) -> None:
        try:
            upcoming = next(jobs, None)
            while (upcoming or self._open) and not self._runner.is_interrupted:
                wait_s = self._until_admission_s(upcoming) if upcoming else POLL_S
                if upcoming and not wait_s:
                    self._admit(upcoming)
                    upcoming = next(jobs, None)
                elif self._backlog:
                    self._record_one()
                self._receive(0 if self._backlog else wait_s)
            while self._receive(0):
                pass
            self._runner.unfinished += sum(job.due < time.monotonic() for job in self._open.values())
        finally:
            while self._backlog:
                self._record_one()

    def _until_admission_s(self, job: Job) -> float:
        is_full = len(self._open) >= self._limit or self._open_bytes > MAX_BYTES_IN_FLIGHT
        if is_full or self._backlog_bytes > MAX_BACKLOG_BYTES:
            return POLL_S
        return min(POLL_S, max(0.0, self._start + job.due - LOOK_AHEAD_S - time.monotonic()))

    def _admit(self, job: Job) -> None:
        job.number, job.due = self._admitted, self._start + job.due
        self._admitted += 1
        self._open[job.number] = job
        self._send_or_hold(job)

    def _send_or_hold(self, job: Job) -> None:
        if running := next((turn for turn in job.after if turn.ended_at is None), None):
            self._held[running].append(job)
            return
        earliest = max([job.due, *(turn.ended_at or 0 for turn in job.after)])
        job.turn_wait_s, job.due, job.after = earliest - job.due, earliest, ()
        job.body = self._maker.body(job)
        self._open_bytes += len(job.body)
        request = job.target.head(job.path, job.trace_id, len(job.body)) + job.body
        order = Order(job.number, job.target.address, request, self._runner.timeout_s, job.due, self._slots)
        self._runner.link.send(order)

    def _receive(self, timeout_s: float) -> bool:
        receipts = self._runner.link.receive(timeout_s)
        for receipt in receipts:
            job = self._open.pop(receipt.number)
            self._open_bytes -= len(job.body)
            self._backlog.append((job, receipt))
            self._backlog_bytes += _size(job, receipt)
            reply, tokens = live_reply(job, receipt) if job.request.session else (None, 0)
            job.conversation.end(job.turn, receipt.due + receipt.ended_s, reply, tokens)
            for later in self._held.pop(job.turn, ()):
                self._send_or_hold(later)
        return bool(receipts)

    def _record_one(self) -> None:
        job, receipt = self._backlog.popleft()
        self._backlog_bytes -= _size(job, receipt)
        self._sink(job, receipt)


def _size(job: Job, receipt: Receipt) -> int:
    return 4000 + len(job.body) + sum(map(len, receipt.chunks))
