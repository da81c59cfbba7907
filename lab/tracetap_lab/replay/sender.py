"""The sending process: `python -m tracetap_lab.replay.sender FD`. It ends when the runner does.

Deadlines are absolute, so lateness never adds up. Connections have no limit and are made ahead of the
deadline. Nothing is ever sent twice.
"""

import asyncio
import gc
import os
import resource
import select
import selectors
import socket
import ssl
import sys
import time
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache, partial
from typing import Any

from tracetap_lab.replay.connection import Connection
from tracetap_lab.replay.cpu_priority import ask_for_prompt_wakeups
from tracetap_lab.replay.orders import Address, Frames, RawReply, SendOrder, frame
from tracetap_record.errors import describe_bug

CONNECT_AHEAD_S = 0.25  # enough for TCP and TLS across a continent
# Some servers close a connection just after a reply without saying so, and engines close idle ones after 5 s.
# A request on such a connection would fail through our fault, so a connection is reused only between these
# ages.
MIN_IDLE_S, MAX_IDLE_S = 0.02, 1.0
MAX_OPEN_FILES = 2**20
# A garbage collection stops all sending for tens of milliseconds. With this threshold, it runs only if
# reference cycles really pile up.
GC_THRESHOLD = 500_000
READS_BETWEEN_SENDS = 8


class PreciseSelector(selectors.DefaultSelector):
    """A selector with precise timeouts.

    It calls select on epoll's descriptor, since epoll rounds up to 1 ms.
    """

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout:
            select.select([self.fileno()], [], [], timeout)
            timeout = 0
        ready = super().select(timeout)
        # asyncio handles all ready sockets before any timer, so return only a few. The rest are reported
        # again.
        return ready[: max(READS_BETWEEN_SENDS, len(ready) // 4)]


class Sender(asyncio.Protocol):
    _runner: asyncio.Transport

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._frames = Frames()
        self._idle: defaultdict[Address, deque[tuple[float, Connection]]] = defaultdict(deque)
        self._connecting: set[asyncio.Task[None]] = set()
        self._queued: deque[SendOrder] = deque()  # orders that wait for a slot
        self._in_flight = 0
        self.closed = self._loop.create_future()
        self._close_idle()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._runner = transport  # type: ignore[assignment]
        self._runner.write(frame(None))  # ready

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set_result(None)

    def data_received(self, data: bytes) -> None:
        for order in self._frames.feed(data):
            if order.slots:
                self._queued.append(order)
            else:
                self._loop.call_at(order.due - CONNECT_AHEAD_S, self._begin, order, order.due)
        self._fill_slots()

    def _fill_slots(self) -> None:
        while self._queued and self._in_flight < (self._queued[0].slots or 0):
            self._begin(self._queued.popleft(), time.monotonic())

    def _begin(self, order: SendOrder, due: float) -> None:
        self._in_flight += 1
        raw = RawReply(order.number, due)
        if connection := self._take_idle(order.address):
            self._loop.call_at(due, self._send, connection, order, raw)
        else:
            self._reconnect(order, raw, is_last_try=False)

    def _take_idle(self, address: Address) -> Connection | None:
        idle, now = self._idle[address], time.monotonic()
        while idle and now - idle[0][0] >= MIN_IDLE_S:
            if (connection := idle.popleft()[1]).is_open:
                return connection
        return None

    def _close_idle(self) -> None:
        for idle in self._idle.values():
            while idle and time.monotonic() - idle[0][0] > MAX_IDLE_S / 2:
                idle.popleft()[1].close()
        self._loop.call_later(MAX_IDLE_S / 2, self._close_idle)

    def _reconnect(self, order: SendOrder, raw: RawReply, *, is_last_try: bool) -> None:
        task = self._loop.create_task(self._connect(order, raw, is_last_try))
        self._connecting.add(task)
        task.add_done_callback(self._connecting.discard)

    async def _connect(self, order: SendOrder, raw: RawReply, is_last_try: bool) -> None:
        address = order.address
        try:
            async with asyncio.timeout_at(raw.due + order.timeout_s):
                tls = _tls() if address.is_tls else None
                made = await self._loop.create_connection(Connection, address.host, address.port, ssl=tls)
        except OSError as error:
            is_ours = isinstance(error, TimeoutError) and not error.errno
            problem = None if is_ours else _name_problem(error)
            self._loop.call_at(raw.due, self._fail, raw, problem)
        else:
            self._loop.call_at(raw.due, self._send, made[1], order, raw, is_last_try)

    def _send(self, connection: Connection, order: SendOrder, raw: RawReply, is_last: bool = False) -> None:
        if connection.is_open:
            on_end = partial(self._finish, order.address)
            connection.send(order.request, raw, order.timeout_s, on_end)
        elif is_last:
            self._fail(raw, "the target closed the connection at once")
        else:  # It closed while we waited for the deadline, and not a byte has left.
            self._reconnect(order, raw, is_last_try=True)

    def _fail(self, raw: RawReply, problem: str | None) -> None:
        raw.ending, raw.problem = "engine_unreachable" if problem else "timeout", problem
        raw.ended_s = max(0.0, time.monotonic() - raw.due)
        self._report(raw)

    def _finish(self, address: Address, connection: Connection, raw: RawReply) -> None:
        if address.keeps_connections:
            self._idle[address].append((time.monotonic(), connection))
        else:
            connection.close()
        self._report(raw)

    def _report(self, raw: RawReply) -> None:
        self._in_flight -= 1
        self._fill_slots()
        self._runner.write(frame(raw))


def _name_problem(error: OSError) -> str:
    is_system_error = error.errno and not isinstance(error, ssl.SSLError | socket.gaierror)
    return os.strerror(error.errno) if error.errno and is_system_error else str(error) or type(error).__name__


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


async def _serve(channel: socket.socket) -> None:
    _, sender = await asyncio.get_running_loop().create_connection(Sender, sock=channel)
    await sender.closed


def _give_up(_: object, context: dict[str, Any]) -> None:
    """Exit after a bug, or the runner would wait for ever for the request that was affected."""
    if (error := context.get("exception")) and not isinstance(error, OSError):
        print(f"tracetap: the sender failed: {describe_bug(error)}", file=sys.stderr, flush=True)
        os._exit(1)


def main() -> None:
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard % 2**63, MAX_OPEN_FILES), hard))
    ask_for_prompt_wakeups()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)
    loop = asyncio.SelectorEventLoop(PreciseSelector())
    loop.set_exception_handler(_give_up)
    loop.run_until_complete(_serve(socket.socket(fileno=int(sys.argv[1]))))
    os._exit(0)  # Requests in flight are meant to be cut.


if __name__ == "__main__":
    main()
