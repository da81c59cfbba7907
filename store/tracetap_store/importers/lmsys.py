"""LMSYS-Chat-1M: conversations and the model that answered."""

from collections.abc import Iterator

from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    ImportContext,
    ImportFormat,
)
from tracetap_store.importers.conversations import answered_turns, with_simulated_arrivals


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    yield from with_simulated_arrivals(answered_turns(row), context, model=row.label("model"))


FORMAT = ImportFormat(
    "lmsys",
    ("conversation,conversation_id,model",),
    _convert,
    "LMSYS-Chat-1M",
    "LMSYS-Chat-1M (lmsys/lmsys-chat-1m)",
)
