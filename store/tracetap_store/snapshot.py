"""Temporary copies of the parts that may change, or are slow to read, for reading them a second time."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, cast

import orjson
import zstandard

from tracetap_store.integrity import DamageError, checked_lines
from tracetap_store.parts import FilePart, Line, SegmentPart, SourcePart
from tracetap_store.record_lines import valid_records


class Snapshot:
    """A copy of a part, read from an open file that stays valid even if it is unlinked."""

    version = None

    def __init__(self, part: SourcePart, file: IO[bytes], name_in_file: str) -> None:
        self.name, self.format, self.is_segment = part.name, part.format, part.is_segment
        self._file, self._name_in_file = file, name_in_file
        self.damage: list[str] = []  # found while the copy was made
        weakref.finalize(self, file.close)

    def has_changed(self) -> bool:
        return False

    def lines(self) -> Iterator[Line]:
        file = io.BufferedReader(_OwnPosition(self._file.fileno()))
        yield from checked_lines(cast(IO[bytes], file), self._name_in_file, None)
        if self.damage:
            raise DamageError(" ".join(self.damage))


def snapshot(part: SourcePart) -> SourcePart:
    """Return a snapshot of the part, or the part itself if it can simply be read again."""
    if isinstance(part, SegmentPart):
        with suppress(FileNotFoundError):
            if (
                part.segment.is_open
            ):  # Sealing reorders its lines, but leaves a file that is held open as it is.
                return Snapshot(part, part.open(), part.name)
        return part
    if isinstance(part, FilePart) and part.is_json_lines():
        return part
    copy = tempfile.TemporaryFile()  # noqa: SIM115 (the snapshot closes it)
    result = Snapshot(part, copy, f"{part.name}.zst")
    with zstandard.ZstdCompressor(level=1).stream_writer(copy, closefd=False) as writer:
        for record in filter(None, valid_records(part, result.damage)):
            writer.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
    copy.flush()
    return result


class _OwnPosition(io.RawIOBase):
    """Lets several readers share one file descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._position = descriptor, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, os.fstat(self._descriptor).st_size)[whence]
        return self._position

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        size = os.preadv(self._descriptor, [buffer], self._position)
        self._position += size
        return size
