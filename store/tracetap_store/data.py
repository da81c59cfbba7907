"""Reading DATA: a dataset's name, a capture folder or S3 prefix, a file of records, or a public trace."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Any, cast

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.fields import with_offsets_ms
from tracetap_record.record import Record
from tracetap_record.schema import first_fault
from tracetap_store.card import read_card
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.importers import FORMATS, RECORDS
from tracetap_store.importers.cells import BadRow, NoRequest
from tracetap_store.importers.context import ImportOptions
from tracetap_store.inputs import Line, Part, SegmentPart, is_dataset, locate, parse_line, parts_of, sort_key
from tracetap_store.manifest import Manifest
from tracetap_store.provenance import OWN, Source
from tracetap_store.runs import Run, read_run
from tracetap_store.segment_format import END_OF_FRAME, OPEN
from tracetap_store.sorting import sort_lines
from tracetap_store.store import open_store


@dataclass(frozen=True, slots=True)
class DataInfo:
    name: str
    content_hash: str
    sources: list[Source]
    manifests: list[Manifest] = field(default_factory=list)
    engine_settings: dict[str, Any] = field(default_factory=dict)
    sample_rate: float = 1.0

    @property
    def licence(self) -> str:
        return " and ".join(sorted({source.licence for source in self.sources}))


def read(data: str | Path, hub: str | Path = DEFAULT_HUB) -> Iterator[Record]:
    """Yield DATA's records in order of arrival, each once, flagged ones included.

    DATA is a dataset's name in the hub, a capture folder, an `s3://` prefix, a file of records or a public
    trace. Each has passed the schema; none is cleaned or scrubbed here.
    Memory is bounded: what does not fit is sorted in TMPDIR.
    """
    place = locate(data, Path(hub))
    parts = parts_of(place, ImportOptions())
    if is_dataset(place):  # It is in order already.
        read_card(Path(place))
        return _each(parts[0], lambda record: record)
    records = _in_order(parts)
    return records if any(part.format == RECORDS.name for part in parts) else _on_one_timeline(records)


def describe(data: str | Path, hub: str | Path = DEFAULT_HUB) -> DataInfo:
    place = locate(data, Path(hub))
    return describe_parts(place, parts_of(place, ImportOptions()))


def describe_parts(place: Path | str, parts: list[Part]) -> DataInfo:
    if is_dataset(place):
        card = read_card(Path(place))
        return DataInfo(
            card.name, card.content_hash or "", card.sources, [], card.engine_settings, card.sample_rate
        )
    digest, manifests = hashlib.sha256(), []
    for part in parts:
        checksum, manifest = _checksum(part)
        digest.update(checksum.encode())
        manifests += [manifest] if manifest else []
    run = read_run(place) if isinstance(place, Path) else None
    settings = [manifest.engine.settings for manifest in manifests if manifest.engine]
    return DataInfo(
        name=str(place),
        content_hash=f"sha256:{digest.hexdigest()}",
        sources=_sources(parts, run),
        manifests=manifests,
        engine_settings=agreed(settings) or (run and run.engine.get("settings")) or {},
        sample_rate=min((m.sample_rate for m in manifests if m.records and m.sample_rate), default=1.0),
    )


def agreed(settings: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings on which no two engines differ."""
    merged = {name: value for one in settings for name, value in one.items()}
    return {
        name: value for name, value in merged.items() if all(s.get(name, value) == value for s in settings)
    }


def _valid_record(part: Part, line: Line) -> Record:
    record = parse_line(*line)
    if part.format == RECORDS.name and (problem := first_fault(record)):  # Importers make no faults.
        raise BadRow(problem)
    return record


def _each[T](part: Part, convert: Callable[[Record], T]) -> Iterator[T]:
    for line in part.lines():
        try:
            yield convert(_valid_record(part, line))
        except NoRequest:
            continue
        except (BadRow, orjson.JSONEncodeError) as fault:
            raise TracetapError(f"{part.name}, line {line[0]}: {fault}.") from None


def _sortable(record: Record) -> bytes:
    return b"%b\t%b\n" % (sort_key(record), orjson.dumps(record))


def _in_order(parts: list[Part]) -> Iterator[Record]:
    previous = b""
    for line in sort_lines(line for part in parts for line in _each(part, _sortable)):
        key, _, body = line.partition(b"\t")
        if key != previous:
            yield orjson.loads(body)
        previous = key


def _on_one_timeline(records: Iterator[Record]) -> Iterator[Record]:
    for order, (offset_ms, record) in enumerate(with_offsets_ms(records)):
        record["arrival_order"], record["offset_ms"] = order, offset_ms
        yield record


def _checksum(part: Part) -> tuple[str, Manifest | None]:
    if isinstance(part, SegmentPart):
        store = open_store(part.location)
        if manifest := store.manifest(part.segment):
            return manifest.sha256, manifest
        file = store.open(part.segment)
    else:
        file = Path(part.name).open("rb")  # noqa: SIM115
    with file:
        digest = hashlib.file_digest(cast(BufferedReader, file), "sha256")
    if part.name.endswith(OPEN):  # As it will be once it is sealed, so that sealing changes no hash.
        digest.update(END_OF_FRAME)
    return digest.hexdigest(), None


def _sources(parts: list[Part], run: Run | None) -> list[Source]:
    sources = list(dict.fromkeys(map(_source, parts)))
    if run and run.data_sources and any(source.origin != "synthetic" for source in sources):
        return [source.model_copy(update={"is_run": True}) for source in run.data_sources]
    return sources


def _source(part: Part) -> Source:
    """When in doubt, records count as captured: that is the origin which is never made public."""
    form, origins = FORMATS[part.format], set()
    for line in () if isinstance(part, SegmentPart) else part.lines():
        try:
            record = _valid_record(part, line)
        except BadRow:
            continue
        origin = record.get("origin")
        # Timings mean that some other load was played, and the record does not say whose.
        was_played = origin == "synthetic" and (record.get("timing") or record.get("server_metrics"))
        origins.add("captured" if was_played or origin not in ("imported", "synthetic") else origin)
        if "captured" in origins or form is not RECORDS:
            break
    if "captured" in origins or not origins:
        return Source(format=form.name, origin="captured", licence=OWN)
    if origins == {"synthetic"}:
        return Source(format=form.name, origin="synthetic", licence=OWN)
    return Source(format=form.name, origin="imported", licence=form.licence, credit=form.credit)
