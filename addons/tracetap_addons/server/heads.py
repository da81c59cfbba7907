"""Reading and writing the heads of HTTP/1 messages, with mitmproxy's parser."""

import re
from collections.abc import Callable

import orjson
from mitmproxy import http
from mitmproxy.net.http import http1
from mitmproxy.net.http.validate import validate_headers

from tracetap_addons.server.bodies import Body, ChunkedBody, SizedBody, UnframedBody

MAX_HEAD_BYTES = 128 * 2**10
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

request_head: Callable[[http.Request], bytes] = http1.assemble_request_head
reply_head: Callable[[http.Response], bytes] = http1.assemble_response_head

_HEAD_END = re.compile(rb"\n\r?\n")


class HeadTooLargeError(ValueError):
    pass


class HeadReader:
    """Collects the bytes of one head after another."""

    def __init__(self) -> None:
        self.held = bytearray()

    def feed(self, data: bytes) -> tuple[list[bytes], bytes] | None:
        """Take more bytes. Once the head is complete, return its lines and the bytes after it."""
        if self.held:
            seam = max(len(self.held) - 2, 0)
            self.held += data
            if _HEAD_END.search(self.held, seam):
                data, self.held = bytes(self.held), bytearray()
        if not self.held:
            data = data.lstrip(b"\r\n")  # Some clients send a line break after a body.
            if end := _HEAD_END.search(data, 0, MAX_HEAD_BYTES):
                lines = data[: end.start() + 1].replace(b"\r\n", b"\n").split(b"\n")
                return lines[:-1], data[end.end() :]
            self.held += data
        if len(self.held) > MAX_HEAD_BYTES:
            raise HeadTooLargeError
        return None


class Framing:
    """What a message's headers say about its body and its connection."""

    __slots__ = ("expects_continue", "is_chunked", "keeps_alive", "length")

    def __init__(self, message: http.Message) -> None:
        # One pass, since each lookup in mitmproxy's headers takes as long.
        self.is_chunked = self.expects_continue = False
        self.length: int | None = None
        options: list[bytes] = []
        for name, value in message.data.headers.fields:
            match name.lower():
                case b"content-length":
                    self.length = int(value)
                case b"transfer-encoding":
                    self.is_chunked = value.lower().endswith(b"chunked")
                case b"connection":
                    options += value.lower().replace(b",", b" ").split()
                case b"expect":
                    self.expects_continue = value.lower() == b"100-continue"
        is_default = message.data.http_version == b"HTTP/1.1"
        self.keeps_alive = b"close" not in options and (is_default or b"keep-alive" in options)

    def request_body(self) -> Body:
        return ChunkedBody() if self.is_chunked else SizedBody(self.length or 0)

    def reply_body(self, request: http.Request, reply: http.Response) -> Body:
        if request.data.method.upper() == b"HEAD" or reply.data.status_code in (101, 204, 304):
            return SizedBody(0)
        return UnframedBody() if self.length is None and not self.is_chunked else self.request_body()


def read_request(lines: list[bytes]) -> http.Request:
    """Raises ValueError for a head that is malformed or that servers could read in different ways."""
    request = http1.read_request_head(lines)
    validate_headers(request)
    if request.data.method.upper() == b"CONNECT" or request.data.scheme not in (b"", b"http", b"https"):
        raise ValueError("not a request for this server")
    return request


def read_reply(lines: list[bytes]) -> http.Response:
    """Raises ValueError, as `read_request` does."""
    reply = http1.read_response_head(lines)
    validate_headers(reply)
    return reply


def error_reply(status: int, message: str, code: str, headers: dict[str, str]) -> tuple[bytes, bytes]:
    """The head and the body of one of our own errors, in the shape of OpenAI's."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    body = orjson.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}})
    return reply_head(http.Response.make(status, body, {"content-type": "application/json", **headers})), body


def skip_type_checks() -> None:
    """Turn off mitmproxy's type checks of each field of each message, which take longer than parsing."""
    http.MessageData.__post_init__ = lambda _: None  # type: ignore[method-assign]
