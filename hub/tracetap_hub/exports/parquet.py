"""Parquet, partitioned by date and scenario, in the types that pandas, DuckDB and Spark all read."""

import shutil
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import orjson

from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.record import Record
from tracetap_record.row import column_reader
from tracetap_store.card import Card
from tracetap_store.jsonl import replacing

GROUP_ROWS, GROUP_BYTES = 50_000, 32 * 2**20
MARKER_FILE = "_TRACETAP"  # Parquet readers skip names that start with an underscore.
_ERASE_BATCH_ROWS = 2000
_MAX_FOLDER_CHARS = 64


def _columns() -> dict[str, tuple[Any, Callable[[Record], Any]]]:
    """Figures come from the flat row. The types avoid nanoseconds and unsigned integers, for Spark."""
    import pyarrow as pa

    text, whole, real = pa.string(), pa.int64(), pa.float64()
    kinds = {
        **dict.fromkeys(("trace_id", "session_id", "model", "model_version"), text),
        **dict.fromkeys(("prompt_tokens", "completion_tokens", "cached_tokens"), whole),
        "finish_reason": text,
        "status": whole,
        "ttft_ms": real,
        "e2e_ms": real,
        **dict.fromkeys(("queue_delay_ms", "prefill_dur_ms", "decode_dur_ms", "gpu_util"), real),
        "flagged": pa.bool_(),
    }
    return {
        "request_id": (text, column_reader("request_id")),
        "timestamp": (pa.timestamp("us", "UTC"), lambda record: datetime.fromisoformat(record["timestamp"])),
        "offset_ms": (real, column_reader("offset_ms")),
        **{name: (kind, column_reader(name)) for name, kind in kinds.items()},
        "flags": (pa.list_(text), lambda record: record.get("flags") or []),
        "record": (text, lambda record: orjson.dumps(record).decode()),
        "date": (text, lambda record: record["timestamp"][:10]),
        "scenario": (text, lambda record: (record.get("scenario") or "unknown")[:_MAX_FOLDER_CHARS]),
    }


def write(records: Iterator[Record], folder: Path, _: Card) -> None:
    require_extra("data", "pyarrow")
    import pyarrow as pa
    import pyarrow.dataset

    if folder.exists() and not (
        folder.is_dir() and ((folder / MARKER_FILE).exists() or not any(folder.iterdir()))
    ):
        raise TracetapError(f"{folder} exists and is not an earlier Parquet export. Choose another --out.")
    columns, folder = _columns(), folder.resolve()  # Renaming into place would destroy a link.
    schema = pa.schema({name: kind for name, (kind, _) in columns.items()})
    draft, replaced = leftovers(folder)
    discard_leftovers(folder)
    try:
        for number, group in enumerate(_groups(records, columns)):
            pyarrow.dataset.write_dataset(
                pa.table(group, schema),
                draft,
                format="parquet",
                file_options=pyarrow.dataset.ParquetFileFormat().make_write_options(compression="zstd"),
                partitioning=["date", "scenario"],
                partitioning_flavor="hive",
                basename_template=f"part-{number:05}-{{i}}.parquet",
                existing_data_behavior="overwrite_or_ignore",
                max_partitions=GROUP_ROWS,
                use_threads=False,  # keeps the order of arrival
            )
        (draft / MARKER_FILE).touch()
        if folder.exists():
            folder.rename(replaced)
        draft.rename(folder)
    finally:
        discard_leftovers(folder)


def leftovers(folder: Path) -> tuple[Path, Path]:
    folder = folder.resolve()
    return folder.with_name(f".{folder.name}.draft"), folder.with_name(f".{folder.name}.replaced")


def discard_leftovers(folder: Path) -> None:
    for path in leftovers(folder):
        shutil.rmtree(path, ignore_errors=True)


def erase(path: Path, matches: Callable[[Record], bool], apply: bool) -> int:
    """Count one file's matching rows and, with `apply`, write it again without them."""
    import pyarrow as pa
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as source:
            batches = source.iter_batches(_ERASE_BATCH_ROWS, columns=["record"])
            stays = [
                not matches(orjson.loads(text)) for batch in batches for text in batch["record"].to_pylist()
            ]
            if apply and not any(stays):
                path.unlink()
            elif apply and not all(stays):
                with replacing(path) as file:
                    pyarrow.parquet.write_table(source.read().filter(stays), file, compression="zstd")
    except (pa.ArrowException, KeyError, orjson.JSONDecodeError):
        raise TracetapError(f"{path} is damaged, or was changed after it was exported.") from None
    return stays.count(False)


def _groups(records: Iterator[Record], columns: dict[str, Any]) -> Iterator[dict[str, list[Any]]]:
    group: dict[str, list[Any]] = {name: [] for name in columns}
    size = 0
    for record in records:
        for name, (_, value_of) in columns.items():
            group[name].append(value_of(record))
        size += len(group["record"][-1])
        if size >= GROUP_BYTES or len(group["record"]) == GROUP_ROWS:
            yield group
            group, size = {name: [] for name in columns}, 0
    if group["record"]:
        yield group
