"""A target that costs next to nothing: `python -m tests.bench.paced_target PORT EVENTS SECONDS ARRIVALS`.

Each reply is a stream of so many events over so many seconds. Each request's arrival, by the kernel's clock
and so free of this process's own delays, is a line in the file ARRIVALS.
"""

import heapq
import itertools
import re
import resource
import selectors
import socket
import struct
import sys
import time
from contextlib import suppress

SO_TIMESTAMPNS = 35
MODEL = "paced"
_LENGTH = re.compile(rb"content-length: *(\d+)", re.I)
_MODELS = b'{"data":[{"id":"%b"}]}' % MODEL.encode()
_STREAM_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_EVENT = b'data: {"id":"1","object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":" one"}'


def _chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


def serve(port, events, seconds, arrivals):
    usage = b'"usage":{"prompt_tokens":128,"completion_tokens":%d}' % events
    middle = _chunk(_EVENT + b"}]}\n\n")
    last = _chunk(_EVENT + b',"finish_reason":"length"}],%b}\n\ndata: [DONE]\n\n' % usage) + _chunk(b"")
    listener = socket.create_server(("127.0.0.1", port), backlog=4096)
    listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    selector, timers, numbers = selectors.DefaultSelector(), [], itertools.count()
    selector.register(listener, selectors.EVENT_READ)

    def read(client, unread):
        data, stamps, *_ = client.recvmsg(65536, 64)
        if not data:
            raise ConnectionError
        unread += data
        head, blank, body = unread.partition(b"\r\n\r\n")
        if not blank or ((length := _LENGTH.search(head)) and len(body) < int(length[1])):
            return
        unread.clear()
        if head.startswith(b"POST"):
            whole, nanoseconds = struct.unpack("ll", stamps[0][2])
            arrivals.write(b"%d.%09d\n" % (whole, nanoseconds))
            client.send(_STREAM_HEAD)
            heapq.heappush(timers, (time.monotonic() + seconds / events, next(numbers), client, events))
        else:
            client.send(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(_MODELS), _MODELS))

    while True:
        for key, _ in selector.select(max(0, timers[0][0] - time.monotonic()) if timers else None):
            if key.fileobj is listener:
                selector.register(listener.accept()[0], selectors.EVENT_READ, bytearray())
                continue
            try:
                read(key.fileobj, key.data)
            except ConnectionError:
                selector.unregister(key.fileobj)
                key.fileobj.close()
        while timers and timers[0][0] <= time.monotonic():
            due, number, client, left = heapq.heappop(timers)
            with suppress(OSError):
                client.send(middle if left > 1 else last)
                if left > 1:
                    heapq.heappush(timers, (due + seconds / events, number, client, left - 1))


if __name__ == "__main__":
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    with open(sys.argv[4], "wb", buffering=0) as file:  # noqa: PTH123
        serve(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), file)
