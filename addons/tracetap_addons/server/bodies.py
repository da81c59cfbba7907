"""The three ways in which an HTTP/1 body ends, each read from bytes that arrive cut anywhere."""

import re

MAX_LINE_BYTES = 16 * 2**10
LAST_CHUNK = b"0\r\n\r\n"

_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n")
_SIZE, _CHUNK_END, _TRAILER = "size", "chunk end", "trailer"  # the kinds of line


def chunk(payload: bytes) -> bytes:
    """Frame a payload as one chunk.

    An empty payload gives no bytes, since an empty chunk would end the body.
    """
    return payload and b"%x\r\n%b\r\n" % (len(payload), payload)


class Body:
    over = False  # The body has ended, or its framing is `broken`. Feed it no more bytes.
    broken = False
    rest = b""  # what came after the body's end

    def feed(self, data: bytes) -> bytes:
        """Return the payload that `data` contains."""
        raise NotImplementedError


class UnframedBody(Body):
    """A body that ends when its connection closes."""

    def feed(self, data: bytes) -> bytes:
        return data


class SizedBody(Body):
    def __init__(self, size: int) -> None:
        self._left_bytes, self.over = size, not size

    def feed(self, data: bytes) -> bytes:
        if len(data) >= self._left_bytes:
            data, self.rest, self.over = data[: self._left_bytes], data[self._left_bytes :], True
        self._left_bytes -= len(data)
        return data


class ChunkedBody(Body):
    """A body in chunked encoding. Extensions and trailers are dropped."""

    def __init__(self) -> None:
        self._next_line = _SIZE
        self._line = b""  # the start of an unfinished line
        self._left_bytes = 0  # of the current chunk's payload

    @property
    def is_between_chunks(self) -> bool:
        return self._next_line == _SIZE and not (self._line or self.over)

    def feed(self, data: bytes) -> bytes:
        pieces: list[bytes] = []
        at = 0
        while at < len(data) and not self.over:
            if self._next_line == _SIZE and not self._line and (size := _SIZE_LINE.match(data, at)):
                start = size.end()
                end = start + int(size[1], 16)
                if end > start and data[end : end + 2] == b"\r\n":
                    pieces.append(data[start:end])
                    at = end + 2
                    continue
            at = self._step(data, at, pieces)
        self.rest = data[at:]
        return b"".join(pieces)

    def _step(self, data: bytes, at: int, pieces: list[bytes]) -> int:
        """Take what `data` has of the current payload or line, and return where that ends."""
        if self._left_bytes:
            pieces.append(data[at : at + self._left_bytes])
            self._left_bytes -= len(pieces[-1])
            return at + len(pieces[-1])
        end = data.find(b"\n", at) + 1 or len(data)
        self._line += data[at:end]
        if len(self._line) > MAX_LINE_BYTES:
            self.over = self.broken = True
        elif self._line.endswith(b"\n"):
            self._take(self._line)
            self._line = b""
        return end

    def _take(self, line: bytes) -> None:
        if self._next_line == _TRAILER:
            self.over = not line.strip()
        elif self._next_line == _CHUNK_END and line == b"\r\n":
            self._next_line = _SIZE
        elif self._next_line == _SIZE and (size := _SIZE_LINE.fullmatch(line)):
            self._left_bytes = int(size[1], 16)
            self._next_line = _CHUNK_END if self._left_bytes else _TRAILER
        else:
            self.over = self.broken = True
