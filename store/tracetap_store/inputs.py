"""What a DATA argument consists of: parts that can each be read alone, in any process, and their records."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC
from pathlib import Path
from typing import Protocol

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.times import format_timestamp
from tracetap_store.hub_folder import CARD_FILE, KINDS, RECORDS_FILE, HubFolder
from tracetap_store.importers import FORMATS, RECORDS, import_file, recognise
from tracetap_store.importers.cells import BadRow, DateReader
from tracetap_store.importers.context import ImportOptions
from tracetap_store.importers.rows import is_json_lines, json_lines, opened
from tracetap_store.jsonl import read_lines
from tracetap_store.segment_format import MANIFEST
from tracetap_store.store import Segment, open_store

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", re.ASCII)
_LINE_FILES = re.compile(r"\.jsonl(\.gz)?$", re.IGNORECASE)
_TABLE_FILES = re.compile(r"\.(parquet|csv|tsv|json)(\.gz|\.zst)?$", re.IGNORECASE)
_NOT_DATA = ("run.json", ".manifest.json")

type Line = tuple[int, bytes | Record | BadRow]


class Part(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def format(self) -> str: ...

    def lines(self) -> Iterator[Line]:
        """Each line's number, and its record, parsed or not, or what is wrong with it."""


@dataclass(frozen=True, slots=True)
class FilePart:
    path: Path
    format: str
    options: ImportOptions

    @property
    def name(self) -> str:
        return str(self.path)

    def lines(self) -> Iterator[Line]:
        if self.format == RECORDS.name:
            with opened(self.path) as file:
                if is_json_lines(file):
                    lines, is_open = json_lines(file, self.path), self.path.suffix == ".open"
                    yield from (line for line in lines if line[1].endswith(b"\n") or not is_open)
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
    format: str = RECORDS.name

    @property
    def name(self) -> str:
        return f"{self.location.rstrip('/')}/{self.segment.name}"

    def lines(self) -> Iterator[Line]:
        with open_store(self.location).open(self.segment) as file:
            yield from read_lines(file, self.name)


def locate(data: str | Path, hub: Path) -> Path | str:
    """A path, or an S3 prefix. What exists here wins over a dataset's name."""
    if str(data).startswith("s3://"):
        return str(data)
    if Path(data).exists():
        return Path(data)
    if str(data).split("/")[0] in KINDS:
        return HubFolder(hub).find(str(data))
    raise TracetapError(f"No file, folder or dataset '{data}'. For the datasets, see: tracetap hub ls")


def is_dataset(place: Path | str) -> bool:
    return isinstance(place, Path) and (place / CARD_FILE).is_file()


def parts_of(place: Path | str, options: ImportOptions) -> list[Part]:
    if isinstance(place, str):
        parts: list[Part] = [SegmentPart(place, segment) for segment in open_store(place).segments()]
    elif is_dataset(place):
        if not (place / RECORDS_FILE).exists():
            raise TracetapError(f"{place} holds a card and no records, as a public tier's statistics do.")
        parts = [FilePart(place / RECORDS_FILE, RECORDS.name, options)]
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
    if not parts:
        raise TracetapError(f"{place} holds no captures and no data files.")
    return parts


def _file(path: Path, options: ImportOptions) -> Part:
    return FilePart(path, recognise(path, options).name, options)


def _folder(folder: Path, options: ImportOptions) -> list[Part]:
    """Segments and other files of lines. Without any, the tables: a set's shards, or a Parquet export."""
    files = sorted(
        path
        for path in folder.rglob("*")
        if path.is_file() and not path.name.endswith(_NOT_DATA)
        if not any(part[0] in "._" for part in path.relative_to(folder).parts)
    )
    segments = open_store(str(folder)).segments()
    # A public trace may be called *.jsonl.zst too. What a sidecar wrote has a manifest or is still open.
    written = {
        segment for segment in segments if segment.is_open or (folder / (segment.stem + MANIFEST)).exists()
    }
    lines = [path for path in files if _LINE_FILES.search(path.name)]
    tables = [] if segments or lines else [path for path in files if _TABLE_FILES.search(path.name)]
    others = [folder / segment.name for segment in segments if segment not in written] + lines + tables
    captures = [SegmentPart(str(folder), segment) for segment in sorted(written)]
    return [*captures, *(_file(path, options) for path in others if _holds_something(path))]


def _encoded(record: Record) -> bytes | BadRow:
    """A conversation's records share their messages, which scrubbing changes in place."""
    try:
        return orjson.dumps(record)
    except orjson.JSONEncodeError as error:
        return BadRow(f"cannot be stored ({error})")


def _holds_something(path: Path) -> bool:
    with opened(path) as file:
        return bool(file.peek(1))


def parse_line(number: int, line: bytes | Record | BadRow) -> Record:
    """A record with an id, an order and its time in UTC."""
    if isinstance(line, BadRow):
        raise line
    try:
        record: Record = orjson.loads(line) if isinstance(line, bytes) else line
    except orjson.JSONDecodeError as error:
        raise BadRow(f"not JSON ({error.msg})") from None
    if not (isinstance(record, dict) and record.get("request_id") and record.get("timestamp")):
        raise BadRow("not a record: it needs request_id and timestamp")
    if not _TIMESTAMP.fullmatch(str(record["timestamp"])):
        moment = DateReader(None).read("timestamp", record["timestamp"])
        record["timestamp"] = format_timestamp(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
    if not isinstance(record.setdefault("arrival_order", number), int):
        raise BadRow("arrival_order should be a whole number")
    return record


def sort_key(record: Record) -> bytes:
    """Sorts as bytes into order of arrival, and holds no tab or newline. Copies of a record share it."""
    order = f"{record['arrival_order']:020}"
    return orjson.dumps((record["timestamp"], record.get("instance") or "", order, record["request_id"]))
