"""An engine whose every byte a test decides, and a client that shows every byte it gets."""

import http.client
import json
import secrets
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from tests.support.processes import wait_for

CHAT = "/v1/chat/completions"
WAIT_S = 60
STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
UNFRAMED_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n"
LAST_CHUNK = b"0\r\n\r\n"
DONE = b"data: [DONE]\n\n"
COUNTS = {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


def event(text=None, finish=None):
    choice = {"index": 0, "delta": {} if text is None else {"content": text}, "finish_reason": finish}
    return b"data: %b\n\n" % json.dumps({"choices": [choice]}, ensure_ascii=False).encode()


STOP = event(finish="stop")
USAGE = b"data: %b\n\n" % json.dumps({"choices": [], "usage": COUNTS}).encode()


def chunk(payload):
    return b"%x\r\n%b\r\n" % (len(payload), payload)


def chat(text="Hello", **fields):
    return json.dumps({"model": "m", "messages": [{"role": "user", "content": text}], **fields}).encode()


def answer(text="Hi"):
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return json.dumps({"choices": [choice], "usage": COUNTS}).encode()


def reply(body, status="200 OK", headers="Content-Type: application/json\r\n"):
    return f"HTTP/1.1 {status}\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body


def stream(*events):
    return STREAM_HEAD + b"".join(map(chunk, events)) + LAST_CHUNK


class Visit(socketserver.StreamRequestHandler):
    """One connection to the engine. A script gets it with a request's `line`, `headers` and `body`."""

    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError, ValueError):
            while line := self.rfile.readline():
                self.line, self.headers = (
                    line.strip().decode("latin-1"),
                    http.client.parse_headers(self.rfile),
                )
                self.body = self._read_body()
                self.server.answer(self)

    def send(self, data):
        self.connection.sendall(data)

    def hang_up(self, reset=False):
        if reset:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def wait_for_close(self):
        with suppress(ConnectionResetError):
            self.rfile.read()

    def _read_body(self):
        if "Transfer-Encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline(), 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)


class Call:
    """One request's script, and what the engine saw of it. Its trace id leads to both, and to its record."""

    def __init__(self, script):
        self.trace_id = secrets.token_hex(16)
        self.script = script if callable(script) else lambda visit: visit.send(script)
        self.runs = 0
        self.arrived, self.finished = threading.Event(), threading.Event()

    def record(self, sidecar):
        """Its one record."""
        [record] = wait_for(
            lambda: [r for r in sidecar.records() if r["trace_id"] == self.trace_id], "a record"
        )
        return record


class WireEngine(socketserver.ThreadingTCPServer):
    daemon_threads = allow_reuse_address = True
    request_queue_size = 4096

    def __init__(self, port, tls):
        super().__init__(("127.0.0.1", port), Visit)
        self.url = f"{'https://localhost' if tls else 'http://127.0.0.1'}:{self.server_address[1]}"
        self.calls = {}
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def expect(self, script=None):
        """`script` is the reply's bytes, or a function that takes the `Visit`."""
        call = Call(reply(answer()) if script is None else script)
        self.calls[call.trace_id] = call
        return call

    def answer(self, visit):
        """A request that tests trace ids names its call in `x-call`."""
        call = self.calls.get(visit.headers.get("x-call") or visit.headers.get("x-trace-id"))
        if not call:
            return visit.send(reply(b"{}", "404 Not Found"))
        call.line, call.headers, call.body = visit.line, visit.headers, visit.body
        call.port, call.runs = visit.client_address[1], call.runs + 1
        call.arrived.set()
        try:
            return call.script(visit)
        finally:
            call.finished.set()


@contextmanager
def wire_engine(port=0, tls=None):
    with WireEngine(port, tls) as engine:
        threading.Thread(target=engine.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield engine
        finally:
            engine.shutdown()


class Client(http.client.HTTPConnection):
    """One connection, which is never silently opened again."""

    auto_open = False

    def __init__(self, url, tls=None):
        super().__init__(urlsplit(url).netloc, timeout=WAIT_S)
        self.connect()
        if tls:
            self.sock = tls.wrap_socket(self.sock, server_hostname="localhost")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def begin(self, call, body=None, path=CHAT, method="POST", headers=None):
        body = chat() if body is None and method == "POST" else body
        self.request(method, path, body, {"x-trace-id": call.trace_id} if headers is None else headers)

    def ask(self, call, *args, **options):
        """The reply, with its body still to be read."""
        self.begin(call, *args, **options)
        return self.getresponse()

    def read_to_close(self):
        with self.sock.makefile("rb") as incoming:
            return incoming.read()
