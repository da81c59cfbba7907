"""One connection, to a client or to the engine, with or without TLS."""

import asyncio
import socket
import ssl
import struct
import time
from collections.abc import Callable
from contextlib import suppress
from typing import cast

BUFFER_BYTES = 64 * 2**10  # With more than this unsent, a peer is backed up.


def _ignore(*_: object) -> None:
    pass


class Peer(asyncio.Protocol):
    """One connection. Its current user sets the callbacks with `listen`.

    A peer that has closed its sending half counts as gone, as it does for nginx and mitmproxy.
    """

    _tcp: asyncio.Transport
    transport: asyncio.Transport  # the same, or the TLS layer above it

    def __init__(self) -> None:
        self.is_open = False
        self.is_backed_up = False
        self.was_reset = False
        self.last_active_s = time.monotonic()
        self._is_reading = True
        self.listen()

    def listen(
        self,
        on_data: Callable[[bytes], None] = _ignore,
        on_close: Callable[[], None] = _ignore,
        on_pressure: Callable[[], None] = _ignore,
    ) -> None:
        """`on_close` is called at most once. `on_pressure` is called when `is_backed_up` changes."""
        self.on_data, self._on_close, self._on_pressure = on_data, on_close, on_pressure

    async def start_tls(self, context: ssl.SSLContext, *, hostname: str | None, linger_s: float) -> None:
        """Give a hostname to act as the client. Raises OSError if the handshake fails."""
        secured = await asyncio.get_running_loop().start_tls(
            self._tcp,
            self,
            context,
            server_side=hostname is None,
            server_hostname=hostname,
            ssl_shutdown_timeout=linger_s,
        )
        assert secured
        self.transport = secured
        secured.set_write_buffer_limits(BUFFER_BYTES)

    @property
    def unsent_bytes(self) -> int:
        return sum(transport.get_write_buffer_size() for transport in {self._tcp, self.transport})

    def write(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def deliver_to(self, receiver: "Peer | Shortcut") -> None:
        """Choose whom the event loop calls: this peer, or a shortcut for it."""
        if not self.transport.is_closing() and self.transport.get_protocol() is not receiver:
            self.transport.set_protocol(receiver)

    def set_reading(self, is_reading: bool) -> None:
        """Pause the socket, not the TLS layer, which would drop its buffer if the connection ended."""
        if is_reading != self._is_reading and not self._tcp.is_closing():
            self._is_reading = is_reading
            self._tcp.resume_reading() if is_reading else self._tcp.pause_reading()

    def stop_writing(self) -> None:
        if self.transport.can_write_eof() and not self.transport.is_closing():
            self.transport.write_eof()

    def close(self) -> None:
        """Close once everything is sent."""
        self._forget()
        self.set_reading(True)  # TLS waits for the other side to close too.
        self.transport.close()

    def abort(self, *, reset: bool = False) -> None:
        """Close now. With `reset`, send a TCP reset, so that a reply without framing looks broken."""
        self._forget()
        if reset and (tcp_socket := self._tcp.get_extra_info("socket")):
            with suppress(OSError):
                tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._tcp.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._tcp = self.transport = cast(asyncio.Transport, transport)
        self._tcp.set_write_buffer_limits(BUFFER_BYTES)
        self.is_open = True

    def data_received(self, data: bytes) -> None:
        self.last_active_s = time.monotonic()
        self.on_data(data)

    def eof_received(self) -> None:
        on_close = self._on_close
        self._forget()
        on_close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.was_reset = exc is not None
        self.eof_received()

    def pause_writing(self) -> None:
        self.is_backed_up = True
        self._on_pressure()

    def resume_writing(self) -> None:
        self.is_backed_up, self.last_active_s = False, time.monotonic()
        self._on_pressure()

    def _forget(self) -> None:
        """Dropping the callbacks also frees their objects at once, without the cycle collector."""
        self.is_open = False
        self.listen()


class Shortcut(asyncio.Protocol):
    """Gets a peer's data straight from the event loop, and passes every other event on to the peer."""

    __slots__ = ("peer",)
    peer: Peer

    def eof_received(self) -> None:
        self.peer.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self.peer.connection_lost(exc)

    def pause_writing(self) -> None:
        self.peer.pause_writing()

    def resume_writing(self) -> None:
        self.peer.resume_writing()
