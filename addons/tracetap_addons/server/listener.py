"""The traffic port: accepting clients, calling the addons, and closing connections that stay silent."""

import asyncio
import socket
from collections.abc import Callable, Sequence

from mitmproxy import http

from tracetap_addons.server import tls
from tracetap_addons.server.client import ClientConnection, Shared
from tracetap_addons.server.heads import skip_type_checks
from tracetap_addons.server.upstream import describe_os_error, engine_address
from tracetap_capture.settings.proxy import ProxySettings
from tracetap_capture.settings.section import split_address
from tracetap_record.errors import TracetapError

BACKLOG = 4096
SILENCE_CHECKS = 10  # in each period of `silence_seconds`, and at least one a minute

_HOOKS = ("requestheaders", "request_grew", "request", "responseheaders", "response", "error")
_THIS_HOST = {"localhost", "127.0.0.1", "0.0.0.0"}


class ProxyServer:
    def __init__(self, settings: Callable[[], ProxySettings], addons: Sequence[object]) -> None:
        """`settings` returns the settings in force. The addresses and certificates are read only once."""
        self.settings = settings
        self.connections: set[ClientConnection] = set()
        self._listeners: list[asyncio.Server] = []
        self._hooks = {name: [getattr(a, name) for a in addons if hasattr(a, name)] for name in _HOOKS}
        self._shared = Shared(
            settings,
            self._run_hook,
            tls.for_clients(settings()),
            tls.for_upstream(settings()),
            self.connections,
        )
        skip_type_checks()

    async def listen(self) -> asyncio.Server:
        settings = self.settings()
        host, port = split_address(settings.listen)
        engine_host, engine_port = engine_address(settings.upstream)
        if port == engine_port and (host == engine_host or {host, engine_host} <= _THIS_HOST):
            raise TracetapError(f"The upstream is tracetap's own address, {host}:{port}. Change --listen.")
        try:
            listener = await asyncio.get_running_loop().create_server(
                lambda: ClientConnection(self._shared), host, port, backlog=BACKLOG
            )
        except OSError as error:
            raise TracetapError(
                f"Cannot listen on {settings.listen}: {describe_os_error(error)}. "
                "Choose another address with --listen."
            ) from None
        # Accepted sockets inherit keep-alive, which detects clients that have vanished.
        for listening in listener.sockets:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        self._listeners.append(listener)
        self._cut_silent_connections()
        return listener

    async def accept_from(self, sockets: list[socket.socket]) -> None:
        """Serve the clients of sockets that another process listens on too."""
        for each in sockets:
            self._listeners.append(
                await asyncio.get_running_loop().create_server(
                    lambda: ClientConnection(self._shared), sock=each, backlog=BACKLOG
                )
            )
        self._cut_silent_connections()

    def stop_accepting(self) -> None:
        for listener in self._listeners:
            listener.close()

    def requests_in_flight(self) -> int:
        return sum(connection.in_flight() for connection in self.connections)

    def _run_hook(self, name: str, flow: http.HTTPFlow, *args: object) -> None:
        for hook in self._hooks[name]:
            hook(flow, *args)

    def _cut_silent_connections(self) -> None:
        limit_s = self.settings().silence_seconds
        asyncio.get_running_loop().call_later(min(limit_s / SILENCE_CHECKS, 60), self._cut_silent_connections)
        for connection in [each for each in self.connections if each.silent_s() > limit_s]:
            connection.cut("timeout")
