"""Files of records, plain or compressed by their suffix."""

import io
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import orjson
import zstandard

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.schema import first_fault
from tracetap_store.access import copy_access
from tracetap_store.open_format import OpenFormatStream, is_open_format

MAX_LINE_BYTES = 128 * 2**20  # Twice the size of a record with the largest request and reply.
# A parsed JSON value takes many times the memory of its text. The longest agent histories reach a tenth of
# these limits.
MAX_LINE_OBJECTS = 300_000
MAX_LINE_VALUES = 2_000_000
_STRING = re.compile(rb'"[^"]*"')


class ZstdReader(io.RawIOBase):
    """Decompresses zstd and detects a truncated frame, which the library's own reader ignores."""

    def __init__(self, source: IO[bytes], *, may_be_open: bool) -> None:
        self._source, self._may_be_open = source, may_be_open
        self._frame: zstandard.ZstdDecompressionObj | None = None
        self._unread, self._ready = b"", memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        while not self._ready:
            # Small reads limit the output of one call to 32 MiB.
            data, self._unread = self._unread or self._source.read(1024), b""
            if not data:
                if self._frame and not self._may_be_open:
                    raise zstandard.ZstdError("the file is cut short")
                return 0
            self._frame = self._frame or zstandard.ZstdDecompressor().decompressobj()
            self._ready = memoryview(self._frame.decompress(data))
            if self._frame.eof:
                self._unread, self._frame = self._frame.unused_data, None
        size = min(len(buffer), len(self._ready))
        buffer[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


def decoded(source: IO[bytes], name: str, *, may_be_open: bool) -> IO[bytes]:
    """The decompressed bytes. After the end, reading again returns what has been written since."""
    if name.endswith(".open") and is_open_format(source):
        return io.BufferedReader(OpenFormatStream(source), 2**20)
    if name.lower().endswith((".zst", ".open")):
        return io.BufferedReader(ZstdReader(source, may_be_open=may_be_open), 2**20)
    return source


def read_lines(source: IO[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    """The numbered lines that are not blank. A segment that is still open ends at its last whole line."""
    is_open = name.endswith(".open")
    source, number = decoded(source, name, may_be_open=is_open), 0
    try:
        while line := source.readline(MAX_LINE_BYTES):
            number += 1
            if len(line) > 2 * MAX_LINE_OBJECTS and (problem := past_limits(line)):
                raise TracetapError(f"{name}, line {number}: {problem}, which is too large for a record.")
            if number == 1:
                line = line.removeprefix(BOM_UTF8)
            if line and not line.isspace() and (line.endswith(b"\n") or not is_open):
                yield number, line
    except zstandard.ZstdError as error:
        raise TracetapError(f"{name}, after line {number}: damaged zstd data ({error}).") from None


def past_limits(line: bytes) -> str | None:
    if len(line) == MAX_LINE_BYTES:
        return f"longer than {MAX_LINE_BYTES >> 20} MiB"
    if not (problem := _too_many_values(line)):
        return None
    # Brackets and commas inside strings are only text, so count again without the strings.
    unescaped = line.replace(b"\\\\", b"").replace(b'\\"', b"")
    if unescaped.count(b'"') > 4 * MAX_LINE_VALUES:
        return problem
    return _too_many_values(_STRING.sub(b"", unescaped))


def _too_many_values(text: bytes) -> str | None:
    if text.count(b"{") + text.count(b"[") > MAX_LINE_OBJECTS:
        return f"more than {MAX_LINE_OBJECTS:,} JSON objects and arrays"
    return f"more than {MAX_LINE_VALUES:,} JSON values" if text.count(b",") > MAX_LINE_VALUES else None


def parse_record(line: bytes, name: str, number: int) -> Record:
    try:
        record: Record = orjson.loads(line)
    except orjson.JSONDecodeError as error:
        raise TracetapError(f"{name}, line {number}: not JSON ({error.msg}).") from None
    if not (isinstance(record, dict) and "request_id" in record and "timestamp" in record):
        raise TracetapError(f"{name}, line {number}: not a record. See: tracetap validate {name}")
    return record


def parse_valid_record(line: bytes, name: str, number: int) -> Record:
    """Parse a record and check it against the schema, so that code which displays it can trust its types."""
    record = parse_record(line, name, number)
    if fault := first_fault(record):
        raise TracetapError(f"{name}, line {number}: {fault}.")
    return record


def read_records(path: Path) -> Iterator[Record]:
    with path.open("rb") as source:
        for number, line in read_lines(source, str(path)):
            yield parse_record(line, str(path), number)


def encode_record(record: Record) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Write a file atomically."""
    # Renaming into place would destroy a device, a pipe or a link.
    if path.exists() and not path.is_file():
        raise TracetapError(f"{path} is not a plain file. Give a file's name.")
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            if path.exists():
                copy_access(path.stat(), draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_records(path: Path, records: Iterable[Record]) -> int:
    """Write the file anew and return the number of records."""
    count = 0
    with replacing(path) as file:
        compressor = zstandard.ZstdCompressor(write_checksum=True).compressobj()
        compressed = path.suffix.lower() == ".zst"
        for record in records:
            line = encode_record(record)
            file.write(compressor.compress(line) if compressed else line)
            count += 1
        if compressed:
            file.write(compressor.flush())
    return count
