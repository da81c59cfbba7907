"""What the card and the index need of one record. Workers compute it, so the writer need not parse JSON."""

from typing import NamedTuple

from tracetap_record import lengths
from tracetap_record.record import Record
from tracetap_record.row import column_reader
from tracetap_store.jsonl import encode_record


class Summary(NamedTuple):
    # Columns of the flat row, which defines them.
    request_id: str
    trace_id: str | None
    session_id: str | None
    origin: str | None
    scenario: str | None
    model: str | None
    model_version: str | None
    arrival_s: float
    prompt_tokens: int | None
    completion_tokens: int | None
    failed: bool
    flagged: bool
    flags: list[str] | None
    scrubbed: dict[str, int] | None
    # What the flat row does not hold.
    timestamp: str
    input_bytes: int | None  # only where tokens were not counted
    output_bytes: int | None
    has_text: bool
    has_server_metrics: bool
    block_tokens: int | None

    @classmethod
    def of(cls, record: Record) -> "Summary":
        columns = [read(record) for read in _READERS]
        return cls._make(
            (
                *columns,
                record["timestamp"],
                lengths.input_bytes(record) if columns[_PROMPT] is None else None,
                lengths.output_bytes(record) if columns[_COMPLETION] is None else None,
                lengths.has_text(record),
                bool(record.get("server_metrics")),
                lengths.block_tokens(record),
            )
        )

    @property
    def rough_tokens(self) -> tuple[int, int]:
        """Input and output tokens, estimated from the text's size where they were not counted."""
        return (
            lengths.tokens_or_estimate(self.prompt_tokens, self.input_bytes),
            lengths.tokens_or_estimate(self.completion_tokens, self.output_bytes),
        )


_READERS = [column_reader(name) for name in Summary._fields[: Summary._fields.index("timestamp")]]
_PROMPT, _COMPLETION = map(Summary._fields.index, ("prompt_tokens", "completion_tokens"))

type Entry = tuple[bytes, Summary]
"""A record's line in the dataset's file, and its summary."""


def entry_of(record: Record) -> Entry:
    return encode_record(record), Summary.of(record)
