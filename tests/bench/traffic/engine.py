"""The benchmark's engine. It poses as vLLM, so that tracetap scrapes it and asks it for usage.

A request's `max_tokens` is the number of writes and its `seed` is their rate a second, because LiteLLM
passes both on. `top_k` is the number of events in a write. Streams of one rate step together, as the requests
of a batch do.
"""

import asyncio
import json
import random
import re
import sys
import time
from pathlib import Path

from tests.bench.traffic.text import WORDS
from tests.support.wire_engine import DONE, LAST_CHUNK, STREAM_HEAD, chunk, reply

PLAIN_WORDS = 100
_FIELD = re.compile(rb'"(max_tokens|seed|top_k|stream|include_usage)":\s*(\d+|true)')
_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
_COMMON = {"id": "chatcmpl-85f28a032577cd3c", "created": 1798195105, "model": "bench"}
_USAGE = {
    "usage": {"prompt_tokens": 1000, "completion_tokens": 300, "total_tokens": 1300},
    "metrics": {"queue_time_ms": 1.0, "time_to_first_token_ms": 20.0, "generation_time_ms": 3000.0},
}


def _json(**fields):
    return json.dumps(_COMMON | fields, separators=(",", ":")).encode()


def _event(**fields):
    return chunk(b"data: %b\n\n" % _json(object="chat.completion.chunk", **fields))


def _delta(delta, finish=None):
    choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish, "token_ids": None}
    return _event(choices=[choice], kv_transfer_params=None)


_METRICS = (
    (Path(__file__).parents[2] / "wire/vllm/metrics.response.http").read_bytes().partition(b"\r\n\r\n")[2]
)
PAGES = {
    b"/v1/models": reply(b'{"data":[{"id":"bench","owned_by":"vllm"}]}'),
    b"/version": reply(b'{"version":"0.33.0"}'),
    b"/metrics": reply(_METRICS, headers="Content-Type: text/plain; version=0.0.4\r\n"),
}
# No numbers: by chance they would form an account number, and a scrubbed reply has fewer words to count.
TOKENS = [_delta({"content": f" {word}"}) for word in WORDS if word.isalpha()]
STOP, USAGE = _delta({}, "stop"), _event(choices=[], **_USAGE)
_MESSAGE = {"role": "assistant", "content": " ".join(WORDS[:PLAIN_WORDS])}
PLAIN = reply(
    _json(
        object="chat.completion",
        choices=[{"index": 0, "message": _MESSAGE, "finish_reason": "stop"}],
        **_USAGE,
    )
)
batches = {}  # rate: the streams that run at it


def step(rate, due_s):
    batches[rate] = [stream for stream in batches[rate] if stream.send_next()]
    if batches[rate]:
        due_s = max(due_s + 1 / rate, time.monotonic())
        asyncio.get_running_loop().call_at(due_s, step, rate, due_s)


class Connection(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.received = transport, bytearray()
        self.position = id(self) // 64

    def data_received(self, data):
        self.received += data
        if (head_end := self.received.find(b"\r\n\r\n")) < 0:
            return
        length = _LENGTH.search(self.received, 0, head_end)
        if len(self.received) < head_end + 4 + (int(length[1]) if length else 0):
            return
        request, self.received = self.received, bytearray()
        if request.startswith(b"GET"):
            self.transport.write(PAGES.get(bytes(request.split()[1])) or reply(b"{}", "404 Not Found"))
        else:  # The fields lie before or after the prompt, which is not worth searching.
            self.answer(dict(_FIELD.findall(bytes(request[head_end : head_end + 200] + request[-200:]))))

    def answer(self, fields):
        if b"stream" not in fields:
            self.transport.write(PLAIN)
            return
        self.left, rate = int(fields[b"max_tokens"]), int(fields[b"seed"])
        self.per_write = int(fields.get(b"top_k", 1))
        self.ending = (USAGE if b"include_usage" in fields else b"") + chunk(DONE) + LAST_CHUNK
        self.transport.write(STREAM_HEAD)
        batches.setdefault(rate, []).append(self)
        if len(batches[rate]) == 1:
            asyncio.get_running_loop().call_soon(step, rate, time.monotonic())

    def send_next(self):
        """Returns whether more is to come."""
        self.left -= 1
        self.position += 1
        if not self.left:
            self.transport.write(STOP + self.ending)
        elif self.per_write == 1:
            self.transport.write(TOKENS[self.position % len(TOKENS)])
        else:
            self.transport.write(b"".join(random.choices(TOKENS, k=self.per_write)))
        return self.left and not self.transport.is_closing()


async def serve(port):
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
