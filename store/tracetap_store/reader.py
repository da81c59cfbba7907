"""The one reader of records: any sources and a selection give a table of requests, and whole records."""

import threading
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from glob import escape
from pathlib import Path

import duckdb

from tracetap_record.columns import sql_text
from tracetap_record.errors import TracetapError
from tracetap_record.fields import with_offsets_ms
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_record.selection import Filter, Period, Selection
from tracetap_record.times import Clock, parse_timestamp
from tracetap_store.card import read_card
from tracetap_store.data_info import DataInfo, combined, describe_parts
from tracetap_store.derive import (
    IDENTITY,
    DerivedTable,
    connect,
    derive_table,
    kept_table,
    may_hold_copies,
    read_tables,
)
from tracetap_store.fetch import Place, fetch_lines
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.importers import RECORDS
from tracetap_store.importers.cells import BadRow
from tracetap_store.importers.context import ImportOptions
from tracetap_store.inputs import is_dataset, locate, parts_of
from tracetap_store.manifest import Manifest
from tracetap_store.merged_tables import Merged, batches_to_merge, merge_tables, read_merged
from tracetap_store.missing import Missing
from tracetap_store.parts import SegmentPart, SidecarPart, SourcePart
from tracetap_store.record_lines import valid_record
from tracetap_store.snapshot import snapshot
from tracetap_store.table import ARRIVAL_ORDER, ROW_COLUMNS, RowTable, scratch_folder, thread_count
from tracetap_store.table_files import merged_tables

type Sources = str | Path | Sequence[str | Path]

EVERYTHING, ALL_TIME = Selection(), Period()
QUICK_ROWS_PER_FILE = 10_000  # Opening a file a few times costs about as much as copying this many rows.


def open_requests(
    sources: Sources,
    selection: Selection = EVERYTHING,
    hub: str | Path = DEFAULT_HUB,
    progress: Progress = no_progress,
) -> "Requests":
    return Reader(sources, hub, progress).select(selection)


class Reader:
    """The sources as they are now: folders, files, buckets, sidecars and datasets. Threads may share it."""

    def __init__(
        self,
        sources: Sources,
        hub: str | Path = DEFAULT_HUB,
        progress: Progress = no_progress,
        options: ImportOptions | None = None,
    ) -> None:
        given = [sources] if isinstance(sources, str | Path) else sources
        self.name = ", ".join(map(str, given))
        places = dict.fromkeys(locate(source, Path(hub)) for source in given)
        self.places = {
            place: parts_of(place, options or ImportOptions(), may_be_empty=True) for place in places
        }
        self.parts = [part for parts in self.places.values() for part in parts]
        self.clock = Clock(newest_s=lambda: self.newest_s)
        self.progress, self._scratch = progress, scratch_folder(self)
        self._loaded: dict[SourcePart, tuple[SourcePart, DerivedTable]] = {}
        self._lock = threading.RLock()

    def select(self, selection: Selection = EVERYTHING, within: Period = ALL_TIME) -> "Requests":
        """Apply a selection. Segments with no arrival in its period, or in `within`, are skipped."""
        parts = self.parts_during(selection.period(self.clock).intersection(within))
        loaded = self._load(parts)
        labels = sorted({label for _, table in loaded for label in table.labels})
        # Without any rows, nothing shows which labels exist.
        chosen = selection.filter(self.clock, labels if any(table.rows for _, table in loaded) else None)
        if not any(table.rows for _, table in loaded) and any(table.damage for _, table in loaded):
            raise TracetapError(" ".join(self.missing(chosen.period).sentences()))
        merged = self._merge([table for _, table in loaded])
        if selection.trace_ids:
            loaded = [(part, table) for part, table in loaded if table.may_hold(selection.trace_ids)]
        return Requests(self, parts, loaded, merged, chosen, labels)

    def parts_during(self, period: Period) -> list[SourcePart]:
        """The parts that may hold an arrival in the period."""
        parts = [part.during(period) if isinstance(part, SidecarPart) else part for part in self.parts]
        return [part for part in parts if not isinstance(part, SegmentPart) or part.overlaps(period)]

    @cached_property
    def newest_s(self) -> float | None:
        """The latest arrival in any source but a sidecar."""
        known, unknown = [], []
        for part in self.parts:
            if not (isinstance(part, SegmentPart) and part.manifest):
                unknown += [] if isinstance(part, SidecarPart) else [part]
            elif part.manifest.last_timestamp:
                known.append(parse_timestamp(part.manifest.last_timestamp))
        return max([*known, *(t.last_ms / 1000 for _, t in self._load(unknown) if t.rows)], default=None)

    @cached_property
    def info(self) -> DataInfo:
        """Describe the whole sources, whatever is selected."""
        return combined([describe_parts(place, parts) for place, parts in self.places.items()])

    def manifests(self, period: Period = ALL_TIME) -> list[Manifest]:
        """The manifests of the segments that overlap a period, each once even if sources repeat it."""
        found = {
            (Path(part.segment.stem).name, part.manifest.instance): part.manifest
            for part in self.parts
            if isinstance(part, SegmentPart) and part.manifest and part.overlaps(period)
        }
        return list(found.values())

    def missing(self, period: Period = ALL_TIME) -> Missing:
        """Counts cover whole segments. Damage is known only for the segments that have been read."""
        missing = Missing.of(self.manifests(period))
        for place in filter(is_dataset, self.places):
            missing.add(read_card(Path(place)).missing_requests or Missing())
        for part in self.parts:
            if isinstance(part, SidecarPart):
                missing.add(part.missing())
            elif isinstance(part, SegmentPart) and part.problem:
                missing.damage.append(part.problem)
        for part, table in sorted(self._loaded.values(), key=lambda loaded: loaded[0].name):
            missing.damage += [sentence.replace("{}", part.name) for sentence in table.damage]
        return missing

    def _load(self, parts: list[SourcePart]) -> list[tuple[SourcePart, DerivedTable]]:
        def derive(db: duckdb.DuckDBPyConnection, part: SourcePart) -> None:
            stable = snapshot(part)
            self._loaded[part] = stable, derive_table(db, stable, self._scratch)

        with self._lock:
            for part in parts:
                if part not in self._loaded and (table := kept_table(part)):
                    self._loaded[part] = part, table
            new = [part for part in dict.fromkeys(parts) if part not in self._loaded]
            self._in_threads("Indexing segments", derive, new)
            return [self._loaded[part] for part in parts]

    def _merge(self, tables: list[DerivedTable]) -> Merged:
        folders = dict.fromkeys(table.path.parent for table in tables)
        with self._lock:
            if not (batches := list(batches_to_merge(tables, merged := merged_tables(folders)))):
                return merged
            self._in_threads("Merging the indexes", merge_tables, batches)
            return merged_tables(folders)

    def _in_threads[T](
        self, step: str, work: Callable[[duckdb.DuckDBPyConnection, T], None], items: list[T]
    ) -> None:
        worker = threading.local()

        def run(item: T) -> None:
            if not hasattr(worker, "db"):
                worker.db = connect(self._scratch)
            work(worker.db, item)

        with ThreadPoolExecutor(thread_count()) as pool:
            for done, _ in enumerate(pool.map(run, items), 1):
                if len(items) > 2 * thread_count():
                    self.progress(step, done, len(items))


