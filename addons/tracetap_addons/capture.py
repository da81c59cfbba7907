"""Copying one exchange as it passes, within the capture limit and the memory budget.

The request is kept until the exchange ends. A long reply is not: it goes to the recorder piece by piece.
"""

import io
import time
from collections.abc import Callable

from tracetap_addons.budget import REQUEST_TEXT_SHARE
from tracetap_addons.link import Link
from tracetap_capture.exchange import Ending, Exchange
from tracetap_capture.recorder.channel import LongExchange, ReplyHead, ReplyLost, ReplyPiece, pack_chunks

# Up to this much of a reply waits outside the budget, as it would in a socket's buffer.
PIECE_BYTES = 32 * 2**10
# What Python spends on a chunk besides its content: a bytes object, a float, and a list slot for each.
CHUNK_OVERHEAD_BYTES = 80
# What it spends on an exchange besides its headers and bodies. This bounds a queue of tiny exchanges.
EXCHANGE_OVERHEAD_BYTES = 2048


def queued_bytes(order: Exchange | LongExchange) -> int:
    """The memory that a finished capture takes, without its request's body."""
    if isinstance(order, LongExchange):
        return queued_bytes(order.exchange) + len(order.first_piece) + len(order.last_piece)
    texts = (order.path, order.query, *order.request_headers.values())
    return EXCHANGE_OVERHEAD_BYTES + sum(map(len, texts)) + _chunk_bytes(order.chunks)


def _chunk_bytes(chunks: list[bytes]) -> int:
    return sum(map(len, chunks)) + CHUNK_OVERHEAD_BYTES * len(chunks)


class Capture:
    """A capture ends exactly once: it is submitted, or counted as lost. Later calls do nothing."""

    def __init__(self, exchange: Exchange, link: Link) -> None:
        self.exchange = exchange
        self.is_open = True
        self._link, self._budget = link, link.budget
        self._limit_bytes = link.settings.max_body_bytes
        self._started_s = time.monotonic()
        self._upload: io.BytesIO | None = None  # Unlike joining a list, reading it out makes no copy.
        self._seen_bytes = 0  # of the request
        self._request_bytes = 0  # reserved for our copy of the request
        self._gathered_bytes = 0  # reserved for the part of the request that mitmproxy holds
        self._stop_gathering: Callable[[], None] | None = None
        self._unsent_bytes = self._piece_count = 0
        self._first_piece = self._last_piece = b""
        self._lost_a_piece = False

    def elapsed_s(self) -> float:
        return time.monotonic() - self._started_s

    def expect_request(self, size: int) -> bool:
        """Return whether a request of this size is within the capture limit."""
        if size > self._limit_bytes:
            self._seen_bytes = size
            self._drop_request(too_large=True)
        return size <= self._limit_bytes

    def hold_gathered(self, size: int, stop_gathering: Callable[[], None]) -> None:
        """Account for `size` bytes that mitmproxy has buffered.

        Call `stop_gathering` if it may hold no more.
        """
        self._stop_gathering = stop_gathering
        if not self.is_open:
            stop_gathering()
        elif self._budget.reserve(size - self._gathered_bytes, REQUEST_TEXT_SHARE):
            self._gathered_bytes = size
            self._budget.upload_grew(self._drop_request, size)
        else:
            self._drop_request()

    def set_request(self, body: bytes) -> None:
        """Keep a request that mitmproxy gathered whole."""
        self._release_gathered()
        if self._reserve_request(len(body)):
            self.exchange.request_body = body

    def add_request(self, data: bytes) -> None:
        """Copy the next piece of a request that is forwarded as it arrives."""
        self._release_gathered()
        if self._reserve_request(len(data)):
            self._upload = self._upload or io.BytesIO()
            self._upload.write(data)
            self._budget.upload_grew(self._drop_request, self._request_bytes)

    def end_request(self) -> None:
        self._release_gathered()
        self._budget.upload_ended(self._drop_request)
        if self._upload:
            self.exchange.request_body, self._upload = self._upload.getvalue(), None

    def add_reply(self, data: bytes) -> None:
        self.add_replies([data], [time.monotonic()])

    def add_replies(self, chunks: list[bytes], monotonic_times_s: list[float]) -> None:
        if not self.is_open:
            return
        exchange, started_s = self.exchange, self._started_s
        exchange.chunks += chunks
        exchange.chunk_times_s += [at_s - started_s for at_s in monotonic_times_s]
        self._unsent_bytes += _chunk_bytes(chunks)
        if self._unsent_bytes > PIECE_BYTES:
            self._send_piece()

    def submit(self, ending: Ending) -> None:
        if not self.is_open:
            return
        self.exchange.ending, self.exchange.ended_s = ending, self.elapsed_s()
        self.end_request()
        if self._unsent_bytes > EXCHANGE_OVERHEAD_BYTES and self._budget.is_short:
            self._send_piece()  # Compressed, it needs a fraction of the room.
        if not self._queue() and not (self._request_bytes and self._queue_without_request()):
            self.lose("buffer_full")

    def lose(self, reason: str) -> None:
        if self.is_open:
            self.is_open = False
            self._drop_request()
            self._release_gathered()
            if self._piece_count:
                self._link.outbox.put_notice(ReplyLost(self.exchange.arrival_order))
            self._link.lose(reason)

    def _reserve_request(self, size: int) -> bool:
        if not self.is_open or not self.expect_request(self._seen_bytes + size):
            return False
        self._seen_bytes += size
        if self.exchange.request_dropped:
            return False
        if not self._budget.reserve(size, REQUEST_TEXT_SHARE):
            self._drop_request()
            return False
        self._request_bytes += size
        return True

    def _release_gathered(self) -> None:
        if self._stop_gathering:
            self._budget.upload_ended(self._drop_request)
            self._budget.release(self._gathered_bytes)
            self._gathered_bytes, self._stop_gathering = 0, None

    def _drop_request(self, *, too_large: bool = False) -> None:
        """Drop our copy of the request. What mitmproxy has buffered stays reserved until it is forwarded."""
        exchange = self.exchange
        exchange.request_dropped = "too_large" if too_large else exchange.request_dropped or "text_dropped"
        exchange.request_body, self._upload = b"", None
        self._budget.upload_ended(self._drop_request)
        self._budget.release(self._request_bytes)
        self._request_bytes = 0
        if self._stop_gathering:
            self._stop_gathering()

    def _send_piece(self) -> None:
        exchange = self.exchange
        chunks, times_s = exchange.chunks, exchange.chunk_times_s
        exchange.chunks, exchange.chunk_times_s, self._unsent_bytes = [], [], 0
        self._last_piece = packed = pack_chunks(chunks, times_s)
        head = None
        if not self._piece_count:
            self._first_piece = packed
            head = ReplyHead(exchange.path, exchange.status, exchange.reply_headers)
        if not self._lost_a_piece:
            piece = ReplyPiece(exchange.arrival_order, self._piece_count, packed, head)
            self._lost_a_piece = not self._link.outbox.put_piece(piece)
        self._piece_count += 1

    def _queue(self) -> bool:
        exchange = self.exchange
        order: Exchange | LongExchange = exchange
        if self._piece_count:
            order = LongExchange(exchange, self._piece_count, self._first_piece, self._last_piece)
        self.is_open = not self._link.outbox.put_exchange(order, queued_bytes(order), self._request_bytes)
        return not self.is_open

    def _queue_without_request(self) -> bool:
        self._drop_request()
        return self._queue()
