"""Reading a SOURCE once: a capture folder, a file of records, an S3 prefix or a running sidecar."""

from collections.abc import Iterator
from pathlib import Path
from typing import cast

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.times import format_timestamp
from tracetap_store.history import segment_lines, segment_name, segments_between
from tracetap_store.jsonl import parse_valid_record, read_lines
from tracetap_store.sidecar_client import SidecarClient, UnreachableError, is_sidecar
from tracetap_store.store import open_store


def read_source(
    source: str, since_s: float | None = None, until_s: float | None = None, containing: bytes = b""
) -> Iterator[Record]:
    """The records that arrived in a span of Unix time, in the order in which they were written.

    Lines without `containing` need not be parsed, which makes a search quick; they may still be yielded.
    """
    since = format_timestamp(since_s) if since_s is not None else ""
    until = format_timestamp(until_s) if until_s is not None else "~"
    if is_sidecar(source):
        records = _from_sidecar(source, since_s, until_s)
    else:
        lines = _lines(source, since_s, until_s)
        records = (
            parse_valid_record(line, name, number) for name, number, line in lines if containing in line
        )
    return (record for record in records if since <= record["timestamp"] <= until)


def _lines(source: str, since_s: float | None, until_s: float | None) -> Iterator[tuple[str, int, bytes]]:
    if Path(source).is_file():
        with Path(source).open("rb") as file:
            yield from ((source, number, line) for number, line in read_lines(file, source))
        return
    store = open_store(source)
    for segment in segments_between(store, since_s, until_s):
        name = segment_name(store, segment)
        yield from ((name, number, line) for number, line in segment_lines(store, segment))


def _from_sidecar(address: str, since_s: float | None, until_s: float | None) -> Iterator[Record]:
    for item in SidecarClient(address).tail(from_start=1, follow=0, since=since_s, until=until_s):
        if "tail" not in item:
            yield cast(Record, item)
        elif fault := item["tail"].get("fault"):
            raise TracetapError(f"{address}: {fault}")
        else:  # The status line that follows the history.
            return
    raise UnreachableError(f"{address} stopped in the middle of its history. Try again.")
