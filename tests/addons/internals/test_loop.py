"""The short way. Without it every other test still passes, only slower."""

import asyncio
import socket

import pytest

from tracetap_addons.chunked import LAST_CHUNK, chunk
from tracetap_addons.internals.loop import FAST_READERS, new_loop
from tracetap_addons.internals.relay import Gate

HEAD = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Ends(asyncio.Protocol):
    """Both mitmproxy and the client, as a gate sees them."""

    def __init__(self):
        self.heard = asyncio.Queue()

    def data_received(self, data):
        self.heard.put_nowait(data)

    def connection_lost(self, exc):
        self.heard.put_nowait("closed")

    def relay(self, data):
        self.heard.put_nowait(data)
        return True


def refuse(payload):
    if payload == b"bug":
        raise ValueError
    return payload


@pytest.mark.parametrize(
    ("last", "heard"), [(LAST_CHUNK, LAST_CHUNK), (None, "closed"), (chunk(b"bug"), "closed")], ids=str
)
def test_events_go_round_asyncio_until_the_reply_ends_however_it_ends(last, heard):
    async def stream(engine, ours):
        transport, ends = await asyncio.get_running_loop().create_connection(Ends, sock=ours)
        gate = Gate(transport, ends)
        gate.expect_reply()
        engine.send(HEAD)
        assert await ends.heard.get() == HEAD
        gate.release(True, refuse)
        gate.data_received = pytest.fail
        engine.send(chunk(b"event"))
        assert await ends.heard.get() == chunk(b"event")
        engine.send(last) if last else engine.close()
        assert await ends.heard.get() == heard
        assert not FAST_READERS
        transport.close()

    engine, ours = socket.socketpair()
    with engine:
        asyncio.run(asyncio.wait_for(stream(engine, ours), 30), loop_factory=new_loop)
