"""Checking a record against the schema. jsonschema-rs is faster than pydantic, which explains the faults."""

from functools import cache
from typing import Any

from tracetap_record import fields, lengths, schema
from tracetap_record.record import Record
from tracetap_store.importers.cells import MAX_COUNT, BadRow

_DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def checked(record: Record) -> Record:
    """Return the record, or raise BadRow."""
    if not is_clearly_valid(record) and (fault := schema.first_fault(record)):
        raise BadRow(fault)
    if max(lengths.rough_tokens(record)) > MAX_COUNT:
        raise BadRow("its token counts should be below 2^31")
    return record


def is_clearly_valid(record: Record) -> bool:
    try:
        return bool(_validator().is_valid(record)) and fields.arrival_s(record) is not None
    except ValueError:
        return False


@cache
def _validator() -> Any:
    import jsonschema_rs

    # Unlike later drafts, draft 4 does not take 500.0 for an integer, so pydantic gets to convert it.
    return jsonschema_rs.Draft4Validator(schema.json_schema() | {"$schema": _DRAFT_4})
