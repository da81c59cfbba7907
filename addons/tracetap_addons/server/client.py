"""One client's connection: its requests are read and forwarded one at a time."""

import asyncio
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass

from mitmproxy import http
from mitmproxy.connection import Client, Server

from tracetap_addons.server import upstream
from tracetap_addons.server.heads import HeadReader, HeadTooLargeError, error_reply, read_request
from tracetap_addons.server.peer import Peer
from tracetap_addons.server.transfer import Transfer
from tracetap_capture.exchange import Ending
from tracetap_capture.settings.proxy import ProxySettings

MAX_PIPELINED_BYTES = 8 * 2**20

_NO_ENGINE = Server(address=None)  # The placeholder for a flow that has no engine connection yet.


@dataclass
class Shared:
    """What all connections of one server share."""

    settings: Callable[[], ProxySettings]
    run_hook: Callable[..., None]
    client_tls: ssl.SSLContext | None
    upstream_tls: ssl.SSLContext | None
    connections: set["ClientConnection"]


class ClientConnection(Peer):
    def __init__(self, shared: Shared) -> None:
        super().__init__()
        self.run_hook = shared.run_hook
        self._shared = shared
        self._head = HeadReader()
        self._transfer: Transfer | None = None
        self._pipelined = bytearray()
        self._idle_engine: upstream.EngineConnection | None = None
        self._handshake: asyncio.Task[None] | None = None

    def in_flight(self) -> bool:
        """True from a request's first byte until the kernel has taken the reply's last."""
        return bool(
            self._transfer or (self.is_open and (self._head.held or self._pipelined)) or self.unsent_bytes
        )

    def silent_s(self) -> float:
        engine = self._transfer and self._transfer.engine
        return time.monotonic() - max(self.last_active_s, engine.last_active_s if engine else 0)

    def cut(self, ending: Ending) -> None:
        """Close now, and break off whatever is in progress."""
        if self._transfer:
            self._transfer.cut(ending)
        else:
            self.abort(reset=self.in_flight())

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        addresses = {name: transport.get_extra_info(name) for name in ("peername", "sockname")}
        self._info = Client(**addresses, timestamp_start=time.time())
        self._shared.connections.add(self)
        if self._shared.client_tls:
            self.listen(self.hold_pipelined)  # The first request may arrive with the end of the handshake.
            # Start at once: uvloop reads as soon as this method returns, even if reading was paused.
            handshake, loop = self._accept_tls(self._shared.client_tls), asyncio.get_running_loop()
            self._handshake = asyncio.Task(handshake, loop=loop, eager_start=True)
        else:
            self.listen(self._read_head)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._shared.connections.discard(self)
        if self._transfer:  # We closed the connection ourselves.
            self._transfer.cut("client_left")
        if self._idle_engine:
            self._idle_engine.abort()

    def take_idle_engine(self) -> upstream.EngineConnection | None:
        engine, self._idle_engine = self._idle_engine, None
        if engine and not engine.may_reuse(self._shared.settings().upstream_idle_seconds):
            engine.abort()
            return None
        return engine

    async def connect(self) -> upstream.EngineConnection | None:
        return await upstream.connect(self._shared.settings(), self._shared.upstream_tls)

    def hold_pipelined(self, data: bytes) -> None:
        self._pipelined += data
        if len(self._pipelined) > MAX_PIPELINED_BYTES:
            self.abort(reset=True)

    def transfer_ended(self, idle_engine: upstream.EngineConnection | None) -> None:
        self._transfer, self.last_active_s = None, time.monotonic()
        self._idle_engine = idle_engine or self._idle_engine
        self._next_request()

    async def _accept_tls(self, context: ssl.SSLContext) -> None:
        try:
            await self.start_tls(context, hostname=None, linger_s=self._shared.settings().silence_seconds)
        except OSError as error:
            self.connection_lost(error)
        else:
            self._next_request()

    def _next_request(self) -> None:
        if not self.is_open:
            return
        self.set_reading(True)
        if self.is_backed_up:  # Read no more requests from a client that is not reading its replies.
            self.listen(self.hold_pipelined, on_pressure=self._next_request)
            return
        self.listen(self._read_head)
        if self._pipelined:
            data, self._pipelined = bytes(self._pipelined), bytearray()
            self._read_head(data)

    def _read_head(self, data: bytes) -> None:
        try:
            if not (found := self._head.feed(data)):
                return
            request = read_request(found[0])
        except HeadTooLargeError:
            self._refuse(431, "The request's headers are too large.")
        except ValueError:
            self._refuse(400, "This is not a valid HTTP/1 request for the inference server.")
        else:
            flow = http.HTTPFlow(self._info, _NO_ENGINE, live=True)
            flow.request = request
            self._transfer = Transfer(self, self, flow)
            self._transfer.start(found[1])

    def _refuse(self, status: int, message: str) -> None:
        self.write(b"".join(error_reply(status, message, "bad_request", {"connection": "close"})))
        self.close()
