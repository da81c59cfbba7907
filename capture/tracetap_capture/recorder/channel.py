"""The messages between the proxy and its recorder, and their bytes.

Both ends are ours and are joined by socket pairs that have no name, so pickle is safe here. It also
passes a large body on without copying it, which keeps a 30 MB prompt from stalling the proxy's loop.
"""

import asyncio
import pickle
import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.ledger import Counted, Entry
from tracetap_capture.settings import Settings

SLICE_BYTES = 2**20  # What the proxy encodes in one turn of its loop.
MAX_HEAD_BYTES = 16 * 2**10  # Of a request to the admin port, which travels with its connection.
METRICS_REQUEST = b"metrics"  # In place of such a head: write the recorder's metrics here, and close.
_LENGTH = struct.Struct("!Q")


@dataclass(frozen=True, repr=False)
class Start:
    settings: Settings
    config_path: Path | None
    flags: dict[str, Any]
    instance: str
    first_segment: int
    is_first: bool  # The sidecar's own start, which a bad setting must stop.


@dataclass(frozen=True, repr=False)
class Chunks:
    """A slice of a long reply, sent ahead of its exchange."""

    chunks: list[bytes]
    times_s: list[float]


@dataclass(frozen=True)
class Stop:
    """From either side: nothing follows, and every count has been sent."""


@dataclass(frozen=True)
class Refused:
    """The recorder cannot start."""

    reason: str


@dataclass(frozen=True, repr=False)
class Configured:
    """The settings in force. The first of these means that the recorder is ready."""

    settings: Settings


@dataclass(frozen=True)
class Beat:
    """The recorder's loop is turning, and may need `busy_s` more than usual before it says so again."""

    ask_usage: bool
    busy_s: float = 0.0


type Order = Start | Exchange | Chunks | Counted | Stop
type Report = Refused | Configured | Beat | Entry | Stop


class _Pieces(list[bytes]):
    write = list.append


def encode(order: Order) -> list[bytes]:
    """The bytes to send. A large body is among them as the very same object."""
    pieces = _Pieces()
    pickler = pickle.Pickler(pieces, pickle.HIGHEST_PROTOCOL)
    pickler.fast = isinstance(order, Exchange | Chunks)  # They hold no cycles, and the memo triples the cost.
    pickler.dump(order)
    return [_LENGTH.pack(sum(map(len, pieces))), *pieces]


def slices(exchange: Exchange, size: int) -> Iterator[Chunks | Exchange]:
    """Cut an exchange of about `size` bytes into orders that are each quick to encode."""
    count = len(exchange.chunks)
    step = max(1, count * SLICE_BYTES // max(size, 1))
    if count <= step:
        yield exchange
        return
    for at in range(0, count, step):
        yield Chunks(exchange.chunks[at : at + step], exchange.chunk_times_s[at : at + step])
    yield replace(exchange, chunks=[], chunk_times_s=[])


async def read_report(reader: asyncio.StreamReader) -> Report | None:
    """None once the recorder has gone."""
    try:
        (size,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
        report: Report = pickle.loads(await reader.readexactly(size))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
    return report


class RecorderEnd:
    """The recorder's end: orders come over one socket, and reports leave over another."""

    def __init__(self, orders: socket.socket, reports: socket.socket) -> None:
        self._orders, self._reports = orders, reports
        self._sending = threading.Lock()
        self._ahead = Chunks([], [])
        self._expect(_LENGTH.size, has_length=False)

    def receive(self, timeout_s: float | None = None) -> Order | None:
        """The next order, or None if none is whole yet. Raises EOFError once the proxy has gone.

        A busy proxy may take seconds over a large order, and the recorder must not fall silent meanwhile.
        """
        self._orders.settimeout(timeout_s)
        if not self._has_length:
            if not self._fill():
                return None
            self._expect(_LENGTH.unpack(self._buffer)[0], has_length=True)
        if not self._fill():
            return None
        order: Order = pickle.loads(self._buffer)
        self._expect(_LENGTH.size, has_length=False)
        if isinstance(order, Chunks):
            self._ahead.chunks.extend(order.chunks)
            self._ahead.times_s.extend(order.times_s)
            return None
        if isinstance(order, Exchange) and self._ahead.chunks:
            order.chunks, order.chunk_times_s = self._ahead.chunks, self._ahead.times_s
            self._ahead = Chunks([], [])
        return order

    def send(self, report: Report) -> None:
        data = pickle.dumps(report)
        with self._sending, suppress(ConnectionError):  # `receive` notices that the proxy has gone.
            self._reports.sendall(_LENGTH.pack(len(data)) + data)

    def connections(self) -> Iterator[tuple[socket.socket, bytes]]:
        """Connections that the admin port hands over, each with what it has read. Ends with the proxy."""
        with suppress(ConnectionError):
            while True:
                head, descriptors, _, _ = socket.recv_fds(self._reports, MAX_HEAD_BYTES, 1)
                if not head:
                    return
                for descriptor in descriptors:
                    connection = socket.socket(fileno=descriptor)
                    connection.setblocking(True)
                    yield connection, head

    def _expect(self, size: int, *, has_length: bool) -> None:
        self._buffer, self._has_length = bytearray(size), has_length
        self._unfilled = memoryview(self._buffer)

    def _fill(self) -> bool:
        """Read once, and say whether the buffer is full."""
        with suppress(TimeoutError):
            if not (count := self._orders.recv_into(self._unfilled)):
                raise EOFError
            self._unfilled = self._unfilled[count:]
        return not self._unfilled
