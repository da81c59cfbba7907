"""From the bytes of a body to its events, chunk by chunk.

Invariants: the events do not depend on where the chunks were cut, and no byte is scanned twice.
"""

import re
import zlib
from collections.abc import Callable, Iterator
from typing import Literal

import brotli
import orjson
import zstandard

from tracetap_capture.dialects.untrusted_json import TooLargeError, UnreadableError, parse_object

type Framing = Literal["sse", "ndjson", "whole"]

_CR, _LF = b"\r\n"  # As integers, `in` finds them ten times as fast.
_INFLATE_STEP_BYTES = 512  # At zstd's best ratio, this much inflates to 16 MB.
_SSE_START = re.compile(rb"\s*(data|event):")
_SSE_OTHER_START = re.compile(rb"\s*(error|id|retry|):")
_FIRST_JSON_LINE = re.compile(rb"\s*\{[^\n]*(\n\s*(\S)?)?")
_LONGEST_FIELD_NAME = len(b"retry:")


def detect_framing(start: bytes, content_type: str, *, failed: bool, is_all: bool) -> Framing | None:
    """Tell the framing from the start of a body, or return None if more of it is needed.

    Gateways drop or change the content type, so it only settles what the body leaves open.
    """
    declared = content_type.partition(";")[0].strip().lower()
    if _SSE_START.match(start) or (not failed and _SSE_OTHER_START.match(start)):
        return "sse"
    if line := _FIRST_JSON_LINE.match(start):
        if line[2]:
            return "ndjson" if line[2] == b"{" and start[: line.start(1)].rstrip().endswith(b"}") else "whole"
        is_stream = "ndjson" in declared and not failed
        return None if not is_all else "ndjson" if is_stream else "whole"
    if len(start.lstrip()) < _LONGEST_FIELD_NAME and not is_all:
        return None
    if failed:
        return "whole"
    return "sse" if declared == "text/event-stream" else "ndjson" if "ndjson" in declared else "whole"


class Inflater:
    """Undoes a Content-Encoding. Raises TooLargeError if one chunk grows past the limit."""

    def __init__(self, encoding: str | None, limit_bytes: int) -> None:
        name = (encoding or "identity").strip().lower()
        self._step = None if name == "identity" else _decompressor(name, limit_bytes)
        self._limit_bytes = limit_bytes

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(self._pieces(self._step, chunk)) if self._step else chunk

    def _pieces(self, step: Callable[[bytes], bytes], chunk: bytes) -> Iterator[bytes]:
        room = self._limit_bytes
        for start in range(0, len(chunk), _INFLATE_STEP_BYTES):
            try:
                piece = step(chunk[start : start + _INFLATE_STEP_BYTES])
            except (zlib.error, zstandard.ZstdError, brotli.error):
                raise UnreadableError("damaged compression") from None
            if (room := room - len(piece)) < 0:
                raise TooLargeError("inflates past the capture limit")
            yield piece


def _decompressor(encoding: str, limit_bytes: int) -> Callable[[bytes], bytes]:
    if encoding in ("gzip", "x-gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
    if encoding == "zstd":
        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    if encoding == "br":
        decompressor = brotli.Decompressor()
        return lambda data: decompressor.process(data, output_buffer_limit=limit_bytes + 1)
    raise UnreadableError("unknown content encoding")


class LineFramer:
    """Each line is an event. Lines end in LF, CRLF or CR."""

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._after_cr = False

    @property
    def held_bytes(self) -> int:
        return len(self._unfinished)

    @property
    def at_line_start(self) -> bool:
        return not (self._unfinished or self._after_cr)

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk[skip:].splitlines()
        rest = b"" if chunk.endswith((b"\n", b"\r")) else lines.pop()
        if lines and self._unfinished:
            lines[0], self._unfinished = bytes(self._unfinished + lines[0]), bytearray()
        self._unfinished += rest
        return lines

    def end(self) -> list[bytes]:
        """The last event, if the body ended without a line break."""
        return [bytes(self._unfinished)] if self._unfinished else []


class SseFramer:
    """Gives the data of each server-sent event. An error, however it is sent, becomes `{"error": ...}`."""

    def __init__(self) -> None:
        self._lines = LineFramer()
        self._data = bytearray()  # the unfinished event's data, with a line break after each line
        self._is_error = False
        self.is_between_events = True

    @property
    def held_bytes(self) -> int:
        return self._lines.held_bytes + len(self._data)

    def feed(self, chunk: bytes) -> list[bytes]:
        if self.is_between_events and (events := _one_line_events(chunk)):
            return events
        # A large read starts and ends in the middle of an event, and has whole ones in between.
        start, end = chunk.find(b"\n\n") + 2, chunk.rfind(b"\n\n") + 2
        if start < end and (events := _one_line_events(chunk[start:end])):
            return self._by_line(chunk[:start]) + events + self._by_line(chunk[end:])
        return self._by_line(chunk)

    def end(self) -> list[bytes]:
        """The last event, if the body ended without a blank line."""
        return self._by_line(b"\n\n\n")

    def _by_line(self, chunk: bytes) -> list[bytes]:
        events = []
        for line in self._lines.feed(chunk):
            name, _, value = line.partition(b":")
            if name in (b"data", b"error"):
                self._data += value.removeprefix(b" ") + b"\n"
                self._is_error |= name == b"error"
            elif name == b"event":
                self._is_error = value.strip() == b"error"
            elif line.startswith(b"{") and not self._data:  # Some servers end a failed stream with bare JSON.
                events.append(line)
            elif not line:
                if data := bytes(self._data[:-1]):
                    events.append(_as_error(data) if self._is_error else data)
                self._data, self._is_error = bytearray(), False
        self.is_between_events = self._lines.at_line_start and not (self._data or self._is_error)
        return events


def _one_line_events(chunk: bytes) -> list[bytes] | None:
    """The fast path: nearly every chunk is one whole event of one line, or several of them."""
    if not (chunk.startswith(b"data: ") and chunk.endswith(b"\n\n")) or _CR in chunk:
        return None
    if _LF not in (data := chunk[6:-2]):
        return [data] if data else None
    events = data.split(b"\n\ndata: ")
    return events if data.count(b"\n") == 2 * (len(events) - 1) and all(events) else None


def _as_error(data: bytes) -> bytes:
    try:
        event = parse_object(data)
    except UnreadableError:
        return orjson.dumps({"error": data.decode(errors="replace")})
    return data if event.get("error") or event.get("type") == "error" else b'{"error":%b}' % data
