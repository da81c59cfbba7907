"""Reading other tools' files as records. To add a format, add a module and a line in FORMATS."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.record import SCHEMA_VERSION, Record
from tracetap_store.importers import (
    azure,
    bailian,
    burstgpt,
    columns,
    lmsys,
    longbench,
    mooncake,
    sharegpt,
    vidur,
    vllm_timings,
    wildchat,
)
from tracetap_store.importers.cells import BadRow, FileRow
from tracetap_store.importers.context import ImportContext, ImportFormat, ImportOptions
from tracetap_store.importers.rows import read_rows

HEAD_ROWS = 100


def _own_record(row: FileRow, _: ImportContext) -> Iterator[Record]:
    yield row.as_record()


RECORDS = ImportFormat(
    "records",
    (
        "request_id,arrival_order",
        "request_id,schema_version",
        "request_id,record",
        "request_id,timestamp,messages,completion",
    ),
    _own_record,
)
TABLE = ImportFormat("table", ("prompt_tokens,completion_tokens",), columns.mapped)
# They are tried in this order, so a format must come before any whose columns are a subset of its own.
FORMATS = {
    form.name: form
    for form in (
        RECORDS,
        azure.FORMAT,
        burstgpt.FORMAT,
        bailian.FORMAT,
        mooncake.EXPORTED,
        mooncake.MOONCAKE,
        vidur.FORMAT,
        vllm_timings.FORMAT,
        wildchat.FORMAT,
        lmsys.FORMAT,
        mooncake.AIPERF,
        sharegpt.FORMAT,
        longbench.FORMAT,
        TABLE,
    )
}


def recognise(path: Path, options: ImportOptions) -> ImportFormat:
    """The format that was named, else the one whose columns the file's first row has."""
    if named := _named(options):
        return named
    keys: set[str] = set()
    for row in islice(read_rows(path, lambda keys: _fitting(keys) is not None), HEAD_ROWS):
        if found := _fitting(row.keys()):
            return found
        keys = keys or row.keys()
    if not keys:
        raise TracetapError(f"{path} holds no rows of CSV, JSON or Parquet.")
    seen = f" (its columns: {', '.join(sorted(keys)[:12])})"
    raise TracetapError(
        f"{path} is in no known format{seen}. Give it to tracetap hub add with "
        "--map timestamp=COLUMN --map prompt_tokens=COLUMN --map completion_tokens=COLUMN"
    )


def import_file(
    path: Path, form: ImportFormat, options: ImportOptions
) -> Iterator[tuple[int, Record | BadRow]]:
    """Each record, or what is wrong with its row, beside the line's number."""
    rows = read_rows(path, lambda keys: columns.fits(keys, options) if form is TABLE else form.fits(keys))
    head = list(islice(rows, HEAD_ROWS))
    context = ImportContext(options, head, _namespace(form, options, head))
    order = 0
    for row in chain(head, rows):
        try:
            records = list(form.convert(row, context))
        except BadRow as fault:
            yield row.line, fault
            continue
        for record in records:
            if form is not RECORDS:
                record["schema_version"], record["arrival_order"] = SCHEMA_VERSION, order
                record["request_id"] = f"{form.name}-{context.namespace}-{order}"
                record.setdefault("origin", "imported")
                order += 1
            yield row.line, record


def _named(options: ImportOptions) -> ImportFormat | None:
    name = (options.format or "").lower().removeprefix("qwen-")
    if name in ("", "csv", "jsonl"):
        return TABLE if options.columns else None
    if name not in FORMATS:
        raise TracetapError(f"No format '{options.format}'. Choose from: {', '.join(FORMATS)}.")
    if options.columns and name != TABLE.name:
        raise TracetapError(f"The format {name} has fixed columns. Leave out --format or --map.")
    return FORMATS[name]


def _fitting(keys: set[str]) -> ImportFormat | None:
    return next((form for form in FORMATS.values() if form.fits(keys)), None)


def _namespace(form: ImportFormat, options: ImportOptions, head: list[FileRow]) -> str:
    """A name that keeps one file's ids apart from another's. It does not depend on how the file was saved."""
    digest, context = hashlib.blake2b(digest_size=6), ImportContext(options, head, "")
    for row in head:
        with suppress(BadRow):
            digest.update(orjson.dumps(list(form.convert(row, context))))
    return digest.hexdigest()
