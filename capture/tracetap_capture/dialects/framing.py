"""From a body's timed chunks to its timed events.

Invariants: the events do not depend on where the chunks were cut, and no byte is scanned twice.
An event's time is that of the chunk which completed it.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator

import brotli
import zstandard

from tracetap_capture.dialects.loose import TooLargeError, UnreadableError

type Timed = tuple[float, bytes]

_CR, _LF = b"\r\n"  # As numbers, for which `in` is ten times as quick.
_INFLATE_STEP_BYTES = 512  # At zstd's best ratio, this much inflates to 16 MB.


def inflate(chunks: Iterable[Timed], encoding: str | None, limit_bytes: int) -> Iterable[Timed]:
    """Undo a Content-Encoding, refusing what grows past the limit."""
    name = (encoding or "identity").strip().lower()
    return chunks if name == "identity" else _inflate(chunks, _inflater(name, limit_bytes), limit_bytes)


def _inflater(encoding: str, limit_bytes: int) -> Callable[[bytes], bytes]:
    if encoding in ("gzip", "x-gzip", "deflate"):
        return zlib.decompressobj(zlib.MAX_WBITS | 32).decompress
    if encoding == "zstd":
        return zstandard.ZstdDecompressor().decompressobj(read_across_frames=True).decompress
    if encoding == "br":
        decompressor = brotli.Decompressor()
        return lambda data: decompressor.process(data, output_buffer_limit=limit_bytes + 1)
    raise UnreadableError("unknown content encoding")


def _inflate(chunks: Iterable[Timed], step: Callable[[bytes], bytes], room: int) -> Iterator[Timed]:
    for at_s, chunk in chunks:
        for start in range(0, len(chunk), _INFLATE_STEP_BYTES):
            try:
                piece = step(chunk[start : start + _INFLATE_STEP_BYTES])
            except (zlib.error, zstandard.ZstdError, brotli.error):
                raise UnreadableError("damaged compression") from None
            if (room := room - len(piece)) < 0:
                raise TooLargeError("inflates past the capture limit")
            yield at_s, piece


class _Lines:
    """Lines that end in LF, CRLF or CR."""

    def __init__(self) -> None:
        self.unfinished: list[bytes] = []
        self.after_cr = False

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        if not chunk:
            return
        skip = self.after_cr and chunk.startswith(b"\n")
        self.after_cr = chunk.endswith(b"\r")
        for line in chunk[skip:].splitlines(keepends=True):
            self.unfinished.append(line)
            if line.endswith((b"\n", b"\r")):
                yield b"".join(self.unfinished).rstrip(b"\r\n")
                self.unfinished.clear()


def sse_events(chunks: Iterable[Timed]) -> Iterator[Timed]:
    """The data of each server-sent event, that of an unterminated last one included."""
    lines, at_s = _Lines(), 0.0
    data: list[bytes] = []
    between_events = True
    for at_s, chunk in chunks:
        # Nearly every chunk is whole events of one line each, and most are just one.
        if between_events and chunk.startswith(b"data: ") and chunk.endswith(b"\n\n") and _CR not in chunk:
            if _LF not in (event := chunk[6:-2]):
                yield at_s, event
                continue
            whole = event.split(b"\n\ndata: ")
            if chunk.count(b"\n") == 2 * len(whole):
                for event in whole:
                    yield at_s, event
                continue
        for line in lines.feed(chunk):
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
            elif data and not line:
                yield at_s, b"\n".join(data)
                data.clear()
        between_events = not (data or lines.unfinished or lines.after_cr)
    if (rest := b"".join(lines.unfinished)).startswith(b"data:"):
        data.append(rest[5:].removeprefix(b" "))
    if data:
        yield at_s, b"\n".join(data)


def ndjson_events(chunks: Iterable[Timed]) -> Iterator[Timed]:
    lines, at_s = _Lines(), 0.0
    for at_s, chunk in chunks:
        for line in lines.feed(chunk):
            yield at_s, line
    yield at_s, b"".join(lines.unfinished)
