"""HTTP/1.1's chunked framing, taken off a body that arrives cut anywhere."""

import re
from enum import Enum, auto

MAX_LINE_BYTES = 16 * 2**10
LAST_CHUNK = b"0\r\n\r\n"

_SIZE_LINE = re.compile(rb"([0-9a-fA-F]{1,16})[ \t]*(?:;[^\r\n]*)?\r\n")


class _Line(Enum):
    SIZE = auto()
    CHUNK_END = auto()
    TRAILER = auto()


def chunk(payload: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(payload), payload)


class Dechunker:
    """Extensions and trailers are dropped. Feed it no more once it is `over`."""

    def __init__(self) -> None:
        self.over = False  # the body has ended, or its framing is `broken`
        self.broken = False
        self.rest = b""  # what came after the body's end
        self._next_line = _Line.SIZE
        self._line = b""  # the start of an unfinished line
        self._left_bytes = 0  # of the current chunk's payload

    def feed(self, data: bytes) -> bytes:
        """The payload in `data`."""
        # Nearly every read of a token stream is exactly one whole chunk.
        if self._next_line is _Line.SIZE and not self._line and (size := _SIZE_LINE.match(data)):
            payload = data[size.end() : -2]
            if 0 < len(payload) == int(size[1], 16) and data.endswith(b"\r\n"):
                return payload
        return self._walk(data)

    def _walk(self, data: bytes) -> bytes:
        pieces, at = [], 0
        while at < len(data) and not self.over:
            if self._left_bytes:
                pieces.append(data[at : at + self._left_bytes])
                self._left_bytes -= len(pieces[-1])
                at += len(pieces[-1])
                continue
            end = data.find(b"\n", at) + 1 or len(data)
            self._line, at = self._line + data[at:end], end
            if len(self._line) > MAX_LINE_BYTES:
                self.over = self.broken = True
            elif self._line.endswith(b"\n"):
                self._take(self._line)
                self._line = b""
        self.rest = data[at:]
        return b"".join(pieces)

    def _take(self, line: bytes) -> None:
        if self._next_line is _Line.TRAILER:
            self.over = not line.strip()
        elif self._next_line is _Line.CHUNK_END and line == b"\r\n":
            self._next_line = _Line.SIZE
        elif self._next_line is _Line.SIZE and (size := _SIZE_LINE.fullmatch(line)):
            self._left_bytes = int(size[1], 16)
            self._next_line = _Line.CHUNK_END if self._left_bytes else _Line.TRAILER
        else:
            self.over = self.broken = True
