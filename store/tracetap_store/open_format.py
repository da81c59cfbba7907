"""The format of an open segment, which stores text only once however many lines repeat it.

Each turn of a conversation repeats the turns before it. With many conversations at once, the previous turn
is too far back for zstd to find. So the writer cuts each line into blocks and replaces those that it has
already written with references. The file is a series of entries, one for each line:

    header   a skippable zstd frame that holds the size of the next frame, and its complement
    frame    a zstd frame with a checksum: [timestamp, session, copies] as JSON, a newline, the new text

A copy is [offset of an entry, start, end] in that entry's new text, and the line is its copies joined.
Copies point straight at text, never at other copies, so any line can be read without those before it.
"""

import hashlib
import io
import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple

import orjson
import zstandard
from ahocorasick_rs import BytesAhoCorasick
from cachetools import LRUCache

_MARK = struct.pack("<II", 0x184D2A5A, 8)
_HEADER = struct.Struct("<8sII")
_ALL_BITS = 2**32 - 1

# Blocks start again at each list and each message, so an edit in one does not shift the blocks after it.
_BLOCK_STARTS = BytesAhoCorasick([b'":[', b'{"role":'])
BLOCK, MIN_BLOCK = 4096, 256  # A shorter piece is not worth a reference.
MAX_KNOWN_BLOCKS = 400_000  # About 55 MB. Past this, the writer forgets them and writes their text again.
MAX_ENTRY_BYTES = 256 * 2**20
CACHE_BYTES = 16 * 2**20
_SEARCH_BYTES = 2**20


class Line(NamedTuple):
    data: bytes
    timestamp: str
    session: str | None = None


class Entry(NamedTuple):
    offset: int
    end: int
    timestamp: str
    session: str | None
    copies: list[list[int]]


class Damage(NamedTuple):
    """A range of the file that holds no readable line."""

    offset: int
    end: int


def is_open_format(file: IO[bytes]) -> bool:
    """False for plain zstd. An `.open` file is plain zstd in version 0.1, and in the last step of sealing."""
    position = file.tell()
    file.seek(0)
    start = file.read(len(zstandard.FRAME_HEADER))
    file.seek(position)
    return start != zstandard.FRAME_HEADER


class EntryEncoder:
    def __init__(self) -> None:
        self._known: dict[bytes, int] = {}  # A block's hash, to its entry's offset and its start, packed.
        self._compressor = zstandard.ZstdCompressor(write_checksum=True)

    def encode(self, line: Line, offset: int) -> bytes:
        """The entry for a line. Later entries refer to it, so it must be written at `offset`."""
        if len(self._known) > MAX_KNOWN_BLOCKS:
            self._known.clear()
        new_text, copies = bytearray(), list[list[int]]()
        for block in _blocks(line.data):
            here = place = offset << 32 | len(new_text)
            if len(block) >= MIN_BLOCK:
                place = self._known.setdefault(hashlib.sha256(block).digest()[:15], here)
            if place == here:
                new_text += block
            source, start = place >> 32, place & _ALL_BITS
            if copies and copies[-1][0] == source and copies[-1][2] == start:
                copies[-1][2] += len(block)
            else:
                copies.append([source, start, start + len(block)])
        head = orjson.dumps([line.timestamp, line.session, copies], option=orjson.OPT_APPEND_NEWLINE)
        frame = self._compressor.compress(head + new_text)
        return _HEADER.pack(_MARK, len(frame), len(frame) ^ _ALL_BITS) + frame


def _blocks(data: bytes) -> Iterator[memoryview]:
    view = memoryview(data)
    for start, end in pairwise([*_cuts(data), len(data)]):
        while end - start >= BLOCK + MIN_BLOCK:
            yield view[start : start + BLOCK]
            start += BLOCK
        yield view[start:end]


def _cuts(data: bytes) -> Iterator[int]:
    yield (last := 0)
    for is_message, start, _ in _BLOCK_STARTS.find_matches_as_indexes(data):
        # Short messages are merged, but never lists: the fields before a list differ from line to line.
        if start - last >= (MIN_BLOCK if is_message else 1):
            yield (last := start)


class EntryReader:
    """Reads the entries of a file that may still be growing."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.position = 0  # Where the next entry starts.
        self._decompressor = zstandard.ZstdDecompressor()
        self._texts: LRUCache[int, bytes] = LRUCache(CACHE_BYTES, lambda text: len(text) + 256)

    def scan(self) -> Iterator[Entry | Damage]:
        """What was added since the last scan. An entry that is only partly written is left for the next."""
        while True:
            try:
                found: Entry | Damage = self._read(self.position)[0]
            except EOFError:
                return
            except ValueError:
                found = Damage(self.position, self._next_mark(self.position + 1))
            self.position = found.end
            yield found

    def entry_at(self, offset: int) -> Entry:
        return self._read(offset)[0]

    def line(self, entry: Entry) -> bytes | None:
        """Rebuild an entry's line. None if some of its text is in a damaged entry."""
        try:
            texts = {
                source: memoryview(self._texts.get(source) or self._read(source)[1])
                for source in dict.fromkeys(source for source, _, _ in entry.copies)
            }
        except (ValueError, EOFError):
            return None
        return b"".join([texts[source][start:end] for source, start, end in entry.copies])

    def _read(self, offset: int) -> tuple[Entry, bytes]:
        """An entry and its new text. Raises EOFError if it is cut short, and ValueError if it is damaged."""
        self._file.seek(offset)
        if len(header := self._file.read(_HEADER.size)) < _HEADER.size:
            raise EOFError
        mark, size, complement = _HEADER.unpack(header)
        if mark != _MARK or size ^ complement != _ALL_BITS or size > MAX_ENTRY_BYTES:
            raise ValueError("bad header")
        if len(frame := self._file.read(size)) < size:
            raise EOFError
        try:
            parameters = zstandard.get_frame_parameters(frame)
            if not parameters.has_checksum or parameters.content_size > MAX_ENTRY_BYTES:
                raise ValueError("bad frame")
            head, _, text = self._decompressor.decompress(frame).partition(b"\n")
            entry = Entry(offset, offset + _HEADER.size + size, *orjson.loads(head))
            if sum(end - start for _, start, end in entry.copies) > MAX_ENTRY_BYTES:
                raise ValueError("line too long")
        except (zstandard.ZstdError, TypeError) as error:
            raise ValueError("bad frame") from error
        if len(text) < CACHE_BYTES // 2:
            self._texts[offset] = text
        return entry, text

    def _next_mark(self, start: int) -> int:
        """Where the next entry seems to start, or the end of the file."""
        while True:
            self._file.seek(start)
            data = self._file.read(_SEARCH_BYTES)
            if (found := data.find(_MARK)) >= 0:
                return start + found
            if len(data) < _SEARCH_BYTES:
                return start + len(data)
            start += len(data) - len(_MARK)


class OpenFormatStream(io.RawIOBase):
    """An open segment as JSON lines. After the end, reading again gives what was written since.

    Damaged lines are skipped, and reported by one ZstdError when the end is reached.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._reader = EntryReader(file)
        self._ready, self._damaged = memoryview(b""), 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not self._ready:
            if (found := next(self._reader.scan(), None)) is None:
                damaged, self._damaged = self._damaged, 0
                if damaged:
                    raise zstandard.ZstdError(f"unreadable records: {damaged}")
                return 0
            line = self._reader.line(found) if isinstance(found, Entry) else None
            self._damaged += line is None
            self._ready = memoryview(line or b"")
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size
