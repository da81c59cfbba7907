"""Connections to the engine: opening one, and knowing when it is safe to use it again."""

import asyncio
import os
import socket
import ssl
import time
from urllib.parse import urlsplit

from mitmproxy.connection import Server

from tracetap_addons.server.peer import Peer
from tracetap_capture.logs import log_repeated_error
from tracetap_capture.settings.proxy import ProxySettings

# llama.cpp closes its connection just after each stream, though its head promised to keep it.
CLOSE_AFTER_STREAM_S = 0.1
CONNECT_TIMER_STEPS = 20  # Connecting takes about five turns of the loop.


class EngineConnection(Peer):
    def __init__(self, address: tuple[str, int]) -> None:
        super().__init__()
        self.info = Server(address=address)  # what addons see as `flow.server_conn`
        self._last_was_stream = False

    def keep_idle(self, *, after_stream: bool) -> None:
        """Wait for the next request. Anything that the engine sends meanwhile ends the connection."""
        self._last_was_stream = after_stream
        self.listen(on_data=lambda _: self.abort())
        self.set_reading(True)

    def may_reuse(self, idle_limit_s: float) -> bool:
        """Whether it is safe to say that the engine is not closing this connection right now.

        A request that meets a closing connection cannot be sent again, since the engine may have it.
        """
        idle_s = time.monotonic() - self.last_active_s
        return (
            self.is_open and (CLOSE_AFTER_STREAM_S if self._last_was_stream else 0) <= idle_s < idle_limit_s
        )


class _ConnectTimer:
    """Counts down in steps, so that a stall of our own event loop does not count as the engine's timeout."""

    def __init__(self, limit_s: float) -> None:
        self.timeout = asyncio.timeout(None)
        self._loop, self._step_s = asyncio.get_running_loop(), limit_s / CONNECT_TIMER_STEPS
        self._step(CONNECT_TIMER_STEPS)

    def stop(self) -> None:
        self._next_step.cancel()

    def _step(self, steps_left: int) -> None:
        if steps_left:
            self._next_step = self._loop.call_later(self._step_s, self._step, steps_left - 1)
        else:
            self.timeout.reschedule(self._loop.time())


def engine_address(upstream: str) -> tuple[str, int]:
    parts = urlsplit(upstream)
    return parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


async def connect(settings: ProxySettings, tls: ssl.SSLContext | None) -> EngineConnection | None:
    """A new connection, or None after logging why there is none."""
    loop, (host, port) = asyncio.get_running_loop(), engine_address(settings.upstream)
    engine, timer = EngineConnection((host, port)), _ConnectTimer(settings.upstream_connect_seconds)
    try:
        async with timer.timeout:
            await loop.create_connection(lambda: engine, host, port)
            engine.info.timestamp_tcp_setup = time.time()
            if tls:
                await engine.start_tls(tls, hostname=host, linger_s=settings.upstream_connect_seconds)
    except ssl.SSLError as error:
        log_repeated_error(f"The TLS handshake with {settings.upstream} failed: {error}. See --upstream-ca.")
    except OSError as error:
        log_repeated_error(f"Cannot connect to {settings.upstream}: {describe_os_error(error)}.")
    else:
        return engine
    finally:
        timer.stop()
    return None


def describe_os_error(error: OSError) -> str:
    if error.errno and not isinstance(error, socket.gaierror):
        return os.strerror(error.errno)
    return error.strerror or str(error) or "no answer in time"
