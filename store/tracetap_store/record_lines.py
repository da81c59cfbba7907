"""Turning the lines of a source into valid records, and reporting the lines that are not."""

import re
from collections.abc import Iterator
from datetime import UTC

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.schema import first_fault
from tracetap_record.times import format_timestamp
from tracetap_store.importers import RECORDS
from tracetap_store.importers.cells import BadRow, DateReader, NoRequest
from tracetap_store.integrity import DamageError
from tracetap_store.parts import Line, SourcePart

MAX_NAMED_LINES = 3
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", re.ASCII)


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
    order: object = record.get("arrival_order", number)
    # pandas writes 7 as 7.0.
    if not (isinstance(order, int) or (isinstance(order, float) and order.is_integer())):
        raise BadRow("arrival_order should be a whole number")
    record["arrival_order"] = int(order)
    return record


def valid_record(part: SourcePart, line: Line) -> Record:
    record = parse_line(*line)
    if part.format == RECORDS.name and (problem := first_fault(record)):  # Importers only make valid records.
        raise BadRow(problem)
    return record


def valid_records(part: SourcePart, damage: list[str]) -> Iterator[Record | None]:
    """Each line's record, or None if it has none. What is wrong with a segment is added to `damage`."""
    faults = 0
    try:
        for line in part.lines():
            try:
                yield valid_record(part, line)
            except NoRequest:
                yield None
            except BadRow as fault:
                if not part.is_segment:
                    raise TracetapError(f"{part.name}, line {line[0]}: {fault}.") from None
                if (faults := faults + 1) <= MAX_NAMED_LINES:
                    damage.append(f"{part.name}, line {line[0]}: {fault}. The line is left out.")
                yield None
    except DamageError as error:
        damage.append(str(error))
    if faults > MAX_NAMED_LINES:
        damage.append(f"{part.name} has {faults:,} such lines in all.")


def sort_key(record: Record) -> bytes:
    """Sorts as bytes into order of arrival, and holds no tab or newline. Copies of a record share it."""
    order = f"{record['arrival_order']:020}"
    return orjson.dumps((record["timestamp"], record.get("instance") or "", order, record["request_id"]))
