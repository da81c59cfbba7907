"""The one byte budget, and the finished captures that wait for the recorder within it."""

import asyncio
from collections import deque

from tracetap_addons.supervision.process import RecorderProcess
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.channel import Chunks, Stop, slices
from tracetap_capture.recorder.ledger import Counted, ProxyLedger

# Sending waits this long for company. The reply's last bytes leave first, and both processes wake less often.
GATHER_S = 0.01
# An exchange's headers and Python objects, beside what its sender reserved. It bounds a queue of tiny ones.
OVERHEAD_BYTES = 2048


class Outbox:
    def __init__(self, ledger: ProxyLedger, limit_bytes: int) -> None:
        self.limit_bytes, self.reserved_bytes = limit_bytes, 0
        self._ledger = ledger
        self._waiting: deque[tuple[Exchange, int]] = deque()
        self._news = asyncio.Event()
        self._closing = False

    def __len__(self) -> int:
        return len(self._waiting)

    def reserve(self, size: int) -> bool:
        if self.reserved_bytes + size > self.limit_bytes:
            return False
        self.reserved_bytes += size
        return True

    def release(self, size: int) -> None:
        self.reserved_bytes -= size

    def put(self, exchange: Exchange, reserved_bytes: int) -> bool:
        """Take over the reservation. Returns False if there is no room to wait in."""
        if self._waiting and self.reserved_bytes + OVERHEAD_BYTES > self.limit_bytes:
            self.release(reserved_bytes)
            return False
        self.reserved_bytes += OVERHEAD_BYTES
        self._waiting.append((exchange, reserved_bytes + OVERHEAD_BYTES))
        self._news.set()
        return True

    def wake(self) -> None:
        """The ledger has new counts."""
        self._news.set()

    def close(self) -> None:
        self._closing = True
        self._news.set()

    def abandon(self) -> None:
        """No recorder is coming soon: count what waits as lost."""
        while self._waiting:
            self.release(self._waiting.popleft()[1])
            self._ledger.count("lost", "recorder_down")

    async def deliver(self, recorder: RecorderProcess) -> None:
        """Send captures and counts as they come, and Stop after the last. ConnectionError if it dies."""
        while True:
            self._news.clear()
            while self._waiting or self._ledger.has_unsent:
                if self._ledger.has_unsent:
                    await recorder.send(Counted(self._ledger.take_unsent()))
                if self._waiting:
                    await self._send_next(recorder)
            if self._closing:
                await recorder.send(Stop())
                return
            await self._news.wait()
            await asyncio.sleep(GATHER_S)

    async def _send_next(self, recorder: RecorderProcess) -> None:
        exchange, size = self._waiting.popleft()
        self._ledger.handed_over()
        try:
            for order in slices(exchange, size):
                await recorder.send(order)
                if isinstance(order, Chunks):
                    await asyncio.sleep(0)
        finally:
            self.release(size)
