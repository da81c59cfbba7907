"""Files of conversations, with messages as ShareGPT, OpenAI or Anthropic write them."""

from collections.abc import Iterator

from tracetap_record.record import Record
from tracetap_store.importers.cells import FileRow
from tracetap_store.importers.context import (
    ImportContext,
    ImportFormat,
)
from tracetap_store.importers.conversations import answered_turns, with_simulated_arrivals
from tracetap_store.importers.messages import read_tools


def _convert(row: FileRow, context: ImportContext) -> Iterator[Record]:
    yield from with_simulated_arrivals(answered_turns(row), context, tools=read_tools(row))


FORMAT = ImportFormat(
    "sharegpt", ("conversations", "conversation", "messages"), _convert, unless="prompt_tokens"
)
