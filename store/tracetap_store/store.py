"""Stored segments, in a folder or under an S3 prefix."""

import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedRandom
from pathlib import Path
from typing import IO, Protocol

from tracetap_record.errors import TracetapError
from tracetap_store.documents import write_document
from tracetap_store.jsonl import replacing
from tracetap_store.manifest import Manifest, parse_manifest
from tracetap_store.segment import Segment as Segment
from tracetap_store.segment import after_rewrite
from tracetap_store.segment_format import DAMAGED, HOLD, MANIFEST, OPEN, SEALED, write_lines
from tracetap_store.table_files import forget_tables

HOLD_S = 120.0  # A hold expires, in case its `erase` was killed.


class Store(Protocol):
    location: str

    def segments(self) -> list[Segment]:
        """The segments sorted by name, which puts each sidecar's in order of their start."""

    def open(self, segment: Segment) -> IO[bytes]:
        """The compressed bytes, for `jsonl.read_lines`. FileNotFoundError if the segment has gone."""

    def manifest(self, segment: Segment) -> Manifest | None: ...

    def write_manifest(self, segment: Segment, manifest: Manifest) -> None: ...

    def replace(self, segment: Segment, lines: Iterable[bytes]) -> None:
        """Rewrite a sealed segment atomically, then its manifest. `lines` may be reading that segment."""

    def delete(self, segment: Segment) -> None:
        """Remove a sealed segment and its manifest."""


def open_store(location: str) -> Store:
    """A folder, or `s3://bucket/prefix` reached as the AWS_* variables say."""
    if location.startswith("s3://"):
        from tracetap_store.s3_store import S3Store  # Only then is the S3 library loaded.

        return S3Store(location)
    if not Path(location).is_dir():
        address = " A sidecar's address is written http://HOST:PORT." if ":" in location else ""
        raise TracetapError(f"No folder {location}. Name a capture folder or s3://BUCKET/PREFIX.{address}")
    return FolderStore(Path(location))


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[BufferedRandom]:
    """Hold the lock that writers, uploaders and erasers of a segment share.

    Raises FileNotFoundError if the file has gone, and without `wait` BlockingIOError if it is taken.
    """
    while True:
        with path.open("r+b") as file:  # NFS grants an exclusive lock only on a file open for writing.
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            # If not, the lock's last holder replaced the file.
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield file
                return


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self.folder, self.location = folder, str(folder)

    def segments(self) -> list[Segment]:
        found: dict[str, Segment] = {}
        for parent, _, names in self.folder.walk():
            prefix = "" if parent == self.folder else f"{parent.relative_to(self.folder).as_posix()}/"
            for name in names:
                if name.endswith((SEALED, OPEN)) and not name.startswith("."):
                    # An open segment may have been sealed since it was listed.
                    for candidate in dict.fromkeys([name, name.removesuffix(".open")]):
                        with suppress(FileNotFoundError):
                            stat = (parent / candidate).stat()
                            segment = Segment(prefix + candidate, stat.st_size, str(stat.st_mtime_ns))
                            found[segment.stem] = segment
                            break
        return sorted(found.values())

    def open(self, segment: Segment) -> IO[bytes]:
        try:
            return (self.folder / segment.name).open("rb")
        except FileNotFoundError:
            return (self.folder / (segment.stem + SEALED)).open("rb")

    def manifest_path(self, segment: Segment) -> Path:
        return self.folder / (segment.stem + MANIFEST)

    def manifest(self, segment: Segment) -> Manifest | None:
        path = self.manifest_path(segment)
        try:
            return parse_manifest(path.read_bytes(), str(path))
        except FileNotFoundError:
            return None

    def write_manifest(self, segment: Segment, manifest: Manifest) -> None:
        write_document(self.manifest_path(segment), manifest)

    def replace(self, segment: Segment, lines: Iterable[bytes]) -> None:
        path = self._sealed_path(segment)
        with locked(path):
            manifest = self.manifest(segment)
            with replacing(path) as file:
                contents = write_lines(file, lines)
                forget_tables(str(path))  # Before the swap, in case this process is killed.
            forget_tables(str(path))  # A query may have made a new table meanwhile.
            if manifest:
                self.write_manifest(segment, after_rewrite(manifest, contents))

    def delete(self, segment: Segment) -> None:
        with suppress(FileNotFoundError), locked(self._sealed_path(segment)):
            self.unlink(segment)

    def unlink(self, segment: Segment) -> None:
        """Delete a segment. The caller must hold its lock."""
        forget_tables(str(self.folder / segment.name))
        (self.folder / segment.name).unlink()
        self.manifest_path(segment).unlink(missing_ok=True)

    def damaged_files(self) -> list[Path]:
        """The files of unreadable bytes that sealing left. They are never uploaded."""
        return sorted(self.folder.rglob(f"*{DAMAGED}"))

    @contextmanager
    def holding(self, segment: Segment) -> Iterator[None]:
        """Ask the segment's writer to seal it now, and uploaders to leave it in the folder."""
        path = self.folder / (segment.stem + HOLD)
        path.touch()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)

    def is_held(self, segment: Segment) -> bool:
        with suppress(OSError):
            return time.time() - (self.folder / (segment.stem + HOLD)).stat().st_mtime < HOLD_S
        return False

    def _sealed_path(self, segment: Segment) -> Path:
        if segment.is_open:
            raise TracetapError(f"{segment.name} is still open. Try again once it is sealed.")
        return self.folder / segment.name
