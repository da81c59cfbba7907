"""Records reduced to their hashes and what the engine said of its cache."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from tracetap_analysis.workload import block_ids, block_tokens
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record

OPENING_CHARS = 60


class Prompt(NamedTuple):
    request_id: str
    scenario: str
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
    hashed: list[Prompt] = field(default_factory=list)
    observed: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By scenario, over the records that have `cached_tokens`: `requests`, `prompt` and `cached` tokens."""
    requests: Counter[str] = field(default_factory=Counter)
    schemes: Counter[str] = field(default_factory=Counter)


def collect(records: Iterable[Record], name: str) -> Prompts:
    found = Prompts()
    sidecars: dict[str, tuple[float, float]] = {}  # the first and last arrival of each that names no replica
    for record in records:
        _add(found, record)
        if (instance := record.get("instance")) and not (record.get("engine") or {}).get("replica"):
            at_s = fields.arrival_s(record)
            sidecars[instance] = (sidecars.get(instance, (at_s,))[0], at_s)
    if not (found.hashed or found.observed):
        raise TracetapError(
            f"{name} has neither prefix.hashes nor cached_tokens, so it says nothing about a cache. "
            "Use a capture, or a trace with block ids such as Mooncake's."
        )
    if all(before[1] <= after[0] for before, after in pairwise(sidecars.values())):
        # Sidecars that follow each other in time are restarts in front of one engine.
        found.hashed = [one._replace(replica="") if one.replica in sidecars else one for one in found.hashed]
    return found


def _add(found: Prompts, record: Record) -> None:
    scenario, prefix = record.get("scenario") or "unknown", record.get("prefix") or {}
    tokens, cached = fields.prompt_tokens(record), fields.cached_tokens(record)
    found.requests[scenario] += 1
    if tokens and cached is not None:
        found.observed[scenario].update(requests=1, prompt=tokens, cached=cached)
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
        scenario,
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
