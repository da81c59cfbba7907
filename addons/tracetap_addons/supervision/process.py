"""One run of the recorder process, as the proxy sees it."""

import asyncio
import signal
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from tracetap_capture.recorder.channel import METRICS_REQUESTS, Order, Report, encode, read_message

MODULE = "tracetap_exporters.recorder_main"
# A terminal and systemd signal every process of the sidecar, but the recorder must outlast the last stream.
PARENTS_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)
JOIN_BELOW_BYTES = 384 * 2**10  # A smaller batch is sent in one write.
SOCKET_BUFFER_BYTES = 2**20  # What one turn of a busy loop can send, where the system allows that much.
METRICS_TIMEOUT_S = 0.8
REAP_POLL_S, REAP_POLLS = 0.01, 100


def spawn(module: str, *descriptors: int) -> subprocess.Popen[bytes]:
    """Run a module that gets these descriptors, and their numbers as its arguments."""
    # The child inherits the mask, so it ignores these signals from the very start.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, PARENTS_SIGNALS)
    try:
        command = [sys.executable, "-P", "-m", module, *map(str, descriptors)]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=descriptors)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


async def send_batch(writer: asyncio.StreamWriter, messages: Sequence[object]) -> None:
    """Raises ConnectionError once the other process has gone."""
    pieces = encode(messages)
    for piece in [b"".join(pieces)] if sum(map(len, pieces)) < JOIN_BELOW_BYTES else pieces:
        if writer.is_closing():  # uvloop would raise RuntimeError.
            raise ConnectionResetError
        writer.write(memoryview(piece))
        await writer.drain()


class RecorderProcess:
    def __init__(self) -> None:
        self._orders, their_orders = socket.socketpair()
        self._reports, their_reports = socket.socketpair()
        self._orders.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SOCKET_BUFFER_BYTES)
        self._last_metrics = {False: b"", True: b""}  # in each format
        with their_orders, their_reports:
            self._child = spawn(MODULE, their_orders.fileno(), their_reports.fileno())
        self.pid = self._child.pid

    async def connect(self) -> None:
        _, self._order_writer = await asyncio.open_unix_connection(sock=self._orders)
        self._report_reader, self._report_writer = await asyncio.open_unix_connection(sock=self._reports)
        self._order_writer.transport.set_write_buffer_limits(0)  # `send` returns once the kernel has it all.

    async def send(self, orders: list[Order]) -> None:
        """Raises ConnectionError once the recorder has gone."""
        await send_batch(self._order_writer, orders)

    async def report(self) -> Report | None:
        report: Report | None = await read_message(self._report_reader)
        return report

    def hand_over(self, connection: socket.socket, head: bytes) -> bool:
        """Give the recorder its own descriptor of a connection, and say whether that worked."""
        try:
            socket.send_fds(self._reports, [head], [connection.fileno()])
        except OSError:
            return False
        return True

    async def metrics(self, is_open_metrics: bool) -> bytes:
        """The recorder's metrics as text: fresh ones, or the last if it is slow to answer."""
        loop, pieces = asyncio.get_running_loop(), []
        ours, theirs = socket.socketpair()
        with ours, suppress(TimeoutError, ConnectionError):
            with theirs:
                self.hand_over(theirs, METRICS_REQUESTS[is_open_metrics])
            ours.setblocking(False)
            async with asyncio.timeout(METRICS_TIMEOUT_S):
                while piece := await loop.sock_recv(ours, JOIN_BELOW_BYTES):
                    pieces.append(piece)
            if pieces and pieces[-1].endswith(b"\0"):  # Otherwise it died while answering.
                self._last_metrics[is_open_metrics] = b"".join(pieces)[:-1]
        return self._last_metrics[is_open_metrics]

    def kill(self) -> None:
        self._child.kill()

    async def reap(self) -> int | None:
        """End the process, wait for its locks and ports to come free, and return its exit status."""
        self._order_writer.transport.abort()
        self._report_writer.transport.abort()
        self.kill()
        for _ in range(REAP_POLLS):
            if self._child.poll() is not None:
                break
            await asyncio.sleep(REAP_POLL_S)
        return self._child.returncode
