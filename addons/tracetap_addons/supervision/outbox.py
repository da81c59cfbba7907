"""The queue of captures that wait in the proxy until the recorder takes them."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable

from tracetap_addons.budget import NUMBERS_SHARE, REPLY_TEXT_SHARE, Budget
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.channel import LongExchange, Order, ReplyLost, ReplyPiece, Stop
from tracetap_capture.recorder.ledger import Counted, ProxyLedger

# Wait this long so that captures are sent in batches. Each time it wakes, the recorder starts on cold caches.
GATHER_S = 0.05
BATCH_BYTES = 256 * 2**10  # About this much is encoded in one turn of the loop.
PIECE_OVERHEAD_BYTES = 256
# The recorder counts as behind once this share of the budget waits for it.
BEHIND_SHARE = 0.25

type Send = Callable[[list[Order]], Awaitable[None]]


class Outbox:
    """A message's bytes stay reserved in the memory budget until the recorder has received it."""

    def __init__(self, ledger: ProxyLedger, budget: Budget) -> None:
        self.exchanges = 0  # how many wait
        self._ledger, self.budget = ledger, budget
        self._waiting: deque[tuple[Order, int]] = deque()
        self._waiting_bytes = 0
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
        self.budget.release(self._waiting_bytes)
        self._waiting.clear()
        self.exchanges = self._waiting_bytes = 0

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
        self._waiting.append((order, size))
        self._waiting_bytes += size
        self._has_news.set()

    async def _send_batch(self, send: Send) -> None:
        batch: list[Order] = [Counted(self._ledger.take_unsent())] if self._ledger.has_unsent else []
        is_behind = self.budget.is_short and self._waiting_bytes > BEHIND_SHARE * self.budget.limit_bytes
        batch_bytes = 0
        while self._waiting and batch_bytes < BATCH_BYTES:
            order, size = self._waiting.popleft()
            if isinstance(exchange := order.exchange if isinstance(order, LongExchange) else order, Exchange):
                exchange.skip_text = is_behind
                self.exchanges -= 1
                self._ledger.handed_over()
            batch.append(order)
            batch_bytes += size
        self._waiting_bytes -= batch_bytes
        try:
            await send(batch)
        finally:
            self.budget.release(batch_bytes)
