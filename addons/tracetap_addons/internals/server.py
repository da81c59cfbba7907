"""The traffic port: mitmproxy's proxy core and our addons, without the rest of mitmproxy.

Its `Master` would import every stock addon, mint a CA, listen with a backlog of 100, and live on when its
port is taken.
"""

import asyncio
import os
import socket
from collections.abc import Sequence
from types import SimpleNamespace
from typing import cast
from urllib.parse import urlsplit

from mitmproxy import http
from mitmproxy.options import Options
from mitmproxy.proxy.mode_specs import ReverseMode

from tracetap_addons import tls
from tracetap_addons.internals.connection import Connection
from tracetap_addons.internals.patches import apply_patches
from tracetap_capture.settings.proxy import ProxySettings
from tracetap_capture.settings.section import split_address
from tracetap_record.errors import TracetapError

BACKLOG = 4096

_THIS_HOST = {"localhost", "127.0.0.1", "0.0.0.0"}
# All the options that the core reads. No user's value reaches mitmproxy.
_OPTIONS = {
    "body_size_limit": None,
    "keep_host_header": True,  # `Routing` sets it
    "proxy_debug": False,
    "rawtcp": False,  # After a 101, only WebSocket goes on.
    "store_streamed_bodies": False,
    "stream_large_bodies": None,
    "validate_inbound_headers": True,
    "websocket": True,
}


class ProxyServer:
    def __init__(self, settings: ProxySettings, addons: Sequence[object]) -> None:
        self.settings = settings
        self.connections: set[Connection] = set()
        self.options = cast(Options, SimpleNamespace(**_OPTIONS, tcp_timeout=settings.silence_seconds))
        self.mode = _reverse_mode(settings.upstream)
        self.upstream_tls = tls.for_upstream(settings)
        self.client_tls = tls.for_clients(settings)
        self._addons = addons
        apply_patches()

    async def listen(self) -> asyncio.Server:
        host, port = split_address(self.settings.listen)
        engine_host, engine_port = self.mode.address
        if port == engine_port and (host == engine_host or {host, engine_host} <= _THIS_HOST):
            raise TracetapError(f"The upstream is tracetap's own address, {host}:{port}. Change --listen.")
        try:
            listener = await asyncio.start_server(self._serve, host, port, backlog=BACKLOG)
        except OSError as error:
            cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
            raise TracetapError(
                f"Cannot listen on {self.settings.listen}: {cause}. Choose another address with --listen."
            ) from None
        # Accepted sockets inherit it, and so vanished clients are noticed.
        for listening in listener.sockets:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
        return listener

    def requests_in_flight(self) -> int:
        return sum(connection.in_flight() for connection in list(self.connections))

    def run_hook(self, name: str, flow: http.HTTPFlow, *args: object) -> None:
        for addon in self._addons:
            if hook := getattr(addon, name, None):
                hook(flow, *args)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(self, reader, writer)
        self.connections.add(connection)
        try:
            await connection.serve()
        finally:
            self.connections.remove(connection)
        connection.dismantle()


def _reverse_mode(upstream: str) -> ReverseMode:
    """Always plain HTTP to mitmproxy: TLS is added beneath it."""
    parts = urlsplit(upstream)
    port = "" if parts.port or parts.scheme == "http" else ":443"
    try:
        return ReverseMode.parse(f"reverse:http://{parts.netloc}{port}")
    except ValueError:
        raise TracetapError(f"Bad setting 'upstream': {parts.netloc} is not a host's name.") from None
