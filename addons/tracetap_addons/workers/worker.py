"""A worker's process: `python -m tracetap_addons.workers.worker CHANNEL ARRIVALS SEEN LISTENER...`.

Each argument is a descriptor that it inherits from the main process.
"""

import asyncio
import gc
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import uvloop

from tracetap_addons.drain import Drain
from tracetap_addons.link import Link
from tracetap_addons.routing import Routing
from tracetap_addons.server.listener import ProxyServer
from tracetap_addons.shared_counter import SharedCounter
from tracetap_addons.supervision.process import send_batch
from tracetap_addons.tap import Tap
from tracetap_addons.traffic_metrics import OpenRequest, TrafficMetrics
from tracetap_addons.workers.messages import TICK_S, Instructions, Status
from tracetap_capture.engines.asks import Asks
from tracetap_capture.exchange import Ending
from tracetap_capture.logs import log_loop_error, log_to_stderr
from tracetap_capture.recorder.channel import Order, read_message
from tracetap_capture.settings import Settings


class _ForwardedTraffic(TrafficMetrics):
    """Keeps the requests that ended, for the main process to count."""

    def __init__(self, settings: Callable[[], Settings]) -> None:
        super().__init__(settings)
        self.ended: list[tuple[OpenRequest, Ending, float]] = []

    def count(self, request: OpenRequest, ending: Ending, took_s: float) -> None:
        self.ended.append((request, ending, took_s))


class WorkerLink(Link):
    traffic: _ForwardedTraffic

    def __init__(
        self, first: Instructions, writer: asyncio.StreamWriter, arrivals: SharedCounter, seen: SharedCounter
    ) -> None:
        super().__init__(first.settings)
        self.instructions, self.arrivals, self._seen = first, arrivals, seen
        self.traffic = _ForwardedTraffic(lambda: self.settings)
        self._writer, self._sending = writer, asyncio.Lock()

    @property
    def settings(self) -> Settings:
        return self.instructions.settings

    @property
    def asks(self) -> Asks:
        return self.instructions.asks

    def begin(self) -> int:
        self._seen.take()  # The main process can read this even after we were killed.
        return super().begin()

    async def send(self, orders: list[Order]) -> None:
        async with self._sending:
            ended, self.traffic.ended = self.traffic.ended, []
            status = Status(self.ledger.totals, self.requests_in_flight(), self.traffic.waiting(), ended)
            await send_batch(self._writer, [status, *orders])


class Worker:
    def __init__(self, link: WorkerLink) -> None:
        self._link, self._drain = link, Drain()
        addons = [Tap(link), Routing(link.settings.upstream), self._drain]
        self._server = ProxyServer(lambda: link.settings, addons)
        link.requests_in_flight = self._server.requests_in_flight

    async def run(self, reader: asyncio.StreamReader, listening: list[socket.socket]) -> None:
        await self._server.accept_from(listening)
        gc.freeze()
        delivering = asyncio.create_task(self._deliver())
        background = [asyncio.create_task(self._follow(reader)), asyncio.create_task(self._tick())]
        await self._drain.until_stopping(self._server)
        await self._drain.finish(self._server)
        self._link.outbox.close()
        await delivering
        for task in background:
            task.cancel()

    async def _deliver(self) -> None:
        with suppress(ConnectionError):
            await self._link.outbox.deliver(self._link.send)

    async def _follow(self, reader: asyncio.StreamReader) -> None:
        self._apply(self._link.instructions)
        while batch := await read_message(reader):
            self._apply(*batch)
        # The main process was killed. Free the port for its successor, and let our streams finish.
        self._server.stop_accepting()
        if not self._drain.stop_signals:
            self._drain.stop()

    def _apply(self, given: Instructions) -> None:
        self._link.instructions, self._link.budget.limit_bytes = given, given.settings.buffer_bytes
        if given.is_surplus:
            self._server.stop_accepting()
        if given.is_surplus or given.is_retiring:
            self._drain.retiring.set()
        while self._drain.stop_signals < given.stop_signals:
            self._drain.stop()

    async def _tick(self) -> None:
        with suppress(ConnectionError):
            while True:
                await self._link.send([])
                if self._link.instructions.is_surplus and not self._server.connections:
                    self._drain.stop()
                await asyncio.sleep(TICK_S)


async def _run(channel: int, arrivals: int, seen: int, *listening: int) -> None:
    asyncio.get_running_loop().set_exception_handler(log_loop_error)
    reader, writer = await asyncio.open_unix_connection(sock=socket.socket(fileno=channel))
    writer.transport.set_write_buffer_limits(0)
    if batch := await read_message(reader):
        link = WorkerLink(batch[0], writer, SharedCounter(arrivals), SharedCounter(seen))
        await Worker(link).run(reader, [socket.socket(fileno=each) for each in listening])


if __name__ == "__main__":
    log_to_stderr()
    asyncio.run(_run(*map(int, sys.argv[1:])), loop_factory=uvloop.new_event_loop)
