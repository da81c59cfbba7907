"""One exchange being copied down as it passes, within the capture limit and the byte budget."""

import io
import time

from tracetap_addons.link import RecorderLink
from tracetap_capture.exchange import Ending, Exchange

# The budget is taken in steps, so that most events cost no call to it.
RESERVE_STEP_BYTES = 16 * 2**10
# What Python spends on a chunk besides its content: a bytes object, a float, and a list slot for each.
CHUNK_OVERHEAD_BYTES = 80


class Capture:
    """It ends exactly once, submitted or counted as lost. After that every call does nothing."""

    def __init__(self, exchange: Exchange, link: RecorderLink, limit_bytes: int) -> None:
        self.exchange = exchange
        self.is_open = True
        self._link = link
        self._limit_bytes = limit_bytes
        self._started_s = time.monotonic()
        self._request = io.BytesIO()  # It yields its bytes without a copy; joining 30 MB stalls every stream.
        self._reply_bytes = 0
        self._reserved_bytes = 0
        self._spare_bytes = 0

    def elapsed_s(self) -> float:
        return time.monotonic() - self._started_s

    def add_head(self, headers: dict[str, str]) -> None:
        texts = (self.exchange.path, self.exchange.query, *headers, *headers.values())
        if self._pay(sum(map(len, texts))):
            self.exchange.request_headers = headers

    def make_room(self, size: int) -> bool:
        """Take from the budget now for a body that mitmproxy is to gather before `add_request` sees it."""
        if self.is_open and self._pay(size):
            self._spare_bytes += size
        return self.is_open

    def add_request(self, data: bytes) -> None:
        if not self.is_open or self.exchange.request_dropped:
            return
        if self._request.tell() + len(data) > self._limit_bytes:
            self.drop_request()
        elif self._pay(len(data)):
            self._request.write(data)

    def drop_request(self) -> None:
        self.exchange.request_dropped = "too_large"
        self._refund(self._request.tell())
        self._request = io.BytesIO()

    def add_reply(self, data: bytes) -> None:
        exchange, size = self.exchange, len(data)
        if not self.is_open or exchange.reply_too_large:
            return
        if self._reply_bytes + size > self._limit_bytes:
            exchange.reply_too_large = True
            self._refund(self._reply_bytes + CHUNK_OVERHEAD_BYTES * len(exchange.chunks))
            exchange.chunks, exchange.chunk_times_s = [], []
        elif self._pay(size + CHUNK_OVERHEAD_BYTES):
            self._reply_bytes += size
            exchange.chunks.append(data)
            exchange.chunk_times_s.append(time.monotonic() - self._started_s)

    def submit(self, ending: Ending) -> None:
        if self.is_open:
            self.exchange.request_body = self._request.getvalue()
            self.exchange.ending, self.exchange.ended_s = ending, self.elapsed_s()
            self._refund(0)
            self._link.submit(self.exchange, self._reserved_bytes)
            self.is_open = False

    def lose(self, reason: str) -> None:
        if self.is_open:
            self.is_open = False
            self._request = io.BytesIO()
            self.exchange.chunks, self.exchange.chunk_times_s = [], []
            self._link.release(self._reserved_bytes)
            self._link.lose(reason)

    def _pay(self, size: int) -> bool:
        if size > self._spare_bytes:
            step = size + RESERVE_STEP_BYTES
            if not self._link.reserve(step):
                self.lose("buffer_full")
                return False
            self._reserved_bytes += step
            self._spare_bytes += step
        self._spare_bytes -= size
        return True

    def _refund(self, size: int) -> None:
        """Return `size` bytes to the budget, and whatever was taken ahead."""
        self._link.release(size + self._spare_bytes)
        self._reserved_bytes -= size + self._spare_bytes
        self._spare_bytes = 0