class Requests(RowTable):
    """The selected records of some sources, each once."""

    def __init__(
        self,
        reader: Reader,
        parts: list[SourcePart],
        loaded: list[tuple[SourcePart, DerivedTable]],
        merged: Merged,
        chosen: Filter,
        labels: list[str],
    ) -> None:
        super().__init__()
        self.reader, self.name, self.filter, self.labels = reader, reader.name, chosen, labels
        self._parts = parts
        self._files = [part for part, table in loaded if table.rows]
        self._tables = tables = [table for _, table in loaded if table.rows]
        self.remarks = [text for text in (chosen.describe_times(), self._check_secret()) if text]
        """How the selection was understood, for the user."""
        stored, self._paths = read_merged([table.path for table in tables], merged)
        self.is_quick_to_scan = sum(table.rows for table in tables) > QUICK_ROWS_PER_FILE * len(self._paths)
        rows = f"(FROM {stored}{self._without_copies()} WHERE {chosen.sql})"
        self._define_views(rows)
        if chosen.needs_records:
            self._keep_matching_records(rows)

    @property
    def info(self) -> DataInfo:
        return self.reader.info

    @cached_property
    def manifests(self) -> list[Manifest]:
        return self.reader.manifests(self.filter.period)

    @cached_property
    def missing(self) -> Missing:
        return self.reader.missing(self.filter.period)

    def count(self) -> int:
        return int(self.value("SELECT count(*) FROM requests"))

    def nothing_found(self) -> TracetapError:
        """The error to raise when a command needs at least one request."""
        if self.value("SELECT count(*) FROM all_records"):
            problem = f"{self.name} holds only prefill halves. Add the decode workers' captures."
        elif self.filter.conditions:
            problem = f"No request in {self.name} matches the selection."
        else:
            problem = f"{self.name} holds no requests."
        return TracetapError(" ".join([problem, *self.remarks, *self.missing.sentences()]))

    def records(
        self,
        where: str = "true",
        order: str = ARRIVAL_ORDER,
        limit: int | None = None,
        *,
        halves: bool = False,
    ) -> Iterator[Record]:
        """Whole records, text included. `halves` includes the prefill halves of split requests."""
        found = self._fetch(self.stream(self._select("file, position", where, order, limit, halves)))
        records = (record for _, _, record in found)
        is_imported = all(part.format != RECORDS.name for part in self._parts)
        return (
            _on_one_timeline(records)
            if is_imported and (where, order) == ("true", ARRIVAL_ORDER)
            else records
        )

    def placed_rows(self, where: str) -> Iterator[tuple[Place, Row]]:
        """Rows in order of arrival, prefill halves included, each with its place for `record_at`."""
        for file, position, *values in self.stream(
            self._select(f"file, position, {ROW_COLUMNS}", where, ARRIVAL_ORDER, None, halves=True)
        ):
            yield (file, position), Row._make(values)

    def record_at(self, place: Place) -> Record:
        return next(self._fetch([place]))[2]

    def forbid_other_files(self) -> None:
        """Call this before running a user's SQL.

        It can then read only these tables, and change no setting.
        """
        paths = {spelling(str(path)) for path in self._paths for spelling in (str, escape)}
        self.db.execute(f"SET allowed_paths = [{', '.join(map(sql_text, paths))}]")
        self.db.execute("SET enable_external_access = false; SET lock_configuration = true")

    def _check_secret(self) -> str | None:
        key_ids = {key_id for table in self._tables for key_id in table.key_ids}
        if not (others := self.filter.other_secrets(key_ids)):
            return None
        if len(others) == len(key_ids):
            raise TracetapError(self.filter.secret_problem(others))
        return self.filter.secret_problem(others)

    def _without_copies(self) -> str:
        if not (suspects := may_hold_copies(self._tables)):
            return ""
        rows = read_tables([self._tables[index].path for index in suspects])
        self.db.execute(
            f"CREATE TABLE copies AS SELECT {suspects}[file + 1] AS file, position FROM {rows}"
            f" QUALIFY row_number() OVER (PARTITION BY {IDENTITY} ORDER BY file, position) > 1"
        )
        return " ANTI JOIN copies USING (file, position)"

    def _keep_matching_records(self, rows: str) -> None:
        """Apply the conditions that need a record's text."""
        total = self.value("SELECT count(*) FROM all_records")
        candidates = self.stream("SELECT file, position FROM all_records ORDER BY file, position")
        with (path := self._scratch / "matches.csv").open("w") as matches:
            matches.write("-1,-1\n")  # Without a row, DuckDB would find no columns.
            for done, (file, position, record) in enumerate(self._fetch(candidates)):
                if done % 100 == 99:
                    self.reader.progress("Searching the text", done, total)
                if self.filter.matches(record):
                    matches.write(f"{file},{position}\n")
        columns = "{file: 'INTEGER', position: 'BIGINT'}"
        self.db.execute(
            "CREATE TABLE matches AS"
            f" FROM read_csv({sql_text(str(path))}, header = false, columns = {columns})"
        )
        self._define_views(f"(FROM {rows} SEMI JOIN matches USING (file, position))")

    def _fetch(self, places: Iterable[tuple[int, ...]]) -> Iterator[tuple[int, int, Record]]:
        files, positions = array("I"), array("Q")
        by_file: defaultdict[int, array[int]] = defaultdict(partial(array, "Q"))
        for file, position in places:
            files.append(file)
            positions.append(position)
            by_file[file].append(position)
        lines = fetch_lines(
            zip(files, positions, strict=True), lambda file: self._lines_at(file, set(by_file.pop(file)))
        )
        for file, position, line in zip(files, positions, lines, strict=True):
            part = self._files[file]
            if line is None:
                raise TracetapError(
                    f"{part.name} was changed, damaged or removed while it was read. Try again."
                )
            try:
                yield file, position, valid_record(part, (position + 1, line))
            except BadRow as fault:
                raise TracetapError(f"{part.name}, line {position + 1}: {fault}.") from None

    def _lines_at(self, file: int, positions: set[int]) -> Iterator[tuple[int, bytes]]:
        part, last = self._files[file], max(positions)
        for position, (_, line) in enumerate(part.lines()):
            if position == 0 and part.has_changed():
                return
            if position in positions:
                assert isinstance(line, bytes)  # A part that converts its lines is read from a snapshot.
                yield position, line
            if position == last:
                return


def _on_one_timeline(records: Iterator[Record]) -> Iterator[Record]:
    for order, (offset_ms, record) in enumerate(with_offsets_ms(records)):
        record["arrival_order"], record["offset_ms"] = order, offset_ms
        yield record
