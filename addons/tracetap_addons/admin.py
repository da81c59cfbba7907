"""The admin port: /healthz, /readyz, /metrics and /tail.

It runs on the proxy's own loop, so a probe that passes means that traffic is being served. It uses plain
sockets, because a /tail connection is handed to the recorder, where viewers cannot slow the traffic.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus

from tracetap_capture.recorder.channel import MAX_HEAD_BYTES
from tracetap_capture.recorder.exposition import OPEN_METRICS_END, OPEN_METRICS_TYPE
from tracetap_capture.settings.section import split_address
from tracetap_record.errors import TracetapError

TIMEOUT_S = 10.0
MAX_CONNECTIONS = 128  # Past this the oldest is closed, so that idle ones cannot lock out a probe.
ACCEPT_RETRY_S = 0.1
# Prometheus's text format, and plain text to others.
CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class AdminServer:
    def __init__(
        self,
        address: str,
        is_ready: Callable[[], bool],
        metrics: Callable[[bool], Awaitable[bytes]],
        hand_over: Callable[[socket.socket, bytes], bool],
    ) -> None:
        self._address = address
        self._is_ready, self._metrics, self._hand_over = is_ready, metrics, hand_over
        self._listener: socket.socket | None = None
        self._accepting: asyncio.Task[None] | None = None
        self._answering: dict[asyncio.Task[None], None] = {}  # A set that keeps its order.

    def start(self) -> None:
        host, port = split_address(self._address)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            self._listener = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise TracetapError(
                f"Cannot open the admin port {self._address} ({cause}). Name another with --admin."
            ) from None
        self._listener.setblocking(False)
        self._accepting = asyncio.create_task(self._accept(self._listener))

    async def close(self) -> None:
        if self._accepting and self._listener:
            tasks = [self._accepting, *self._answering]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            self._listener.close()

    async def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # Out of descriptors, for now.
                await asyncio.sleep(ACCEPT_RETRY_S)
                continue
            if len(self._answering) >= MAX_CONNECTIONS:
                next(iter(self._answering)).cancel()
            task = asyncio.create_task(self._answer(connection))
            self._answering[task] = None
            task.add_done_callback(self._answering.pop)
            await asyncio.sleep(0)  # A flood of connections must not block the loop.

    async def _answer(self, connection: socket.socket) -> None:
        loop, head = asyncio.get_running_loop(), b""
        with connection, suppress(OSError):  # TimeoutError is an OSError.
            async with asyncio.timeout(TIMEOUT_S):
                while b"\r\n\r\n" not in head and b"\n\n" not in head:
                    if not (data := await loop.sock_recv(connection, MAX_HEAD_BYTES - len(head))):
                        return
                    head += data
                    if len(head) == MAX_HEAD_BYTES:
                        return
                if answer := await self._route(connection, head):
                    await loop.sock_sendall(
                        connection, _response(*answer, with_body=not head.startswith(b"HEAD"))
                    )

    async def _route(self, connection: socket.socket, head: bytes) -> tuple[HTTPStatus, bytes] | None:
        """The response, or None if the connection goes to the recorder."""
        method, target, *_ = *head.split(maxsplit=2), b"", b""
        match target.partition(b"?")[0]:
            case b"/healthz" | b"/readyz" | b"/metrics" if method not in (b"GET", b"HEAD"):
                return HTTPStatus.METHOD_NOT_ALLOWED, b"Use GET.\n"
            case b"/healthz":
                return HTTPStatus.OK, b"ok\n"
            case b"/readyz" if self._is_ready():
                return HTTPStatus.OK, b"ready\n"
            case b"/readyz":
                return HTTPStatus.SERVICE_UNAVAILABLE, b"starting or stopping\n"
            case b"/metrics" if OPEN_METRICS_TYPE.encode() in head:
                return HTTPStatus.OK, await self._metrics(True) + OPEN_METRICS_END
            case b"/metrics":
                return HTTPStatus.OK, await self._metrics(False)
            case b"/tail" if self._hand_over(connection, head):
                return None
            case b"/tail":
                return HTTPStatus.SERVICE_UNAVAILABLE, b"The recorder is restarting.\n"
        return HTTPStatus.NOT_FOUND, b"This is tracetap's admin port: /healthz, /readyz, /metrics, /tail.\n"


def _response(status: HTTPStatus, body: bytes, *, with_body: bool) -> bytes:
    kind = (
        f"{OPEN_METRICS_TYPE}; version=1.0.0; charset=utf-8"
        if body.endswith(OPEN_METRICS_END)
        else CONTENT_TYPE
    )
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\n"
        f"Content-Type: {kind}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + (body if with_body else b"")
