"""The segment that is being written, and those that a crash left behind.

An open segment is locked for as long as its writer lives, and ends on a flushed zstd block that ends on
a whole line. Sealing ends the frame, writes the manifest and renames, in that order, so a sealed segment
always has its manifest and a crash at any point leaves exactly one copy of each line.
"""

import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import IO, NamedTuple

import zstandard

from tracetap_capture.recorder.ledger import Writing
from tracetap_record.errors import TracetapError
from tracetap_store.jsonl import parse_record, read_lines, replacing
from tracetap_store.manifest import Counts, Manifest
from tracetap_store.segment_format import (
    END_OF_FRAME,
    OPEN,
    SEALED,
    Contents,
    instance_of,
    new_compressor,
    write_lines,
)
from tracetap_store.store import FolderStore, Segment, locked


class Line(NamedTuple):
    data: bytes
    timestamp: str


class OpenSegment:
    def __init__(self, store: FolderStore, stem: str, template: Manifest) -> None:
        self.template = template
        self._store, self._segment = store, Segment(stem + OPEN, 0)
        self._path = store.folder / self._segment.name
        self._compressor = new_compressor()
        self.contents = Contents()
        self.opened_at = time.monotonic()
        self.finished = False  # It takes no more lines, and waits to be sealed.
        self._frame_ended = False
        self._path.parent.mkdir(parents=True, exist_ok=True)
        # Locked before it gets its name, or a neighbour could take it for an orphan.
        draft = self._path.with_name(f".{self._path.name}.tmp")
        self._file = draft.open("wb", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            draft.rename(self._path)
        except OSError:
            self._file.close()
            draft.unlink(missing_ok=True)
            raise

    @property
    def was_deleted(self) -> bool:
        return not self._path.exists()

    def append(self, lines: Sequence[Line], announce: Callable[[Writing], None]) -> int:
        """Write and flush all the lines, or none and raise OSError. Return the bytes that they took."""
        self.finished = True  # If this fails, the compressor remembers lines that the file lacks.
        data = self._compressor.compress(b"".join(line.data for line in lines))
        data += self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK)
        announce(Writing(len(lines), str(self._path), self.contents.size_bytes + len(data)))
        self._write(data)
        self.finished = False
        for line in lines:
            self.contents.add_record(line.timestamp)
        return len(data)

    def seal(self, counts: Counts, *, complete: bool, **totals: object) -> None:
        """May be tried again after an OSError."""
        self.finished = True
        if not self._frame_ended:
            self._write(END_OF_FRAME if self.contents.size_bytes else new_compressor().flush())
            self._frame_ended = True
        os.fsync(self._file.fileno())
        manifest = self.template.model_copy(update={"counts": counts, "complete": complete, **totals})
        _publish(self._store, self._segment, self.contents.describe(manifest))
        self._file.close()

    def discard(self) -> None:
        with self._file:
            self._path.unlink(missing_ok=True)

    def _write(self, data: bytes) -> None:
        rest = memoryview(data)
        try:
            self._file.seek(self.contents.size_bytes)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self.contents.size_bytes)
            raise
        self.contents.add_bytes(data)


def seal_orphan(store: FolderStore, segment: Segment) -> bool:
    """Seal an open segment if its writer is dead, and say whether it was."""
    path = store.folder / segment.name
    with suppress(BlockingIOError, FileNotFoundError), locked(path, wait=False) as orphan:
        manifest = store.manifest(segment)
        if not (manifest and manifest.sha256 == hashlib.file_digest(orphan, "sha256").hexdigest()):
            orphan.seek(0)
            manifest = Manifest(instance=instance_of(segment.name), complete=False)
            with replacing(path) as file:
                contents = write_lines(file, _whole_lines(orphan, segment.name))
            manifest.counts = Counts(seen=contents.records, written=contents.records)
            manifest = contents.describe(manifest)
        _publish(store, segment, manifest)
        return True
    return False


def _whole_lines(orphan: IO[bytes], name: str) -> Iterator[bytes]:
    with suppress(TracetapError):  # A power cut can leave rubbish after the last block that reached the disk.
        for number, line in read_lines(orphan, name):
            parse_record(line, name, number)
            yield line


def _publish(store: FolderStore, segment: Segment, manifest: Manifest) -> None:
    sealed = segment.stem + SEALED
    store.write_manifest(segment, manifest.model_copy(update={"segment": PurePosixPath(sealed).name}))
    (store.folder / segment.name).rename(store.folder / sealed)
