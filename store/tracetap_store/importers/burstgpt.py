"""BurstGPT: seconds from the start, token counts, and in its third file sessions and total times."""

from collections.abc import Iterator

from tracetap_record.fields import add_flag
from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    RELATIVE_TIME,
    ImportContext,
    ImportFormat,
    arrival,
    counted,
    to_ms,
)


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    session, output_tokens = row.label("Session ID"), row.count("Response tokens")
    record = arrival(
        row.number("Timestamp"),
        RELATIVE_TIME,
        model=row.label("Model"),
        session_id=session and context.session_id(session),
        scenario="chat" if "conversation" in (row.label("Log Type") or "").lower() else None,
        timing=None if row.get("Elapsed time") is None else {"e2e_ms": to_ms(row.number("Elapsed time"))},
        completion=counted(row.count("Request tokens"), output_tokens)
        | ({} if output_tokens else {"finish_reason": "error"}),
    )
    if not output_tokens:  # The publisher's mark of a failure.
        add_flag(record, "error")
    yield record


FORMAT = ImportFormat(
    "burstgpt",
    ("Timestamp,Request tokens,Response tokens",),
    _convert,
    "CC-BY-4.0",
    "BurstGPT (HPMLL/BurstGPT); Wang et al., KDD 2025",
)
