"""The parts of a source: files, segments and sidecars. Each can be read alone, in any process."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Protocol, cast

import orjson

from tracetap_record.record import Record
from tracetap_record.selection import Period
from tracetap_record.times import parse_timestamp
from tracetap_store.importers import FORMATS, RECORDS, import_file
from tracetap_store.importers.cells import BadRow
from tracetap_store.importers.context import ImportOptions
from tracetap_store.importers.rows import is_json_lines, json_lines, opened
from tracetap_store.integrity import DamageError, checked_lines
from tracetap_store.manifest import Manifest, UnreadableManifest
from tracetap_store.missing import Missing
from tracetap_store.segment_format import started_at_s
from tracetap_store.sidecar_client import SidecarClient
from tracetap_store.store import FolderStore, Segment, Store, open_store

# A manifest without records gives no times, so its counts are taken to cover this long from its start.
EMPTY_SEGMENT_S = 300

type Line = tuple[int, bytes | Record | BadRow]


class SourcePart(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def format(self) -> str: ...

    @property
    def is_segment(self) -> bool:
        """If true, damage loses only this part's records. In any other file it is an error."""

    @property
    def version(self) -> str | None:
        """Changes with the content.

        None if no derived table may be kept, since `erase` could not reach it.
        """

    def has_changed(self) -> bool:
        """Whether it has changed since it was listed."""

    def lines(self) -> Iterator[Line]:
        """Each line's number, with its record (as bytes or parsed) or its fault."""


@dataclass(frozen=True, slots=True)
class FilePart:
    path: Path
    format: str
    options: ImportOptions = field(compare=False)
    version: str | None = None
    is_segment = False

    @property
    def name(self) -> str:
        return str(self.path)

    def has_changed(self) -> bool:
        return self.version is not None and self.version != file_version(self.path)

    def is_json_lines(self) -> bool:
        with opened(self.path) as file:
            return self.format == RECORDS.name and is_json_lines(file)

    def lines(self) -> Iterator[Line]:
        if self.is_json_lines():
            with opened(self.path) as file:
                yield from json_lines(file, self.path)
            return
        for number, record in import_file(self.path, FORMATS[self.format], self.options):
            yield (
                number,
                record if isinstance(record, BadRow) or "messages" not in record else _encoded(record),
            )


@dataclass(frozen=True, slots=True)
class SegmentPart:
    location: str
    segment: Segment
    store: Store = field(compare=False)
    manifest: Manifest | None = field(default=None, compare=False)
    problem: str | None = None  # what is wrong with its manifest
    format = RECORDS.name
    is_segment = True

    @classmethod
    def of(cls, store: Store | str, segment: Segment) -> "SegmentPart":
        store = open_store(store) if isinstance(store, str) else store
        try:
            return cls(store.location, segment, store, None if segment.is_open else store.manifest(segment))
        except UnreadableManifest as error:
            return cls(store.location, segment, store, problem=str(error))

    def __reduce__(self) -> tuple[Any, ...]:
        return SegmentPart.of, (self.location, self.segment)  # A bucket's client cannot be pickled.

    @property
    def name(self) -> str:
        return f"{self.location.rstrip('/')}/{self.segment.name}"

    @property
    def version(self) -> str | None:
        checksum = self.manifest and self.manifest.sha256
        return None if self.segment.is_open else f"{self.segment.size} {self.segment.version} {checksum}"

    def has_changed(self) -> bool:
        if isinstance(self.store, FolderStore):
            return file_version(Path(self.name)) != f"{self.segment.size} {self.segment.version}"
        return SegmentPart.of(self.store, self.segment).version != self.version

    def overlaps(self, period: Period) -> bool:
        """Whether it may hold, or count, a request that arrived in the period."""
        if period == Period() or not (manifest := self.manifest):
            return True
        if manifest.first_timestamp and manifest.last_timestamp:
            return period.overlaps(*map(parse_timestamp, (manifest.first_timestamp, manifest.last_timestamp)))
        start_s = started_at_s(self.segment.name)
        return (
            bool(manifest.records) or start_s is None or period.overlaps(start_s, start_s + EMPTY_SEGMENT_S)
        )

    def open(self) -> IO[bytes]:
        return self.store.open(self.segment)

    def lines(self) -> Iterator[tuple[int, bytes]]:
        try:
            file = self.open()
        except FileNotFoundError:
            raise DamageError(f"{self.name} was uploaded or deleted before it could be read.") from None
        with file:
            yield from checked_lines(file, self.name, self.manifest)


@dataclass(frozen=True, slots=True)
class SidecarPart:
    """What a running sidecar's folder holds."""

    name: str
    period: Period = Period()  # noqa: RUF009 (it is a tuple)
    format = RECORDS.name
    is_segment = False
    version = None

    def during(self, period: Period) -> "SidecarPart":
        return replace(self, period=period)

    def has_changed(self) -> bool:
        return True

    def lines(self) -> Iterator[Line]:
        return enumerate(cast(Iterator[Record], SidecarClient(self.name).history(*self.period)), 1)

    def missing(self) -> Missing:
        """What the sidecar has lost or left out since it started."""
        health = SidecarClient(self.name).health()
        return health.missing if health else Missing()


def file_version(path: Path) -> str | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def _encoded(record: Record) -> bytes | BadRow:
    """Encode each record, since a conversation's records share messages that scrubbing would change."""
    try:
        return orjson.dumps(record)
    except orjson.JSONEncodeError as error:
        return BadRow(f"cannot be stored ({error})")
