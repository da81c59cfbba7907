"""Turning an open segment into a sealed one, for its writer or after a crash.

The sealed file is written as a draft. Then come the manifest, the draft's rename over the open file, and
that file's rename to the sealed name. So a sealed segment always has its manifest, and a crash at any point
leaves exactly one copy of each line.
"""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import IO

import zstandard

from tracetap_record.errors import TracetapError
from tracetap_store.access import copy_access
from tracetap_store.jsonl import MAX_LINE_BYTES, decoded, parse_valid_record, past_limits, replacing
from tracetap_store.manifest import Counts, Manifest, UnreadableManifest
from tracetap_store.open_format import Damage, EntryReader, Line, is_open_format
from tracetap_store.segment_format import (
    DAMAGED,
    SEALED,
    WINDOW_LOG,
    Contents,
    instance_of,
    write_timed_lines,
)
from tracetap_store.store import FolderStore, Segment, locked

MAX_BAD_LINE_BYTES = 16 * 2**20  # Bad lines past this total are set aside compressed, as they were found.
_COPY_BYTES = 2**20


class _BadBytes:
    """The bytes that could not go into the sealed segment."""

    def __init__(self) -> None:
        self.records = 0  # At least this many.
        self.lines = bytearray()
        self.ranges: list[Damage] = []

    def save(self, source: IO[bytes], path: Path) -> None:
        if self.lines or self.ranges:
            with replacing(path) as file:
                file.write(self.lines)
                for start, end in sorted(set(self.ranges)):
                    source.seek(start)
                    for at in range(start, end, _COPY_BYTES):
                        file.write(source.read(min(_COPY_BYTES, end - at)))


def draft_path(open_path: Path) -> Path:
    """Where a segment's new content is written. Only the holder of the segment's lock may write it."""
    return open_path.with_name(f".{open_path.name}.tmp")


def seal(store: FolderStore, segment: Segment, source: IO[bytes], manifest: Manifest | None) -> Manifest:
    """Seal the open segment whose locked file is `source`. After an OSError it can be tried again.

    `manifest` is None after a crash. Records that turn out damaged are counted as lost in the result.
    """
    path, bad = store.folder / segment.name, _BadBytes()
    draft, status = draft_path(path), os.fstat(source.fileno())
    try:
        with draft.open("wb") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # It is about to take the open segment's name.
            copy_access(status, draft)
            contents = write_timed_lines(file, _lines(source, bad))
            file.flush()
            os.fsync(file.fileno())
            bad.save(source, store.folder / (segment.stem + DAMAGED))
            if manifest is None:
                counts = Counts(seen=contents.records + bad.records, written=contents.records + bad.records)
                manifest = Manifest(instance=instance_of(segment.name), complete=False, counts=counts)
            manifest = _described(manifest, contents, segment)
            store.write_manifest(segment, manifest)
            copy_access(status, store.manifest_path(segment))
            draft.replace(path)
            path.rename(store.folder / (segment.stem + SEALED))
    finally:
        draft.unlink(missing_ok=True)
    return manifest


def seal_orphan(store: FolderStore, segment: Segment) -> Manifest | None:
    """Seal an open segment if its writer is dead. Return None if it is alive, or the segment has gone."""
    path = store.folder / segment.name
    with suppress(BlockingIOError, FileNotFoundError), locked(path, wait=False) as orphan:
        status, manifest = os.fstat(orphan.fileno()), None
        if not stat.S_ISREG(status.st_mode):
            raise TracetapError(f"{path} is not a plain file.")
        with suppress(UnreadableManifest):
            manifest = store.manifest(segment)
        if manifest and not manifest.sha256:
            manifest = None
        if manifest and manifest.size_bytes == status.st_size and not is_open_format(orphan):
            # Only the last rename remains to be done. If the file is damaged, its manifest will show that.
            path.rename(store.folder / (segment.stem + SEALED))
            return manifest
        return seal(store, segment, orphan, manifest)
    return None


def sha256_once_sealed(source: IO[bytes]) -> str:
    """The checksum that an open segment would have if it were sealed now."""
    with Path(os.devnull).open("wb") as nowhere:
        return write_timed_lines(nowhere, _lines(source, _BadBytes())).describe(Manifest()).sha256


def _lines(source: IO[bytes], bad: _BadBytes) -> Iterator[Line]:
    return _grouped_lines(source, bad) if is_open_format(source) else _plain_lines(source, bad)


def _described(manifest: Manifest, contents: Contents, segment: Segment) -> Manifest:
    result = contents.describe(manifest)
    result.segment = PurePosixPath(segment.stem + SEALED).name
    if (missing := result.counts.written - contents.records) > 0:
        result.counts.written = contents.records
        result.counts.lost["damaged"] = result.counts.lost.get("damaged", 0) + missing
    return result


def _grouped_lines(source: IO[bytes], bad: _BadBytes) -> Iterator[Line]:
    """Order the lines so that a conversation's turns are adjacent, and zstd finds the repeated history."""
    reader, total_bytes = EntryReader(source), 0
    sessions: dict[str | None, int] = {}
    order: list[tuple[int, int, int]] = []
    for found in reader.scan():
        if isinstance(found, Damage):
            bad.records += 1
            bad.ranges.append(found)
            continue
        copied: dict[int, int] = {}
        for offset, start, end in found.copies:
            copied[offset] = copied.get(offset, 0) + end - start
        total_bytes += sum(copied.values())
        # Sub-agents can share a session id. They are told apart by the entry that holds most of their text.
        main_source = max(copied, key=copied.__getitem__, default=0)
        order.append((sessions.setdefault(found.session, len(sessions)), main_source, found.offset))
    if (size := source.seek(0, os.SEEK_END)) > reader.position:
        bad.ranges.append(Damage(reader.position, size))
    if total_bytes > 2**WINDOW_LOG:  # Otherwise zstd finds every repeat, and the order of completion stays.
        order.sort()
    for _, _, offset in order:
        entry = reader.entry_at(offset)
        if (data := reader.line(entry)) is None:
            bad.records += 1
            bad.ranges.append(Damage(entry.offset, entry.end))
        else:
            yield Line(data, entry.timestamp)


def _plain_lines(source: IO[bytes], bad: _BadBytes) -> Iterator[Line]:
    """Read an open segment of version 0.1, which is one unfinished zstd frame without a checksum."""
    whole_file = Damage(0, source.seek(0, os.SEEK_END))
    source.seek(0)
    text, in_long_line = decoded(source, SEALED, may_be_open=True), False
    try:
        while line := text.readline(MAX_LINE_BYTES):
            if timestamp := None if in_long_line else _timestamp_if_valid(line):
                yield Line(line, timestamp)
            elif not line.isspace():
                bad.records += not in_long_line
                if len(bad.lines) + len(line) <= MAX_BAD_LINE_BYTES:
                    bad.lines += line if line.endswith(b"\n") else line + b"\n"
                else:
                    bad.ranges.append(whole_file)
            in_long_line = not line.endswith(b"\n")
    except zstandard.ZstdError:
        bad.ranges.append(whole_file)  # The damaged part cannot be decoded without what precedes it.


def _timestamp_if_valid(line: bytes) -> str | None:
    try:
        return None if past_limits(line) else parse_valid_record(line, "", 0)["timestamp"]
    except TracetapError:
        return None
