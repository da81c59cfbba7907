"""Graceful shutdown: letting open requests finish while clients move elsewhere."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from tracetap_capture.logs import log

if TYPE_CHECKING:  # Signals are handled from before mitmproxy is imported.
    from mitmproxy import http

    from tracetap_addons.server.listener import ProxyServer

# Kubernetes tells a pod to stop before every node has stopped sending it new connections.
ACCEPT_AFTER_STOP_S = 5
# Closing a connection right after a reply without `Connection: close` would race with the next request.
IDLE_CLOSE_S = 1
POLL_S = 0.05


class Drain:
    """An addon that, once `retiring` is set, tells clients to close their connection after each reply."""

    def __init__(self) -> None:
        self.retiring = asyncio.Event()
        self.stopping = asyncio.Event()
        self.stop_signals = 0
        self.stopped_at_s = 0.0

    def stop(self) -> None:
        """Begin the shutdown. A second call ends the grace period."""
        self.stop_signals += 1
        self.stopped_at_s = self.stopped_at_s or time.monotonic()
        self.retiring.set()
        self.stopping.set()

    def responseheaders(self, flow: http.HTTPFlow) -> None:
        if self.retiring.is_set() and flow.response and flow.response.status_code != 101:
            flow.response.headers["connection"] = "close"

    async def until_stopping(self, server: ProxyServer) -> None:
        await self.retiring.wait()
        while not self.stopping.is_set():
            _close_idle(server)
            await asyncio.sleep(POLL_S)

    async def finish(self, server: ProxyServer) -> None:
        """Wait until nothing is in flight or the grace period is over, and cut what is left."""
        was_busy = server.requests_in_flight() > 0
        # The client of a stream that began before the signal was not told to close, and may send one more.
        while was_busy and _any_active(server) and self.stop_signals < 2:
            waited_s = time.monotonic() - self.stopped_at_s
            if waited_s >= server.settings().grace_seconds:
                break
            if waited_s >= ACCEPT_AFTER_STOP_S:
                server.stop_accepting()
            _close_idle(server)
            await asyncio.sleep(POLL_S)
        server.stop_accepting()
        if cut := server.requests_in_flight():
            log.warning("Aborted the requests that had not finished: %d.", cut)
        for connection in list(server.connections):
            connection.cut("shutdown")


def _any_active(server: ProxyServer) -> bool:
    return any(c.in_flight() or c.silent_s() <= IDLE_CLOSE_S for c in server.connections)


def _close_idle(server: ProxyServer) -> None:
    for connection in list(server.connections):
        if not connection.in_flight() and connection.silent_s() > IDLE_CLOSE_S:
            connection.abort()
