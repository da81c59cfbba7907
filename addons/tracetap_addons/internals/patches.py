"""Changes to mitmproxy and asyncio that no subclass can make. They hold for the whole proxy process."""

import copy
from asyncio import selector_events, sslproto

import h11
from h11._readers import ChunkedReader
from h11._receivebuffer import ReceiveBuffer
from mitmproxy.http import MessageData
from mitmproxy.proxy.context import Context
from mitmproxy.proxy.layers.http import _http1

READ_BYTES = 64 * 2**10


class _ReaderWithoutTrailers(ChunkedReader):
    def __call__(self, buf: ReceiveBuffer) -> h11.Data | h11.EndOfMessage | None:
        event = super().__call__(buf)
        return h11.EndOfMessage() if isinstance(event, h11.EndOfMessage) else event


def _fork(context: Context) -> Context:
    forked = copy.copy(context)
    forked.layers = context.layers.copy()
    return forked


_PATCHES: list[tuple[object, str, object]] = [
    # On a trailer mitmproxy raises NotImplementedError, and the client hangs.
    (_http1, "ChunkedReader", _ReaderWithoutTrailers),
    # These two are a tenth of a request's CPU: a throwaway `Server` for each fork, and type checks.
    (Context, "fork", _fork),
    (MessageData, "__post_init__", lambda _: None),
    # asyncio takes 256 KB for each read, however little comes, and that size costs malloc system calls.
    (selector_events._SelectorTransport, "max_size", READ_BYTES),  # type: ignore[attr-defined]
    (sslproto.SSLProtocol, "max_size", READ_BYTES),
]


def apply_patches() -> None:
    for owner, name, value in _PATCHES:
        setattr(owner, name, value)
