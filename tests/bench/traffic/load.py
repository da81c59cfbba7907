"""The benchmark's clients. They parse next to nothing, to leave the cores to the proxies."""

import asyncio
import gc
import re
import time
from itertools import pairwise

import orjson

from tests.bench.traffic.text import prompt
from tests.support.wire_engine import CHAT, LAST_CHUNK

API_KEY = "sk-benchmark"
PROMPT_BYTES = 4096
READ_BUFFER = memoryview(bytearray(2**18))
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")


def request(prompt_bytes=PROMPT_BYTES, events=None, rate=None, events_per_write=1, messages=None):
    """A plain request, or one for a stream of `events` writes at `rate` a second."""
    fields = {"stream": True, "max_tokens": events, "seed": rate} if events else {}
    if events_per_write > 1:
        fields["top_k"] = events_per_write
    messages = messages or [{"role": "user", "content": prompt(prompt_bytes)}]
    body = orjson.dumps({"model": "bench", "messages": messages} | fields)
    return (
        f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {API_KEY}\r\n"
        f"User-Agent: OpenAI/Python 1.35.0\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    ).encode() + body


class Client(asyncio.BufferedProtocol):
    @classmethod
    async def to(cls, port):
        return (await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port))[1]

    def connection_made(self, transport):
        self.transport, self.finished = transport, None

    async def ask(self, wire):
        """When each event came, or the whole of a plain reply. Raises unless the reply is a whole 200."""
        self.times_s, self.left_bytes, self.tail = [], None, b""
        self.finished = asyncio.get_running_loop().create_future()
        self.transport.write(wire)
        await self.finished
        return self.times_s

    def get_buffer(self, _):
        return READ_BUFFER

    def buffer_updated(self, size):
        now, data = time.perf_counter(), bytes(READ_BUFFER[:size])
        if not self.tail:
            if not data.startswith(b"HTTP/1.1 200"):
                return self.finished.set_exception(RuntimeError(data[:300]))
            if length := _LENGTH.search(data):
                self.left_bytes = data.index(b"\r\n\r\n") + 4 + int(length[1])
        self.times_s += [now] * (self.tail[-6:] + data).count(b"data: {")
        self.tail = (self.tail + data)[-7:]
        if self.left_bytes is not None:
            self.left_bytes -= size
        if self.left_bytes == 0 or self.tail == b"\r\n" + LAST_CHUNK:
            self.finished.set_result(None)
        return None

    def connection_lost(self, error):
        if self.finished and not self.finished.done():
            self.finished.set_exception(RuntimeError("the reply was cut"))


def run(coroutine):
    """Without the collector, whose pauses in this process would count against a proxy."""
    gc.disable()
    try:
        return asyncio.run(coroutine)
    finally:
        gc.enable()


async def alone(port, wire, delay_s=0):
    await asyncio.sleep(delay_s)
    client = await Client.to(port)
    try:
        return await client.ask(wire)
    finally:
        client.transport.close()


def at_once(port, wires):
    async def all_at_once():
        await asyncio.gather(*(alone(port, wire) for wire in wires))

    run(all_at_once())


def streams(port, count, events, rate, spread_s=1.0, beside=()):
    """Run streams that start over `spread_s`, and one of `beside` each second. Returns the gaps in ms."""
    wires = [request(events=events, rate=rate) for _ in range(count)]

    async def all_at_once():
        timed = [alone(port, wire, spread_s * index / count) for index, wire in enumerate(wires)]
        return await asyncio.gather(*timed, *(alone(port, wire, 0.5 + at) for at, wire in enumerate(beside)))

    times_s = run(all_at_once())[:count]
    assert all(len(times) >= events for times in times_s), "a stream lacks events"
    return [(later - earlier) * 1000 for times in times_s for earlier, later in pairwise(times[:events])]


def in_turn(port, wires, connections=1):
    """Send `wires` on kept-alive connections, each after the last reply. Returns the latencies in ms."""
    waiting, latencies_ms = iter(wires), []

    async def one_connection():
        client = await Client.to(port)
        for wire in waiting:
            started_s = time.perf_counter()
            await client.ask(wire)
            latencies_ms.append((time.perf_counter() - started_s) * 1000)
        client.transport.close()

    async def all_connections():
        await asyncio.gather(*(one_connection() for _ in range(connections)))

    run(all_connections())
    return latencies_ms
