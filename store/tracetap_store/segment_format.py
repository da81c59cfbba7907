"""A segment's name and bytes."""

import hashlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import IO

import orjson
import zstandard

from tracetap_store.manifest import Manifest
from tracetap_store.open_format import Line

SEALED = ".jsonl.zst"
OPEN = SEALED + ".open"
MANIFEST = ".manifest.json"
DAMAGED = ".damaged"  # What could not be read when the segment was sealed.
HOLD = ".hold"  # From `erase`: seal this segment now, and do not upload it yet.

# Each turn of a conversation repeats the turns before it, far back in the file, so a segment is one
# frame with a long window. It costs the writer and each reader up to 32 MiB; decoders accept 128 by default.
WINDOW_LOG = 25

_START_FORMAT = "%Y%m%dT%H%M%SZ"
_NAME = re.compile(r"(?:^|/)(\d{8}T\d{6}Z)-([^/]+)-\d+\.jsonl\.zst(?:\.open)?$")


def new_stem(start: datetime, instance: str, number: int) -> str:
    return f"{start:%Y-%m-%d}/{start:{_START_FORMAT}}-{instance}-{number:06}"


def stem_of(name: str) -> str:
    return name.removesuffix(".open").removesuffix(SEALED)


def started_at_s(name: str) -> float | None:
    """When a segment was opened, or None for a file that a sidecar did not name."""
    try:
        match = _NAME.search(name)
        return datetime.strptime(match[1], _START_FORMAT).replace(tzinfo=UTC).timestamp() if match else None
    except ValueError:
        return None


def instance_of(name: str) -> str | None:
    return match[2] if (match := _NAME.search(name)) else None


class Contents:
    """The counts and checksum for a manifest, gathered while its segment is written."""

    def __init__(self) -> None:
        self.records = self.size_bytes = 0
        self._digest = hashlib.sha256()
        self._first: str | None = None
        self._last: str | None = None

    def add_bytes(self, data: bytes) -> None:
        self._digest.update(data)
        self.size_bytes += len(data)

    def add_record(self, timestamp: str) -> None:
        self.records += 1
        self._first = min(self._first or timestamp, timestamp)
        self._last = max(self._last or timestamp, timestamp)

    def describe(self, manifest: Manifest) -> Manifest:
        """A copy of the manifest that describes these contents."""
        facts = {
            "records": self.records,
            "size_bytes": self.size_bytes,
            "sha256": self._digest.hexdigest(),
            "first_timestamp": self._first,
            "last_timestamp": self._last,
        }
        return manifest.model_copy(update=facts, deep=True)


def write_lines(file: IO[bytes], lines: Iterable[bytes]) -> Contents:
    """Write a whole segment from lines of JSON, each kept byte for byte."""
    return write_timed_lines(file, (Line(line, orjson.loads(line)["timestamp"]) for line in lines))


def write_timed_lines(file: IO[bytes], lines: Iterable[Line]) -> Contents:
    """Like `write_lines`, for lines whose timestamps are known without parsing them."""
    parameters = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=WINDOW_LOG, enable_ldm=True, write_checksum=True
    )
    contents, compressor = Contents(), zstandard.ZstdCompressor(compression_params=parameters).compressobj()

    def write(data: bytes) -> None:
        file.write(data)
        contents.add_bytes(data)

    for line, timestamp, _ in lines:
        contents.add_record(timestamp)
        write(compressor.compress(line if line.endswith(b"\n") else line + b"\n"))
    write(compressor.flush())
    return contents
