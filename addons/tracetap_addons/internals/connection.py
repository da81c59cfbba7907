"""mitmproxy's connection handler for one client, with a gate on each of its connections to the engine."""

import asyncio
import socket
import struct
import time
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from mitmproxy import connection as mitmproxy_connection
from mitmproxy import flow, http
from mitmproxy.connection import Server
from mitmproxy.proxy import commands, events, server_hooks
from mitmproxy.proxy.server import LiveConnectionHandler

from tracetap_addons.captured_flow import CLIENT_STALL
from tracetap_addons.internals.layers import Layer
from tracetap_addons.internals.loop import plain_socket
from tracetap_addons.internals.relay import Gate
from tracetap_addons.tap import CUT_BY
from tracetap_capture.exchange import Ending
from tracetap_capture.logs import complain

if TYPE_CHECKING:
    from tracetap_addons.internals.server import ProxyServer

CLIENT_BUFFER_BYTES = 64 * 2**10  # asyncio's high-water mark, past which `drain()` waits
CHECK_EVERY_BYTES = 16 * 2**10  # asyncio adds up its buffer anew for each look
CONNECT_TIMER_STEPS = 20  # connecting takes about five turns of the loop


class Connection(LiveConnectionHandler):
    layer: Layer

    def __init__(self, server: "ProxyServer", reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        super().__init__(reader, writer, server.options, server.mode)
        context = self.layer.context
        context.server.address = server.mode.address
        self.layer = Layer(context, self)
        self.settings, self.run_hook = server.settings, server.run_hook
        self.gates: dict[Server, Gate] = {}
        self._server = server
        self._writer = writer
        self._tcp = self._outgoing = writer.transport  # With TLS, `_outgoing` comes to lie above `_tcp`.
        self._socket = None if server.client_tls else plain_socket(self._tcp)
        self._connect_timer: asyncio.TimerHandle | None = None
        self._unchecked_bytes = 0
        self._connecting: asyncio.Event | None = None
        self._soon: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        if self._server.client_tls:
            try:
                await self._writer.start_tls(self._server.client_tls)
            except OSError:
                return
            self._outgoing = self._writer.transport
            self._outgoing.set_write_buffer_limits(high=1)  # Only `_tcp` buffers.
        await self.handle_client()
        self._fail_flows()
        for io in self.transports.values():  # one that was still in its TLS handshake
            if io.writer:
                io.writer.close()
        with suppress(OSError):  # The end of the last reply may still be unsent.
            await asyncio.wait_for(self._writer.wait_closed(), self.settings.silence_seconds)
        self.close()

    def dismantle(self) -> None:
        """Break the reference cycles of a connection that has ended, so that it is freed at once."""
        if self._soon:
            self._soon.cancel()
        self.layer.dismantle()
        self.gates.clear()
        del self.timeout_watchdog.callback

    def in_flight(self) -> bool:
        """From a request's first byte until the kernel has the reply's last."""
        front = self.layer.front
        serving = self.client.connected and (front.request or front.buf)
        return bool(serving or self._tcp.get_write_buffer_size())

    def silent_s(self) -> float:
        return time.time() - self.timeout_watchdog.last_activity

    def cut(self, ending: Ending) -> None:
        """Break off whatever is in progress."""
        if self.in_flight():
            self.reset_on_close()
        for open_flow in self._flows():
            open_flow.metadata[CUT_BY] = ending
        self._fail_flows()
        self.close()

    def close(self) -> None:
        if not self._tcp.is_closing() or self._tcp.get_write_buffer_size():
            self._tcp.abort()

    def reset_on_close(self) -> None:
        """Even a reply without framing then cannot look complete."""
        with suppress(OSError):
            client = self._tcp.get_extra_info("socket")
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    def forget(self, server: Server) -> None:
        self.gates.pop(server, None)
        self.transports.pop(server, None)

    def handle_soon(self, event: events.Event) -> None:
        self._soon = asyncio.create_task(self.server_event(event))

    def relay(self, data: bytes) -> bool:
        """Write to the client past mitmproxy. Returns whether the client keeps up."""
        self.timeout_watchdog.last_activity = time.time()
        if self._socket and not (self._tcp._buffer or self._tcp._closing):  # type: ignore[attr-defined]
            # A try statement, since `suppress` would cost what this saves. asyncio meets any fault again.
            try:
                if (sent := self._socket.send(data)) == len(data):
                    return True
                data = data[sent:]
            except OSError:
                pass
        if not self._outgoing.is_closing():
            self._outgoing.write(data)
        self._unchecked_bytes += len(data)
        if self._unchecked_bytes < CHECK_EVERY_BYTES:
            return True
        self._unchecked_bytes = 0
        return self._tcp.get_write_buffer_size() <= CLIENT_BUFFER_BYTES

    async def caught_up(self) -> None:
        """Wait for a slow client, and note on its flow how long that took."""
        flows, started_s = self._flows(), time.monotonic()
        with suppress(OSError):
            await self._writer.drain()
        waited_s = time.monotonic() - started_s
        for waiting in flows:
            waiting.metadata[CLIENT_STALL] = waiting.metadata.get(CLIENT_STALL, 0) + waited_s

    async def handle_connection(self, connection: mitmproxy_connection.Connection) -> None:
        try:
            await super().handle_connection(connection)
        except asyncio.CancelledError as closed:  # Cancelling is how mitmproxy closes a connection.
            closed.__traceback__ = None  # It is in a cycle with the frames, and all that they hold.
            raise

    async def drain_writers(self) -> None:
        """mitmproxy's own gives up on an engine that has closed, along with the reply's unread end."""
        if self._connecting and not self.layer.front.request_done:
            await self._connecting.wait()  # mitmproxy would queue the whole upload meanwhile.
        if self._tcp.get_write_buffer_size() > CLIENT_BUFFER_BYTES:
            await self.caught_up()
        for io in list(self.transports.values()):
            if io.writer and io.writer is not self._writer and not io.writer.is_closing():
                with suppress(OSError):
                    await io.writer.drain()

    async def on_timeout(self) -> None:
        self.cut("timeout")

    async def handle_hook(self, hook: commands.StartHook) -> None:
        """Only the hooks about connections come this way, each in the task of its connection."""
        if isinstance(hook, server_hooks.ServerConnectHook):
            self._connecting = asyncio.Event()
            self._time_connect(cast(asyncio.Task[None], asyncio.current_task()), CONNECT_TIMER_STEPS)
        elif isinstance(hook, server_hooks.ServerConnectErrorHook | server_hooks.ServerConnectedHook):
            assert self._connect_timer
            self._connect_timer.cancel()
            if not (error := hook.data.server.error):
                await self._prepare(hook.data.server)
            elif self.client.connected:
                complain(f"Cannot connect to {self.settings.upstream}: {error}")
            assert self._connecting
            self._connecting.set()
            self._connecting = None

    def _time_connect(self, task: asyncio.Task[None], steps_left: int) -> None:
        """In steps, so that a loop which is itself slow, under overload, does not blame the engine."""
        if steps_left:
            step_s = self.settings.upstream_connect_seconds / CONNECT_TIMER_STEPS
            self._connect_timer = task.get_loop().call_later(step_s, self._time_connect, task, steps_left - 1)
        else:
            task.cancel("timed out")

    async def _prepare(self, server: Server) -> None:
        io, settings = self.transports[server], self.settings
        assert isinstance(io.writer, asyncio.StreamWriter)
        if self._server.upstream_tls:
            try:
                await io.writer.start_tls(
                    self._server.upstream_tls,
                    server_hostname=self._server.mode.address[0],
                )
            except OSError as error:
                complain(f"No TLS with {settings.upstream}: {error}. See --upstream-ca.")
                io.writer.transport.abort()  # Nothing is written to it now, and the flow ends in a 502.
                cast(asyncio.StreamReader, io.reader).feed_eof()
                return
        self.gates[server] = Gate(cast(asyncio.Transport, io.writer.transport), self)

    def _flows(self) -> list[http.HTTPFlow]:
        """The flow in progress, if there is one."""
        return [stream.flow for stream in self.layer.streams.values()]

    def _fail_flows(self) -> None:
        """End a flow that mitmproxy has not ended, so that its record is not left open."""
        for open_flow in self._flows():
            open_flow.error = open_flow.error or flow.Error("cut")
            self.run_hook("error", open_flow)
