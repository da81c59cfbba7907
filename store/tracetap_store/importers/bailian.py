"""Qwen-Bailian: each row names the turn before it, and has an id for every block of its prompt."""

from collections.abc import Iterator

from tracetap_record.record import Record
from tracetap_store.importers.blocks import block_prefix
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    RELATIVE_TIME,
    ImportContext,
    ImportFormat,
    arrival,
    counted,
)

BLOCK_TOKENS = 16


class _FirstTurns(dict[str, str]):
    """For each request's id, the id of its conversation's first request."""


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    first_turns = context.state(_FirstTurns)
    request, parent = row.label("chat_id") or row.need("chat_id"), row.label("parent_chat_id")
    root = request if parent in (None, "-1") else first_turns.get(str(parent), str(parent))
    first_turns[request] = root
    kind = (row.label("type") or "text").lower()
    yield arrival(
        row.number("timestamp"),
        RELATIVE_TIME,
        session_id=context.session_id(root),
        scenario="chat" if kind == "text" else kind,
        completion=counted(row.count("input_length"), row.count("output_length")),
        prefix=block_prefix(row, context, BLOCK_TOKENS),
    )


FORMAT = ImportFormat(
    "bailian",
    ("chat_id,parent_chat_id,input_length",),
    _convert,
    "Apache-2.0",
    "Qwen-Bailian (alibaba-edu/qwen-bailian-usagetraces-anon); Wang et al., ATC 2025",
)
