"""What a source consists of: parts that can each be read alone, in any process."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, Protocol, cast

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.selection import Period
from tracetap_record.times import parse_timestamp
from tracetap_record.units import with_scheme
from tracetap_store.hub_folder import CARD_FILE, KINDS, RECORDS_FILE, HubFolder
from tracetap_store.importers import FORMATS, RECORDS, import_file, recognise
from tracetap_store.importers.cells import BadRow
from tracetap_store.importers.context import ImportOptions
from tracetap_store.importers.rows import is_json_lines, json_lines, opened
from tracetap_store.integrity import DamageError, checked_lines
from tracetap_store.manifest import Manifest, UnreadableManifest
from tracetap_store.missing import Missing
from tracetap_store.segment_format import MANIFEST, OPEN, SEALED, instance_of, started_at_s, stem_of
from tracetap_store.sidecar_client import SidecarClient, is_sidecar
from tracetap_store.store import FolderStore, Segment, Store, open_store
from tracetap_store.table_files import prune_tables

# A manifest without records gives no times, so its counts are taken to cover this long from its start.
EMPTY_SEGMENT_S = 300
BUCKET_THREADS = 16
_LINE_FILES = re.compile(r"\.jsonl(\.gz)?$", re.IGNORECASE)
_TABLE_FILES = re.compile(r"\.(parquet|csv|tsv|json)(\.gz|\.zst)?$", re.IGNORECASE)
_NOT_DATA = ("run.json", ".manifest.json")

type Line = tuple[int, bytes | Record | BadRow]


class Part(Protocol):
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
        return self.version is not None and self.version != _file_version(self.path)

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
            return _file_version(Path(self.name)) != f"{self.segment.size} {self.segment.version}"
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


def locate(data: str | Path, hub: Path) -> Path | str:
    """Resolve a source to a path, an S3 prefix or a sidecar's address. A path wins over a dataset's name."""
    if not str(data).strip():
        raise TracetapError("A source's name is empty. Is a shell variable unset?")
    if str(data).startswith("s3://"):
        return str(data)
    if Path(data).exists():
        return Path(data)
    if is_sidecar(address := with_scheme(str(data))):
        return address
    if str(data).split("/")[0] in KINDS:
        return HubFolder(hub).find(str(data))
    raise TracetapError(f"No file, folder or dataset '{data}'. For the datasets, see: tracetap hub ls")


def is_dataset(place: Path | str) -> bool:
    return isinstance(place, Path) and (place / CARD_FILE).is_file()


def parts_of(place: Path | str, options: ImportOptions, *, may_be_empty: bool = False) -> list[Part]:
    parts: list[Part]
    if isinstance(place, str):
        parts = [SidecarPart(place)] if is_sidecar(place) else _bucket(open_store(place))
    elif is_dataset(place):
        if not (place / RECORDS_FILE).exists():
            raise TracetapError(
                f"{place} holds a card but no records. The public tier publishes only statistics."
            )
        parts = [FilePart(place / RECORDS_FILE, RECORDS.name, options, _file_version(place / RECORDS_FILE))]
    elif place.is_dir() and HubFolder(place).exists():
        raise TracetapError(
            f"{place} is a whole hub. Name one of its datasets: tracetap hub ls --hub {place}"
        )
    elif place.is_dir():
        parts = _folder(place, options)
    elif place.is_file():
        parts = [_file(place, options)]
    else:
        raise TracetapError(f"{place} is a pipe or a device, and can be read only once. Save it as a file.")
    if not (parts or may_be_empty):
        raise TracetapError(f"{place} holds no captures and no data files.")
    return parts


def _bucket(store: Store) -> list[Part]:
    segments = store.segments()
    prune_tables(store.location, (segment.name for segment in segments))
    with ThreadPoolExecutor(BUCKET_THREADS) as pool:
        return list(pool.map(partial(SegmentPart.of, store), segments))


def _file(path: Path, options: ImportOptions, *, in_folder: bool = False) -> Part:
    if is_segment_file(path):
        status = path.stat()
        segment = Segment(path.name, status.st_size, str(status.st_mtime_ns))
        return SegmentPart.of(FolderStore(path.parent), segment)
    form = recognise(path, options)
    can_be_erased = in_folder and form is RECORDS and path.name.endswith(SEALED)
    part = FilePart(path, form.name, options)
    return replace(part, version=_file_version(path)) if can_be_erased and part.is_json_lines() else part


def is_segment_file(path: Path) -> bool:
    """Whether a sidecar wrote the file. A public *.jsonl.zst has neither a sidecar's name nor a manifest."""
    if not path.name.endswith(SEALED):
        return path.name.endswith(OPEN)
    return bool(instance_of(path.name)) or path.with_name(stem_of(path.name) + MANIFEST).exists()


def _file_version(path: Path) -> str | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return f"{status.st_size} {status.st_mtime_ns}"


def _folder(folder: Path, options: ImportOptions) -> list[Part]:
    """Find segments and other JSONL files. If there are none, find tables, such as Parquet shards."""
    store, files = FolderStore(folder), []
    for parent, folders, names in folder.walk():
        folders[:] = [name for name in folders if name[0] not in "._"]
        files += [parent / name for name in names if name[0] not in "._" and not name.endswith(_NOT_DATA)]
    segments = store.segments()
    prune_tables(store.location, (segment.name for segment in segments))
    written = [segment for segment in segments if is_segment_file(folder / segment.name)]
    lines = sorted(path for path in files if _LINE_FILES.search(path.name))
    tables = [] if segments or lines else sorted(path for path in files if _TABLE_FILES.search(path.name))
    others = [folder / segment.name for segment in sorted(set(segments) - set(written))] + lines + tables
    return [
        *(SegmentPart.of(store, segment) for segment in written),
        *(
            _file(path, options, in_folder=True)
            for path in others
            if path.is_file() and _holds_something(path)
        ),
    ]


def _encoded(record: Record) -> bytes | BadRow:
    """Encode each record, since a conversation's records share messages that scrubbing would change."""
    try:
        return orjson.dumps(record)
    except orjson.JSONEncodeError as error:
        return BadRow(f"cannot be stored ({error})")


def _holds_something(path: Path) -> bool:
    with opened(path) as file:
        return bool(file.peek(1))
