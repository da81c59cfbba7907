"""The trace that the Vidur simulator reads."""

from collections.abc import Iterator

from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    RELATIVE_TIME,
    ImportContext,
    ImportFormat,
    arrival,
    counted,
)


def _convert(row: FileRow, _: ImportContext) -> Iterator[Record]:
    yield arrival(
        row.number("arrived_at"),
        RELATIVE_TIME,
        completion=counted(row.count("num_prefill_tokens"), row.count("num_decode_tokens")),
    )


FORMAT = ImportFormat("vidur", ("arrived_at,num_prefill_tokens,num_decode_tokens",), _convert)
