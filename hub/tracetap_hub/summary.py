"""What the card and the index need of each record. It holds no conversation text."""

from pathlib import Path
from typing import IO, Any

import duckdb
import orjson

from tracetap_record import fields, lengths
from tracetap_record.columns import sql_text
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.jsonl import encode_record
from tracetap_store.table import RowTable

MEMORY_LIMIT = "300MB"  # Past this, DuckDB sorts and groups through temporary files.

type Entry = tuple[bytes, bytes]
"""A record and its summary, each as a line of JSON."""


def summary_of(record: Record) -> dict[str, Any]:
    prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
    flagged = fields.is_flagged(record)
    failed = flagged and fields.is_failure(record)  # Such a request may name a model that does not exist.
    return {
        "request_id": record["request_id"],
        "trace_id": record.get("trace_id"),
        "session_id": record.get("session_id"),
        "arrival": record["timestamp"],
        "origin": record.get("origin"),
        "scenario": record.get("scenario"),
        "model_version": None if failed else record.get("model_version") or record.get("model"),
        "input_tokens": prompt,
        "output_tokens": output,
        "input_bytes": lengths.input_bytes(record) if prompt is None else None,
        "output_bytes": lengths.output_bytes(record) if output is None else None,
        "block_tokens": lengths.block_tokens(record),
        "flagged": flagged,
        "flags": record.get("flags"),
        "scrubbed": record.get("scrubbed"),
        "has_text": lengths.has_text(record),
        "has_metrics": bool(record.get("server_metrics")),
    }


def json_line(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)


def entry_of(record: Record) -> Entry:
    return encode_record(record), json_line(summary_of(record))


class ScratchTables(RowTable):
    """DuckDB tables of any size. Unlike TMPDIR, a draft's scratch folder is cleared after a kill."""

    def __init__(self, scratch: Path | None) -> None:
        super().__init__()
        self.scratch = scratch
        self.db.execute(f"SET memory_limit = '{MEMORY_LIMIT}'")
        if scratch:
            self.db.execute(f"SET temp_directory = {sql_text(str(scratch.absolute() / 'duckdb'))}")

    def load(self, name: str, lines: IO[bytes], columns: dict[str, str], *, is_strict: bool = True) -> None:
        lines.seek(0)
        options = f"format = 'newline_delimited', columns = {columns}, ignore_errors = {not is_strict}"
        try:
            self.define(name, f"FROM read_json('/dev/fd/{lines.fileno()}', {options})")
        except duckdb.InvalidInputException:
            raise TracetapError("A record's ids, names and flags take more than 16 MiB.") from None
