"""The relay: a chunked reply goes from the engine's socket to the client's without entering mitmproxy.

A reply cannot be taken over halfway, as its bytes may then lie in any of three buffers inside mitmproxy.
So a gate sits on each connection to the engine, and is in one of four states:

- head: gathering a reply's head, which mitmproxy gets alone if the body may be chunked;
- hold: keeping the body, and the end of the connection, until mitmproxy has sent that head to the client;
- relay: passing the body through the flow's stream callback to the client, in whole chunks, so that the
  client is always at a chunk boundary. mitmproxy then sees an empty body, and ends the reply as usual;
- pass: mitmproxy gets everything.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterable
from typing import Protocol

from tracetap_addons.chunked import LAST_CHUNK, Dechunker, chunk
from tracetap_addons.internals.loop import FAST_READERS, plain_socket
from tracetap_addons.internals.patches import READ_BYTES
from tracetap_capture.logs import log_loop_error

MAX_HEAD_BYTES = 128 * 2**10
# llama.cpp closes its connection just after each stream, though its head promised to keep it.
CLOSE_AFTER_STREAM_S = 0.1

_HEAD_END = re.compile(rb"\n\r?\n")
_INTERIM_HEAD = re.compile(rb"HTTP/1\.1 1(?!01)")  # mitmproxy would take a 100 or 103 for the reply
_NOT_HTTP = b"?\r\n\r\n"  # as a head or as a chunk's size, it makes mitmproxy fail the flow

type StreamCallback = Callable[[bytes], Iterable[bytes] | bytes]


class Client(Protocol):
    def relay(self, data: bytes) -> bool: ...
    async def caught_up(self) -> None: ...


class Gate(asyncio.Protocol):
    def __init__(self, engine: asyncio.Transport, client: Client) -> None:
        self.was_reset = False
        self._closed = False
        self._last_read_s = time.monotonic()
        self._streamed = False  # the last reply
        self._engine, self._client = engine, client
        self._socket = plain_socket(engine)
        mitmproxy = engine.get_protocol()
        assert isinstance(mitmproxy, asyncio.Protocol)
        self._mitmproxy = mitmproxy
        self._state: Callable[[bytes], None] = self._pass
        self._held = bytearray()
        self._put_off: list[Callable[[], object]] = []
        self._body = Dechunker()
        self._callback: StreamCallback | None = None
        self._waiting: asyncio.Task[None] | None = None
        engine.set_protocol(self)

    def may_reuse(self, idle_limit_s: float) -> bool:
        """Whether it is safe to say that the engine is not closing this connection right now."""
        idle_s = time.monotonic() - self._last_read_s
        return not self._closed and (CLOSE_AFTER_STREAM_S if self._streamed else 0) <= idle_s < idle_limit_s

    def expect_reply(self) -> None:
        self._state, self._streamed = self._head, False

    def release(self, relay: bool, callback: StreamCallback | None) -> None:
        """mitmproxy has dealt with the reply's head."""
        if self._state != self._hold:
            return
        self._state, self._streamed = self._relay if relay else self._pass, relay
        self._body, self._callback = Dechunker(), callback if relay else None
        if relay and self._socket and not self._closed:
            FAST_READERS[self._socket.fileno()] = self._read_and_relay
        if held := self._take_held():
            self._state(held)
        while self._put_off:
            self._put_off.pop(0)()

    def data_received(self, data: bytes) -> None:
        self._state(data)

    def eof_received(self) -> bool | None:
        self._closed = True
        if self._state == self._hold:
            self._put_off.append(self.eof_received)
            return not self._engine.get_extra_info("sslcontext")  # TLS has no half-open state
        self._cut()
        return self._mitmproxy.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed, self.was_reset = True, exc is not None
        if self._state == self._hold:
            self._put_off.append(lambda: self.connection_lost(exc))
        else:
            self._cut()
            # Given the error, mitmproxy's reader would raise it ahead of the bytes that it still holds.
            self._mitmproxy.connection_lost(None)

    def pause_writing(self) -> None:
        self._mitmproxy.pause_writing()

    def resume_writing(self) -> None:
        self._mitmproxy.resume_writing()

    def _head(self, data: bytes) -> None:
        searched = max(len(self._held) - 2, 0)
        self._held += data
        while (end := _HEAD_END.search(self._held, searched)) and _INTERIM_HEAD.match(self._held):
            self._held, searched = self._held[end.end() :], 0
        if not end:
            if len(self._held) > MAX_HEAD_BYTES:
                self._hand_back(_NOT_HTTP)
        elif b"chunked" in (head := self._held[: end.end()]).lower():
            self._held, self._state = self._held[len(head) :], self._hold
            self._pass(bytes(head))
        else:
            self._hand_back(self._take_held())

    def _hold(self, data: bytes) -> None:
        self._held += data

    def _read_and_relay(self) -> bool:
        """The end of the connection is left for asyncio to find, however it came about."""
        assert self._socket
        try:
            if not (data := self._socket.recv(READ_BYTES)):
                return False
        except OSError:
            return False
        try:
            self._relay(data)
        except Exception as error:  # As asyncio would, end this connection and no other.
            log_loop_error(asyncio.get_running_loop(), {"exception": error})
            self._engine.abort()
        return True

    def _relay(self, data: bytes) -> None:
        # Nearly every read of a token stream is one whole chunk, which goes on as it came.
        if payload := self._body.whole_chunk(data):
            if self._callback and (forward := self._callback(payload)) is not payload:
                self._send(forward)
            elif not self._client.relay(data):
                self._wait_for_client()
            return
        if payload := self._body.feed(data):
            self._send(self._callback(payload) if self._callback else payload)
        if self._body.over:
            self._hand_back(_NOT_HTTP if self._body.broken else LAST_CHUNK + self._body.rest)

    def _pass(self, data: bytes) -> None:
        self._last_read_s = time.monotonic()
        self._mitmproxy.data_received(data)

    def _send(self, forward: Iterable[bytes] | bytes) -> None:
        payload = forward if isinstance(forward, bytes) else b"".join(forward)
        if payload and not self._client.relay(chunk(payload)):
            self._wait_for_client()

    def _wait_for_client(self) -> None:
        if not (self._waiting or self._body.over):
            self._engine.pause_reading()
            self._waiting = asyncio.create_task(self._resume_for_client())

    async def _resume_for_client(self) -> None:
        await self._client.caught_up()
        self._waiting = None
        if not self._engine.is_closing():
            self._engine.resume_reading()

    def _hand_back(self, data: bytes) -> None:
        self._leave_relay(self._pass)
        self._pass(data)

    def _cut(self) -> None:
        """The connection ends. In mid-reply, the client still gets what the callback holds back."""
        if self._callback:
            self._body.over = True
            self._send(self._callback(b""))
        self._leave_relay(self._mitmproxy.data_received)  # No cycle is left to collect.

    def _leave_relay(self, state: Callable[[bytes], None]) -> None:
        self._state, self._callback = state, None
        if self._socket:
            FAST_READERS.pop(self._socket.fileno(), None)

    def _take_held(self) -> bytes:
        held, self._held = bytes(self._held), bytearray()
        return held
