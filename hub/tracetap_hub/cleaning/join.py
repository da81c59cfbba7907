"""Joining separately stored engine logs and spans to records, by trace and span id."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import orjson

from tracetap_capture.engines import EngineSpan, decode_spans, timings_from_spans
from tracetap_capture.engines.adapter import Figures
from tracetap_capture.engines.figures import apply_figures, has_several_sequences
from tracetap_capture.engines.span_tree import MAX_DEPTH, SpanKey, is_needed, span_key
from tracetap_record.errors import TracetapError
from tracetap_record.fields import bare_id
from tracetap_record.record import Record
from tracetap_store.importers import HEAD_ROWS, columns
from tracetap_store.importers.cells import BadRow, FileRow
from tracetap_store.importers.context import ImportContext, ImportOptions
from tracetap_store.importers.rows import opened, read_rows
from tracetap_store.scratch import scratch_database

MAX_PROTOBUF_BYTES = 256 * 2**20  # A protobuf file is one message, and is read whole.
_PROTOBUF_SUFFIXES = {".pb", ".binpb", ".protobuf", ".bin"}

type Entry = tuple[SpanKey, bool, bytes]  # its parent's ids, whether it is a span, and its JSON


def build_table(files: list[Path], options: ImportOptions, path: Path) -> None:
    with closing(scratch_database(path)) as database, database:
        database.execute("CREATE TABLE entries (trace_id, parent_id, is_span, body)")
        for file in files:
            rows = ((*key, is_span, body) for key, is_span, body in _entries(file, options))
            if database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows).rowcount < 1:
                raise TracetapError(f"{file} has no engine spans or timings to join.")
        database.execute("CREATE INDEX by_parent ON entries (trace_id, parent_id)")


class EngineLogs:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)

    def join(self, record: Record) -> bool:
        """Fill in the record's missing server metrics. Return whether a span or log line matched it."""
        if not (key := span_key(record)) or has_several_sequences(record):
            return False
        spans = self._spans_under(key, MAX_DEPTH + 1)
        found = bool(spans) and timings_from_spans(record, spans)
        logged = self._bodies(key, is_span=False)
        if len(logged) == 1:  # With several different lines, as after a retry, the right one is unknown.
            apply_figures(record, Figures(**logged[0]), "log")
        return found or len(logged) == 1

    def _spans_under(self, key: SpanKey, depth: int) -> list[EngineSpan]:
        spans = [EngineSpan(**body) for body in self._bodies(key, is_span=True)] if depth else []
        return spans + [low for span in spans for low in self._spans_under((key[0], span.span_id), depth - 1)]

    def _bodies(self, key: SpanKey, *, is_span: bool) -> list[dict[str, Any]]:
        sql = "SELECT DISTINCT body FROM entries WHERE trace_id = ? AND parent_id = ? AND is_span = ?"
        return [orjson.loads(body) for (body,) in self._database.execute(sql, (*key, is_span))]


def _entries(path: Path, options: ImportOptions) -> Iterator[Entry]:
    if _PROTOBUF_SUFFIXES & set(path.suffixes):
        yield from _protobuf_entries(path)
        return
    rows = read_rows(path, lambda keys: columns.fits(keys, options))
    head = list(islice(rows, HEAD_ROWS))
    context = ImportContext(replace(options, time_unit=options.time_unit or "s"), head, "")
    for row in chain(head, rows):
        try:
            if resources := row.get("resourceSpans"):
                yield from _span_entries(orjson.dumps({"resourceSpans": resources}), is_json=True)
            else:
                yield _log_entry(row, context)
        except ValueError as fault:
            raise TracetapError(f"{path}, line {row.line}: {fault}.") from None


def _protobuf_entries(path: Path) -> Iterator[Entry]:
    with opened(path) as file:
        body = file.read(MAX_PROTOBUF_BYTES)
        if file.peek(1):
            raise TracetapError(
                f"{path} is over {MAX_PROTOBUF_BYTES >> 20} MB. Save the spans as JSON lines instead."
            )
    try:
        yield from _span_entries(body, is_json=False)
    except ValueError:
        raise TracetapError(f"{path} is not an OTLP export in protobuf.") from None


def _span_entries(export: bytes, *, is_json: bool) -> Iterator[Entry]:
    for span in filter(is_needed, decode_spans(export, is_json=is_json)):
        yield (span.trace_id, span.parent_span_id), True, orjson.dumps(asdict(span))


def _log_entry(row: FileRow, context: ImportContext) -> Entry:
    cells = columns.MappedRow(row, context)
    trace_id, span_id, durations = cells.label("trace_id"), cells.label("span_id"), cells.engine_durations()
    if not (trace_id and span_id and durations):
        raise BadRow(
            "needs trace_id, span_id and a duration such as queue_delay_ms: name them with --join-map"
        )
    figures = durations | {"cached_tokens": cells.count("cached_tokens")}
    return (bare_id(trace_id), span_id.lower()), False, orjson.dumps(figures)
