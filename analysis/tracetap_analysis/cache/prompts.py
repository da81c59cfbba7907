"""Records reduced to their hashes and what the engine said of its cache."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tracetap_analysis.workload import block_ids, block_tokens
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.record import Record
from tracetap_store.reader import Requests
from tracetap_store.table import ARRIVAL_ORDER

OPENING_CHARS = 60


class Prompt(NamedTuple):
    request_id: str
    group: str
    replica: str | None
    tokens: int
    cached_tokens: int | None
    blocks: Sequence[int]
    reply_blocks: Sequence[int]
    chunks: Sequence[int] | None
    block_tokens: float
    is_in_bytes: bool
    scheduled_s: float
    first_token_s: float
    finished_s: float
    opening: str | None
    """The start of its first message, as scrubbed."""

    def tokens_in(self, blocks: int) -> int:
        return min(round(blocks * self.block_tokens), self.tokens)


@dataclass(slots=True)
class Prompts:
    by: str = "scenario"
    """The label or column that names a request's group."""
    hashed: list[Prompt] = field(default_factory=list)
    observed: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By group, over the records that have `cached_tokens`: `requests`, `prompt` and `cached` tokens."""
    requests: Counter[str] = field(default_factory=Counter)
    schemes: Counter[str] = field(default_factory=Counter)


def collect(requests: Requests, by: str = "scenario", progress: Progress = no_progress) -> Prompts:
    found = Prompts(by)
    groups = requests.stream(f"SELECT {requests.column(by)}::VARCHAR FROM requests ORDER BY {ARRIVAL_ORDER}")
    sidecars: dict[str, tuple[float, float]] = {}  # the first and last arrival of each that names no replica
    records = tracked(requests.records(), progress, "Reading prompts", requests.count())
    for record, (group,) in zip(records, groups, strict=True):
        _add(found, record, group or "unknown")
        if (instance := record.get("instance")) and not (record.get("engine") or {}).get("replica"):
            at_s = fields.arrival_s(record)
            sidecars[instance] = (sidecars.get(instance, (at_s,))[0], at_s)
    if not found.requests:
        raise requests.nothing_found()
    if not (found.hashed or found.observed):
        raise TracetapError(
            f"{requests.name} has neither prefix.hashes nor cached_tokens, so it says nothing about a cache. "
            "Use a capture, or a trace with block ids such as Mooncake's."
        )
    if all(before[1] <= after[0] for before, after in pairwise(sidecars.values())):
        # Sidecars that follow each other in time are restarts in front of one engine.
        found.hashed = [one._replace(replica="") if one.replica in sidecars else one for one in found.hashed]
    return found


def _add(found: Prompts, record: Record, group: str) -> None:
    prefix = record.get("prefix") or {}
    tokens, cached = fields.prompt_tokens(record), fields.cached_tokens(record)
    found.requests[group] += 1
    if tokens and cached is not None:
        found.observed[group].update(requests=1, prompt=tokens, cached=cached)
    if not tokens and prefix.get("unit") == "token":
        tokens = prefix.get("length")
    if not tokens or prefix.get("hashes") is None:
        return
    found.schemes[f"{prefix.get('scheme')}, {prefix.get('block_size')} {prefix.get('unit')}s a block"] += 1
    arrival_s, chunks = fields.arrival_s(record), prefix.get("chunks")
    first_text = next(
        (text for message in record.get("messages") or () for text in fields.texts(message)), None
    )
    prompt = Prompt(
        record["request_id"],
        group,
        (record.get("engine") or {}).get("replica") or record.get("instance"),
        tokens,
        cached,
        block_ids(prefix["hashes"]),
        block_ids(prefix.get("reply_hashes")),
        None if chunks is None else block_ids(chunks),
        block_tokens(prefix, tokens),
        prefix.get("unit") == "byte",
        arrival_s + (fields.server_metrics(record).get("queue_delay_ms") or 0) / 1000,
        arrival_s + (fields.ttft_ms(record) or 0) / 1000,
        fields.ended_s(record),
        first_text and first_text[:OPENING_CHARS],
    )
    found.hashed.append(prompt)
