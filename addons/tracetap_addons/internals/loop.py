"""The proxy's event loop: asyncio's own, with a short way for the sockets of relayed streams.

asyncio takes six calls to get from a readable socket to its protocol, which together cost as much as all
that we do with an event. The socket stays registered as usual, so pausing and closing work as ever.
"""

import asyncio
import selectors
import socket
from collections.abc import Callable

# By descriptor: a function that reads the socket, and says whether that left nothing for asyncio to do.
# It must not raise, and its entry must go before the socket is closed.
FAST_READERS: dict[int, Callable[[], bool]] = {}


class _Selector(selectors.DefaultSelector):
    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return [
            (key, events)
            for key, events in super().select(timeout)
            if not (events == selectors.EVENT_READ and (read := FAST_READERS.get(key.fd)) and read())
        ]


def new_loop() -> asyncio.AbstractEventLoop:
    return asyncio.SelectorEventLoop(_Selector())


def plain_socket(transport: asyncio.BaseTransport) -> socket.socket | None:
    """The socket beneath a transport, unless TLS lies between them."""
    return getattr(transport, "_sock", None)
