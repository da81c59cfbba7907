"""The messages between the proxy and its recorder, and their bytes.

The proxy's messages are called orders, and go in batches. The recorder's are called reports. Both ends are
ours and are joined by unnamed socket pairs, so pickle is safe here. Pickle also passes a large body on
without copying it, which keeps a 30 MB prompt from stalling the proxy's loop.
"""

import asyncio
import pickle
import socket
import struct
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard

from tracetap_capture.engines.asks import NO_ASKS, Asks
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.ledger import Counted, Entry
from tracetap_capture.settings import Settings

MAX_HEAD_BYTES = 16 * 2**10  # The most bytes of an admin request that are passed on with its connection.
# Sent instead of such a request, these ask the recorder to write its metrics to the connection, as plain text
# or as OpenMetrics, and close it.
METRICS_REQUESTS = (b"metrics", b"openmetrics")
_LENGTH = struct.Struct("!Q")
# Events repeat each other, so even this fast level shrinks a queued stream to a few bytes for each event.
_COMPRESSOR, _DECOMPRESSOR = zstandard.ZstdCompressor(level=-1), zstandard.ZstdDecompressor()


@dataclass(frozen=True, repr=False)
class Start:
    settings: Settings
    config_path: Path | None
    flags: dict[str, Any]
    instance: str
    first_segment: int
    is_first: bool  # True at the sidecar's own start, when a bad setting is fatal.


@dataclass(frozen=True, repr=False)
class ReplyHead:
    path: str
    status: int | None
    headers: dict[str, str]


@dataclass(frozen=True, repr=False)
class ReplyPiece:
    """Part of a long reply that is still arriving. Only piece number 0 has the head."""

    arrival_order: int
    number: int
    packed: bytes  # from `pack_chunks`
    head: ReplyHead | None


@dataclass(frozen=True, repr=False)
class LongExchange:
    """An exchange whose reply was sent ahead in pieces. Its own chunks are those after the last piece.

    The first and the last piece come again, for a recorder that restarted and missed some.
    """

    exchange: Exchange
    piece_count: int
    first_piece: bytes
    last_piece: bytes


@dataclass(frozen=True)
class ReplyLost:
    """No exchange will follow this reply's pieces."""

    arrival_order: int


@dataclass(frozen=True)
class Stop:
    """Sent by either side: no message follows, and every count has been sent."""


@dataclass(frozen=True)
class Refused:
    """The recorder cannot start."""

    reason: str


@dataclass(frozen=True, repr=False)
class Configured:
    """The settings now in force. The first such message means that the recorder is ready."""

    settings: Settings


@dataclass(frozen=True)
class Heartbeat:
    """The recorder's heartbeat. The next one may come `busy_s` later than usual."""

    asks: Asks = NO_ASKS
    busy_s: float = 0.0


type Order = Start | Exchange | LongExchange | ReplyPiece | ReplyLost | Counted | Stop
type Report = Refused | Configured | Heartbeat | Entry | Stop


class _Writes(list[bytes]):
    write = list.append


def encode(messages: Sequence[object]) -> list[bytes]:
    """The bytes to send. A large body is included without being copied."""
    writes = _pickled(messages)
    return [_LENGTH.pack(sum(map(len, writes))), *writes]


def pack_chunks(chunks: list[bytes], times_s: list[float]) -> bytes:
    # The compressor's result is as large in memory as its input. A copy has the right size.
    return bytes(memoryview(_COMPRESSOR.compress(b"".join(_pickled((chunks, times_s))))))


def unpack_chunks(packed: bytes) -> tuple[list[bytes], list[float]]:
    chunks, times_s = pickle.loads(_DECOMPRESSOR.decompress(packed))
    return chunks, times_s


def _pickled(value: object) -> list[bytes]:
    writes = _Writes()
    pickler = pickle.Pickler(writes, pickle.HIGHEST_PROTOCOL)
    pickler.fast = True  # Orders hold no cycles, and the memo that allows them triples the cost.
    pickler.dump(value)
    return writes


async def read_message(reader: asyncio.StreamReader) -> Any:
    """One report or one batch, or None once the other process has gone."""
    try:
        (size,) = _LENGTH.unpack(await reader.readexactly(_LENGTH.size))
        return pickle.loads(await reader.readexactly(size))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None


class RecorderEnd:
    """The recorder's end: orders come over one socket, and reports leave over another."""

    def __init__(self, orders: socket.socket, reports: socket.socket) -> None:
        self._orders, self._reports = orders, reports
        self._sending = threading.Lock()
        self._received: deque[Order] = deque()
        self._expect(_LENGTH.size, has_length=False)

    def receive(self, timeout_s: float | None = None) -> Order | None:
        """The next order, or None if none is whole yet. Raises EOFError once the proxy has gone.

        A busy proxy may take seconds over a large order, and the recorder must keep sending heartbeats
        meanwhile.
        """
        if self._received:
            return self._received.popleft()
        self._orders.settimeout(timeout_s)
        if not self._has_length:
            if not self._fill():
                return None
            self._expect(_LENGTH.unpack(self._buffer)[0], has_length=True)
        if not self._fill():
            return None
        self._received.extend(pickle.loads(self._buffer))
        self._expect(_LENGTH.size, has_length=False)
        return self._received.popleft()

    def send(self, report: Report) -> None:
        data = pickle.dumps(report)
        with self._sending, suppress(ConnectionError):  # `receive` notices that the proxy has gone.
            self._reports.sendall(_LENGTH.pack(len(data)) + data)

    def connections(self) -> Iterator[tuple[socket.socket, bytes]]:
        """Yield the connections that the admin port hands over, each with the bytes already read from it."""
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
