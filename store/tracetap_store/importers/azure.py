"""Azure's LLM inference traces: dates and token counts."""

from collections.abc import Iterator

from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    ImportContext,
    ImportFormat,
    arrival,
    counted,
)


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    yield arrival(
        context.unix_s("TIMESTAMP", row.need("TIMESTAMP")),
        completion=counted(row.count("ContextTokens"), row.count("GeneratedTokens")),
    )


FORMAT = ImportFormat(
    "azure",
    ("TIMESTAMP,ContextTokens,GeneratedTokens",),
    _convert,
    "CC-BY-4.0",
    "Azure LLM inference traces (Azure/AzurePublicDataset); Patel et al., Splitwise, ISCA 2024",
)
