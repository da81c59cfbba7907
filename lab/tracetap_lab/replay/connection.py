"""One HTTP/1.1 connection of the sender. It undoes the framing, stamps the time, and parses nothing else."""

import asyncio
import time
from collections.abc import Callable

import httptools

from tracetap_capture.exchange import Ending
from tracetap_lab.replay.orders import RawReply

MAX_REPLY_BYTES = 64 * 2**20  # Past this a reply is still timed, but not kept.
_READ_BUFFER = memoryview(bytearray(2**16))  # Each read is used up before the next, so one serves all.


class Connection(asyncio.BufferedProtocol):
    _transport: asyncio.Transport
    _timeout: asyncio.TimerHandle
    _on_end: Callable[["Connection", RawReply], None]

    def __init__(self) -> None:
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._raw: RawReply | None = None
        self._read_s = 0.0
        self._size = 0

    @property
    def is_open(self) -> bool:
        return not self._transport.is_closing()

    def close(self) -> None:
        if not self.is_open:
            return
        if self._transport.get_write_buffer_size():
            self._transport.abort()
        else:
            self._transport.close()  # Unlike abort, this leaves no reference cycle.

    def send(
        self,
        request: bytes,
        raw: RawReply,
        timeout_s: float,
        on_end: Callable[["Connection", RawReply], None],
    ) -> None:
        raw.sent_s = max(0.0, time.monotonic() - raw.due)
        self._transport.write(request)
        self._raw, self._on_end, self._size = raw, on_end, 0
        self._timeout = asyncio.get_running_loop().call_at(raw.due + timeout_s, self._cut, "timeout")

    def _cut(self, ending: Ending) -> None:
        self.close()
        self._end(ending)

    def _end(self, ending: Ending) -> None:
        raw, self._raw = self._raw, None
        if raw:
            self._timeout.cancel()
            raw.ending, raw.ended_s = ending, time.monotonic() - raw.due
            self._on_end(self, raw)

    # What asyncio calls.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport  # type: ignore[assignment]

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        if not (self._raw and self._parser):
            return self.close()  # Unexpected bytes would be mistaken for the next reply.
        self._read_s = time.monotonic() - self._raw.due
        try:
            self._parser.feed_data(_READ_BUFFER[:nbytes])
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._cut("engine_broke")
        return None

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser = None  # Break the reference cycle, since the sender seldom collects garbage.
        if raw := self._raw:
            is_framed = "content-length" in raw.headers or "transfer-encoding" in raw.headers
            ending: Ending = "engine_broke" if exc or is_framed else "complete"
            self._end(ending if raw.status else "engine_unreachable")

    # What the parser calls.

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._raw:
            self._raw.headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self._raw and self._parser and (status := self._parser.get_status_code()) >= 200:
            self._raw.status = status

    def on_body(self, body: bytes) -> None:
        if raw := self._raw:
            self._size += len(body)
            if self._size <= MAX_REPLY_BYTES:
                raw.chunks.append(body)
                raw.chunk_times_s.append(self._read_s)
            elif not raw.is_too_large:
                raw.is_too_large, raw.chunks, raw.chunk_times_s = True, [], []

    def on_message_complete(self) -> None:
        if self._raw and self._raw.status and self._parser:  # not a 100 Continue
            if not self._parser.should_keep_alive() or self._transport.get_write_buffer_size():
                self.close()
            self._end("complete")
