"""A record as a request to send again: its lengths, its session, and its whole history."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from cachetools import LRUCache

from tracetap_analysis.closed_loop import SessionsFromHashes
from tracetap_capture.sessions import SessionTracker
from tracetap_lab.replay.apis.draft import is_sized_image
from tracetap_lab.replay.apis.prompts import split_suffix
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.keys import Keys
from tracetap_record.lengths import BYTES_PER_TOKEN, input_bytes
from tracetap_record.record import Message, Part, Record
from tracetap_record.transcript import turn_text

UNKNOWN_OUTPUT_TOKENS = 128
MAX_REQUEST_TOKENS = 20_000_000
CHAINED_HISTORY_BYTES = 256 * 2**20
REMEMBERED_SUB_AGENTS = 100_000
# A request whose earlier turns are missing from the records keeps its text if that text is at least this
# share of its prompt.
MIN_KNOWN_SHARE = 0.5


@dataclass(slots=True, repr=False)
class RecordedRequest:
    record: Record
    arrival_s: float
    session: str | None
    has_text: bool
    prompt_tokens: int  # of all prompts together, in a batch
    output_tokens: int  # of each choice
    is_estimated: bool  # The record lacks a token count.
    agent_run: str | None = None  # the session at the top, for a sub-agent; otherwise its own
    is_chained: bool = False  # The engine held its earlier turns, which were put back into `record`.

    @property
    def longest_prompt_tokens(self) -> int:
        sizes = prompt_sizes(self.record)
        return max(1, self.prompt_tokens * max(sizes) // sum(sizes))

    @property
    def context_tokens(self) -> int:
        return self.longest_prompt_tokens + self.output_tokens

    @property
    def hashes(self) -> list[str]:
        return (self.record.get("prefix") or {}).get("hashes") or []

    @property
    def media(self) -> list[Part]:
        """The stand-ins for images, audio and files."""
        return [part for part in _parts(self.record) if part["type"] in ("image", "audio", "video", "file")]


def as_requests(records: Iterable[Record]) -> Iterator[RecordedRequest]:
    """The records must come in order of arrival."""
    by_text, by_hashes = SessionTracker(Keys("these ids are only compared")), SessionsFromHashes()
    chains, top_sessions = _Chains(), LRUCache[str, str](REMEMBERED_SUB_AGENTS)
    for recorded in records:
        record = chains.with_history(recorded)
        prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
        output = output if fields.api_traits(record).generates else 0
        has_text = _has_text(record)
        session = record.get("session_id") or (by_text if has_text else by_hashes).session_of(record)
        if session and (parent := record.get("parent_session_id")):
            top_sessions[session] = top_sessions.get(parent, parent)
        choices = max(1, (record.get("sampling") or {}).get("n") or 1) * len(prompt_sizes(record))
        request = RecordedRequest(
            record,
            fields.arrival_s(record),
            session,
            has_text,
            max(1, _estimate_prompt(record) if prompt is None else prompt),
            max(1, _estimate_output(record) if output is None else round(output / choices)),
            is_estimated=prompt is None or output is None,
            agent_run=session and top_sessions.get(session, session),
            is_chained=record is not recorded,
        )
        if (tokens := request.prompt_tokens + request.output_tokens) > MAX_REQUEST_TOKENS:
            raise TracetapError(
                f"Request {record['request_id']} has {tokens:,} tokens, and the limit is "
                f"{MAX_REQUEST_TOKENS:,}. Correct or remove it."
            )
        yield request


def prompt_sizes(record: Record) -> list[int]:
    """The relative size of each prompt in a batch. Any other request has one."""
    if fields.api_traits(record).is_conversation:
        return [1]
    prompts, _ = split_suffix(record.get("messages") or [])
    if any(message.get("name") for message in prompts) and not record.get("batch"):
        return [1]  # Named messages are the parts of one prompt, such as the text before a gap.
    sizes = (record.get("batch") or {}).get("prompt_lengths") or [
        message.get("size") or len(turn_text(message)) for message in prompts
    ]
    return [max(1, size) for size in sizes] or [1]


class _Chains:
    """Restores the history of requests that only named an earlier reply, which the target does not have."""

    def __init__(self) -> None:
        self._earlier: LRUCache[str, tuple[Record, int]] = LRUCache(
            CHAINED_HISTORY_BYTES, lambda kept: kept[1]
        )

    def with_history(self, record: Record) -> Record:
        """The record itself, or a copy with the earlier turns in front of its messages."""
        is_partial = "partial_history" in (record.get("flags") or ())
        if not (is_partial or record.get("reply_id") or fields.api_traits(record).keeps_history):
            return record
        size_bytes, session = 4000 + (input_bytes(record) or 0), record.get("session_id")
        # Without reply ids, the request is taken to continue the latest one of its session.
        if is_partial and (kept := self._earlier.get(record.get("previous_reply_id") or session or "")):
            record, size_bytes = _continued(kept[0], record), size_bytes + kept[1]
        if size_bytes <= CHAINED_HISTORY_BYTES and not fields.is_failure(record):
            for name in filter(None, (record.get("reply_id"), session)):
                self._earlier[name] = record, size_bytes
        return record


def _continued(earlier: Record, record: Record) -> Record:
    old, new = earlier.get("messages") or [], record.get("messages") or []
    if new and new[0]["role"] == "system":  # New instructions replace the earlier ones.
        old, new = [new[0], *(old[1:] if old and old[0]["role"] == "system" else old)], new[1:]
    said = earlier.get("completion") or {}
    reply = Message(
        role="assistant",
        content=said.get("content"),
        tool_calls=said.get("tool_calls"),
        size=said.get("size"),
    )
    whole: Record = {**record, "messages": [*old, reply, *new]}
    if "partial_history" not in (earlier.get("flags") or ()):
        whole["flags"] = [flag for flag in record.get("flags") or () if flag != "partial_history"]
    return whole


def _parts(record: Record) -> Iterator[Part]:
    for message in record.get("messages") or ():
        if isinstance(content := message.get("content"), list):
            yield from content


def _has_text(record: Record) -> bool:
    messages = record.get("messages") or ()
    if any(message.get("size") for message in messages):  # The text was dropped.
        return False
    if "partial_history" in (record.get("flags") or ()):
        known_tokens = (input_bytes(record) or 0) / BYTES_PER_TOKEN
        if known_tokens < MIN_KNOWN_SHARE * (fields.prompt_tokens(record) or 0):
            return False
    return any(any(fields.texts(message)) for message in messages) or any(map(is_sized_image, _parts(record)))


def _estimate_prompt(record: Record) -> int:
    if estimated := (record.get("estimate") or {}).get("prompt_tokens"):
        return estimated
    prefix = record.get("prefix") or {}
    if length := prefix.get("length"):
        return length if prefix.get("unit") == "token" else length // BYTES_PER_TOKEN
    return (input_bytes(record) or 0) // BYTES_PER_TOKEN


def _estimate_output(record: Record) -> int:
    reply = record.get("completion") or {}
    size = reply.get("size") or len((turn_text(reply) + (reply.get("reasoning") or "")).encode())
    limit = max(0, (record.get("sampling") or {}).get("max_tokens") or 0)
    if limit and reply.get("finish_reason") == "length":
        return limit
    if estimated := (record.get("estimate") or {}).get("completion_tokens"):
        return estimated
    if size or fields.is_failure(record):
        return min(size // BYTES_PER_TOKEN, limit or size)
    return limit or UNKNOWN_OUTPUT_TOKENS
