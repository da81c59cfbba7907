"""Records reduced to what a model of an engine needs, small enough to hold a million."""

import sys
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from tracetap_analysis.closed_loop import ClosedLoops, SessionsFromHashes, Wait
from tracetap_analysis.reports import Note
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.record import Prefix, Record
from tracetap_store.importers.cells import MAX_COUNT

if TYPE_CHECKING:
    from tracetap_store.reader import Requests


class Request(NamedTuple):
    arrival_s: float
    """From the workload's start."""
    prompt_tokens: int
    output_tokens: int
    request_id: str = ""
    cached_tokens: int = 0
    priority: int | None = None
    session: str | None = None
    scenario: str | None = None
    blocks: Sequence[int] = ()
    reply_blocks: Sequence[int] = ()
    block_tokens: int = 1
    finish_reason: str | None = None
    is_flagged: bool = False
    is_failure: bool = False
    recovered_session: str | None = None
    """Found from the prefix hashes, for a request that has no session id."""


@dataclass(slots=True)
class Workload:
    name: str
    requests: list[Request] = field(default_factory=list)
    start_s: float = 0.0
    """Unix time."""
    uncounted: int = 0
    """Records that were left out because they have no token counts."""
    waits: dict[int, Wait] = field(default_factory=dict)
    """By index in `requests`: the earlier replies that a request waits for."""
    runs: dict[str, str] = field(default_factory=dict)
    """For each session id: the session at the top of its agent run."""

    @property
    def span_s(self) -> float:
        return self.requests[-1].arrival_s - self.requests[0].arrival_s

    def notes(self) -> list[Note]:
        if not self.uncounted:
            return []
        text = (
            f"{plural(self.uncounted, 'record lacks', 'records lack')} prompt_tokens or "
            "completion_tokens, so that load is missing."
        )
        return [
            Note(text, "Capture with --tokenizer to count aborted requests.", "uncounted", is_warning=True)
        ]


def load_workload(requests: "Requests", progress: Progress = no_progress) -> Workload:
    if not requests.count():
        raise requests.nothing_found()
    return workload_of(requests.records(), requests.name, progress)


def workload_of(records: Iterable[Record], name: str, progress: Progress = no_progress) -> Workload:
    """Build a workload from records in order of arrival. Flagged records count as load too."""
    workload, finder, loops = Workload(name), SessionsFromHashes(), ClosedLoops()
    for number, record in enumerate(tracked(records, progress, "Reading")):
        if not number:
            workload.start_s = fields.arrival_s(record)
        if request := request_of(record, workload.start_s):
            if not request.session and request.blocks:
                request = request._replace(recovered_session=finder.session_of(record))
            workload.requests.append(request)
            loops.add(record)
        else:
            workload.uncounted += 1
    if not workload.requests and workload.uncounted:
        raise TracetapError(
            f"No record of {name} has both prompt_tokens and completion_tokens. "
            "Count them with: tracetap hub add --tokenizer NAME"
        )
    if not workload.requests:
        raise TracetapError(f"{name} holds no records.")
    workload.waits = loops.waits()
    workload.runs = {one.session: loops.run_of(one.session) for one in workload.requests if one.session}
    return workload


def request_of(record: Record, start_s: float) -> Request | None:
    """None for a record without token counts."""
    prompt, output = fields.prompt_tokens(record), fields.completion_tokens(record)
    if output is None and not fields.api_traits(record).generates:
        output = 0
    if not prompt or output is None:
        return None
    if max(prompt, output) > MAX_COUNT:
        raise TracetapError(f"Request {record['request_id']} has over 2^31 tokens. Correct or remove it.")
    prefix, is_flagged = record.get("prefix") or {}, fields.is_flagged(record)
    return Request(
        round(fields.arrival_s(record) - start_s, 3),
        prompt,
        output or 1,  # Even an embedding takes one step.
        record["request_id"],
        fields.usage(record).get("cached_tokens") or 0,
        (record.get("sampling") or {}).get("priority"),
        _interned(record.get("session_id")),
        _interned(record.get("scenario")),
        block_ids(prefix.get("hashes")),
        block_ids(prefix.get("reply_hashes")),
        max(1, round(block_tokens(prefix, prompt))) if prefix else 1,
        _interned(fields.finish_reason(record)),
        is_flagged,
        is_flagged and fields.is_failure(record),
    )


def block_ids(hashes: Sequence[str] | None) -> Sequence[int]:
    return array("Q", bytes.fromhex("".join(hashes))) if hashes else ()


def block_tokens(prefix: Prefix, prompt_tokens: int) -> float:
    """Tokens in a block. Blocks of bytes are converted at the prompt's own bytes per token."""
    size = prefix.get("block_size") or 1
    if prefix.get("unit") != "byte":
        return size
    return size * prompt_tokens / (prefix.get("length") or size * (len(prefix.get("hashes") or ()) + 0.5))


def _interned(text: str | None) -> str | None:
    return text and sys.intern(text)
