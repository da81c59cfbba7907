"""A record as a request to play again: its lengths, its session, and whether it has text."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tracetap_capture.sessions import SessionTracker
from tracetap_lab.replay.recent import Recent
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys
from tracetap_record.lengths import BYTES_PER_TOKEN, input_bytes
from tracetap_record.record import Record
from tracetap_record.transcript import turn_text

UNKNOWN_OUTPUT_TOKENS = 128
MAX_REQUEST_TOKENS = 20_000_000
SESSION_MEMORY_BYTES = 8 * 2**20


@dataclass(slots=True, repr=False)
class Request:
    record: Record
    arrival_s: float
    session: str | None
    has_text: bool
    prompt_tokens: int
    output_tokens: int  # of each choice
    is_estimated: bool  # The record lacks a count.

    @property
    def context_tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    @property
    def hashes(self) -> list[str]:
        return (self.record.get("prefix") or {}).get("hashes") or []


def as_requests(records: Iterable[Record]) -> Iterator[Request]:
    """The records must come in order of arrival."""
    by_text, by_hashes = SessionTracker(Keys("these ids are only compared")), _SessionsByHashes()
    for record in records:
        prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
        output = 0 if fields.api(record) == "embeddings" else output
        text = _has_text(record)
        choices = max(1, (record.get("sampling") or {}).get("n") or 1)
        request = Request(
            record,
            fields.arrival_s(record),
            record.get("session_id") or (by_text if text else by_hashes).session_of(record),
            text,
            max(1, _estimate_prompt(record) if prompt is None else prompt),
            max(1, _estimate_output(record) if output is None else output // choices),
            is_estimated=prompt is None or output is None,
        )
        if request.context_tokens > MAX_REQUEST_TOKENS:
            raise TracetapError(
                f"Request {record['request_id']} has {request.context_tokens:,} tokens, and the limit is "
                f"{MAX_REQUEST_TOKENS:,}. Correct or remove it."
            )
        yield request


def _has_text(record: Record) -> bool:
    messages = record.get("messages") or ()
    was_dropped = any(message.get("size") for message in messages)
    return not was_dropped and any(any(fields.texts(message)) for message in messages)


def _estimate_prompt(record: Record) -> int:
    prefix = record.get("prefix") or {}
    if length := prefix.get("length"):
        return length if prefix.get("unit") == "token" else length // BYTES_PER_TOKEN
    return (input_bytes(record) or 0) // BYTES_PER_TOKEN


def _estimate_output(record: Record) -> int:
    reply = record.get("completion") or {}
    size = reply.get("size") or len((turn_text(reply) + (reply.get("reasoning") or "")).encode())
    limit = (record.get("sampling") or {}).get("max_tokens")
    if limit and reply.get("finish_reason") == "length":
        return limit
    if size or fields.is_failure(record):
        return min(size // BYTES_PER_TOKEN, limit or size)
    return limit or UNKNOWN_OUTPUT_TOKENS


class _SessionsByHashes:
    """For traces that hold only block hashes: a turn is a prompt that extends a whole earlier prompt."""

    def __init__(self) -> None:
        # The session, and the least length of its next turn.
        self._by_last_block: Recent[tuple[str, int]] = Recent(SESSION_MEMORY_BYTES)

    def session_of(self, record: Record) -> str | None:
        prefix = record.get("prefix") or {}
        hashes = prefix.get("hashes") or []
        whole = hashes[: (prefix.get("length") or 0) // (prefix.get("block_size") or 1) or None]
        if len(whole) < 2:  # One block may be no more than a system prompt.
            return None
        # A prompt is continued once, and by a longer one: else a common opening would join everything.
        length = prefix.get("length") or 0
        session = record["request_id"]
        for block in reversed(whole):
            if (earlier := self._by_last_block.get(block)) and length >= earlier[1]:
                session = earlier[0]
                self._by_last_block.pop(block)
                break
        self._by_last_block.put(whole[-1], (session, length + (fields.completion_tokens(record) or 1)))
        return session
