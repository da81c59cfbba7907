"""Keeping as many workers running as the settings ask for."""

import asyncio
import time

from prometheus_client import Gauge

from tracetap_addons.drain import Drain
from tracetap_addons.link import RecorderLink
from tracetap_addons.shared_counter import SharedCounter
from tracetap_addons.workers.messages import TICK_S, Instructions
from tracetap_addons.workers.process import WorkerProcess
from tracetap_capture.logs import log_repeated_error

START_EVERY_S = 1.0  # A worker that dies at once is not started again any sooner.
EXIT_S = 10.0  # After the grace period, a worker has this long to send its last captures.


class WorkerPool:
    def __init__(self, link: RecorderLink, drain: Drain, listening: list[int]) -> None:
        self._link, self._drain, self._listening = link, drain, listening
        self._workers: list[WorkerProcess] = []
        self._next_start_s = 0.0
        serving = Gauge("tracetap_workers", "Proxy processes that serve requests.", registry=link.registry)
        serving.set_function(lambda: 1 + sum(worker.is_serving for worker in self._workers))
        self._task = asyncio.create_task(self._supervise())

    def requests_in_flight(self) -> int:
        return sum(worker.in_flight for worker in self._workers)

    async def close(self) -> None:
        """Return once each worker has exited, and all its captures are in the outbox."""
        if not self._drain.stop_signals:
            self._drain.stop()
        if self._workers:
            deadline_s = self._drain.stopped_at_s + self._link.settings.grace_seconds + EXIT_S
            endings = [worker.ended for worker in self._workers]
            await asyncio.wait(endings, timeout=max(0, deadline_s - time.monotonic()))
            for worker in self._workers:
                worker.kill()
            await asyncio.wait(endings)
        self._task.cancel()

    async def _supervise(self) -> None:
        link, drain = self._link, self._drain
        while True:
            self._workers = [worker for worker in self._workers if not worker.ended.done()]
            if not drain.stop_signals:
                self._resize(link.settings.workers - 1)
            for worker in self._workers:
                state = drain.retiring.is_set(), drain.stop_signals, worker.is_surplus
                worker.tell(Instructions(link.settings, link.asks, *state))
            await asyncio.sleep(TICK_S)

    def _resize(self, wanted: int) -> None:
        link, active = self._link, [worker for worker in self._workers if not worker.is_surplus]
        for worker in active[wanted:]:
            worker.is_surplus = True
        if len(active) >= wanted or time.monotonic() < self._next_start_s:
            return
        self._next_start_s = time.monotonic() + START_EVERY_S
        try:
            link.arrivals = link.arrivals or SharedCounter.starting_at(link.ledger.seen)
            for _ in range(wanted - len(active)):
                self._workers.append(WorkerProcess(link, link.arrivals, self._listening))
        except OSError as error:
            log_repeated_error(f"Cannot start a worker: {error.strerror}. The other processes serve alone.")
