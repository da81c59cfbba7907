"""The queue of captures that wait in the proxy until the recorder takes them."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import zstandard

from tracetap_addons.budget import NUMBERS_SHARE, REPLY_TEXT_SHARE, SHORT_SHARE, Budget
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.channel import LongExchange, Order, ReplyLost, ReplyPiece, Stop
from tracetap_capture.recorder.ledger import Counted, ProxyLedger

# Wait this long so that captures are sent in batches. Each time it wakes, the recorder starts on cold caches.
GATHER_S = 0.05
BATCH_BYTES = 256 * 2**10  # About this much is encoded in one turn of the loop.
PIECE_OVERHEAD_BYTES = 256
# The recorder counts as behind once this share of the budget waits for it.
BEHIND_SHARE = 0.25
# Many agents that start together send new text faster than it can be scrubbed, but only for a while. Once
# this share of the budget waits, large requests are compressed, so that the queue holds more of them.
COMPRESS_SHARE, COMPRESS_FROM_BYTES = 0.125, 16 * 2**10
MAX_RATIO = 16  # With more, the socket's buffer could hide minutes of the recorder's work.
MAX_BACKLOG_SHARE = 2.0  # Of uncompressed bytes. This bounds how late a record can be.

type Send = Callable[[list[Order]], Awaitable[None]]


@dataclass(slots=True, eq=False)
class _Queued:
    order: Order
    size: int  # before any compression
    saved_bytes: int = 0
    is_waiting: bool = True


def _exchange_in(order: Order) -> Exchange | None:
    if isinstance(order, LongExchange):
        return order.exchange
    return order if isinstance(order, Exchange) else None


def _compressed(body: bytes) -> bytes:
    # The compressor's result is as large in memory as its input. A copy has the right size.
    return bytes(memoryview(zstandard.compress(body, 1)))


class Outbox:
    """A message's bytes stay reserved in the memory budget until the recorder has received it."""

    def __init__(self, ledger: ProxyLedger, budget: Budget) -> None:
        self.exchanges = 0  # how many wait
        self._ledger, self.budget = ledger, budget
        self._waiting: deque[_Queued] = deque()
        self._waiting_bytes = self._saved_bytes = 0
        self._compressible: deque[tuple[_Queued, Exchange]] = deque()
        self._compressing: asyncio.Task[None] | None = None
        self._has_news = asyncio.Event()
        self._closing = False

    def put_exchange(self, order: Exchange | LongExchange, size: int, reserved_bytes: int) -> bool:
        """Reserve `size` more bytes and take over `reserved_bytes`, or return False and do neither."""
        if not self.budget.reserve(size, NUMBERS_SHARE):
            return False
        self.exchanges += 1
        self._put(order, size + reserved_bytes)
        return True

    def put_piece(self, piece: ReplyPiece) -> bool:
        size = len(piece.packed) + PIECE_OVERHEAD_BYTES
        if has_room := self.budget.reserve(size, REPLY_TEXT_SHARE):
            self._put(piece, size)
        return has_room

    def put_notice(self, notice: ReplyLost) -> None:
        self._put(notice, 0)

    def wake(self) -> None:
        """Wake the sending loop, because the ledger has new counts."""
        self._has_news.set()

    def close(self) -> None:
        self._closing = True
        self._has_news.set()

    def abandon(self) -> None:
        """Count the waiting exchanges as lost, because no recorder will start soon."""
        if self.exchanges:
            self._ledger.count("lost", "recorder_down", self.exchanges)
        while self._waiting:
            self.budget.release(self._take()[1])

    async def deliver(self, send: Send) -> None:
        """Send captures and counts as they come, then Stop. Raises ConnectionError if the recorder dies."""
        while True:
            self._has_news.clear()
            while self._waiting or self._ledger.has_unsent:
                await self._send_batch(send)
                await asyncio.sleep(0)  # Streams get a turn between batches.
            if self._closing:
                await send([Stop()])
                return
            await self._has_news.wait()
            await asyncio.sleep(GATHER_S)

    def _put(self, order: Order, size: int) -> None:
        self._waiting.append(queued := _Queued(order, size))
        self._waiting_bytes += size
        self._has_news.set()
        exchange = _exchange_in(order)
        if exchange and len(exchange.request_body) >= COMPRESS_FROM_BYTES and not exchange.is_body_packed:
            self._compressible.append((queued, exchange))
            if self._should_compress() and (not self._compressing or self._compressing.done()):
                self._compressing = asyncio.create_task(self._compress())

    def _take(self) -> tuple[Order, int]:
        """Remove the oldest order. Return it with the bytes that are still reserved for it."""
        queued = self._waiting.popleft()
        queued.is_waiting = False
        if self._compressible and self._compressible[0][0] is queued:
            self._compressible.popleft()
        self.exchanges -= _exchange_in(queued.order) is not None
        self._waiting_bytes -= queued.size
        self._saved_bytes -= queued.saved_bytes
        return queued.order, queued.size - queued.saved_bytes

    def _should_compress(self) -> bool:
        return bool(self._compressible) and self._waiting_bytes > COMPRESS_SHARE * self.budget.limit_bytes

    async def _compress(self) -> None:
        """The newest go first, since they will wait longest. zstd runs in a thread, so no stream waits."""
        while self._should_compress():
            queued, exchange = self._compressible.pop()
            packed = await asyncio.to_thread(_compressed, exchange.request_body)
            saved = len(exchange.request_body) - len(packed)
            if queued.is_waiting and 0 < saved < MAX_RATIO * len(packed):
                exchange.request_body, exchange.is_body_packed, queued.saved_bytes = packed, True, saved
                self._saved_bytes += saved
                self.budget.release(saved)

    def _is_behind(self) -> bool:
        limit = self.budget.limit_bytes
        if self._waiting_bytes > (SHORT_SHARE if self._closing else MAX_BACKLOG_SHARE) * limit:
            return True
        return self.budget.is_short and self._waiting_bytes - self._saved_bytes > BEHIND_SHARE * limit

    async def _send_batch(self, send: Send) -> None:
        batch: list[Order] = [Counted(self._ledger.take_unsent())] if self._ledger.has_unsent else []
        is_behind, batch_bytes = self._is_behind(), 0
        while self._waiting and batch_bytes < BATCH_BYTES:
            order, size = self._take()
            if exchange := _exchange_in(order):
                exchange.skip_text = is_behind
                self._ledger.handed_over()
            batch.append(order)
            batch_bytes += size
        try:
            await send(batch)
        finally:
            self.budget.release(batch_bytes)
