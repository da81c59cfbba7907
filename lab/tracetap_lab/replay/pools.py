"""Stratified pools of distinct requests, for stress."""

import hashlib
import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import orjson

from tracetap_analysis.stats import Values
from tracetap_lab.replay.options import Pool
from tracetap_lab.replay.planning import SALT_WORDS
from tracetap_lab.replay.requests import RecordedRequest, as_requests
from tracetap_lab.replay.selection import Records
from tracetap_record import fields
from tracetap_record.errors import TracetapError

LONG_PERCENTILE = 90
MAX_POOL_REQUESTS = 5000


@dataclass(slots=True)
class Pools:
    requests: dict[Pool, list[RecordedRequest]]
    rules: dict[Pool, str]
    flagged: int = 0
    past_context: int = 0


def calls_tools(request: RecordedRequest) -> bool:
    record = request.record
    made_calls = (record.get("completion") or {}).get("tool_calls")
    return (
        bool(made_calls)
        or fields.finish_reason(record) == "tool_calls"
        or record.get("scenario") == "tool_call"
    )


def draw_pools(records: Records, names: Sequence[Pool], size: int, seed: int, context: int | None) -> Pools:
    """Draw the pools. Their limits are relative to the load, so that any load has short and long requests."""
    pools = Pools({}, {})
    prompts, outputs = Values(), Values()
    for request in _usable(records, context, pools):
        if not calls_tools(request):
            prompts.add(request.prompt_tokens)
            outputs.add(request.output_tokens)
    short_in, long_in = prompts.at(50) or 0, prompts.at(LONG_PERCENTILE) or 0
    # Where the short prompts have the long replies, no request is below both medians.
    short_ones = [out for tokens, out in zip(prompts.kept, outputs.kept, strict=True) if tokens <= short_in]
    short_out = max(outputs.at(50) or 0, min(short_ones, default=0))
    pools.rules = {
        "short": f"up to {short_in:,.0f} tokens in and {short_out:,.0f} out",
        "long": f"at least {long_in:,.0f} tokens in",
        "tools": "requests that called a tool",
    }
    samples = {name: _Sample(min(size, MAX_POOL_REQUESTS), seed) for name in names}
    for request in _usable(records, context, Pools({}, {})):
        is_short = request.prompt_tokens <= short_in and request.output_tokens <= short_out
        is_long = request.prompt_tokens >= long_in and request.prompt_tokens > short_in
        name = "tools" if calls_tools(request) else "short" if is_short else "long" if is_long else None
        if name in samples:
            samples[name].offer(request)
    pools.requests = {name: sample.drawn() for name, sample in samples.items()}
    if not any(pools.requests.values()):
        raise TracetapError(
            f"No request fits the pools {', '.join(names)} ({pools.flagged:,} are flagged, "
            f"{pools.past_context:,} are past the target's context). Use another source or --pools."
        )
    return pools


def _usable(records: Records, context: int | None, counts: Pools) -> Iterable[RecordedRequest]:
    for request in as_requests(records()):
        if fields.is_flagged(request.record):
            counts.flagged += 1
        elif context and request.context_tokens + 2 * SALT_WORDS > context:
            counts.past_context += 1
        else:
            yield replace(request, session=None, agent_run=None)


class _Sample:
    """The requests with the lowest seeded hashes: a fair draw, in which equal requests count once."""

    def __init__(self, size: int, seed: int) -> None:
        self._size, self._seed = size, seed
        self._highest_first: list[int] = []
        self._kept: dict[int, RecordedRequest] = {}

    def offer(self, request: RecordedRequest) -> None:
        record = request.record
        identity = [record.get("messages"), record.get("tools")] if request.has_text else record["request_id"]
        rank = int.from_bytes(
            hashlib.blake2b(orjson.dumps([str(self._seed), identity]), digest_size=8).digest()
        )
        if rank not in self._kept:
            self._kept[rank] = request
            heapq.heappush(self._highest_first, -rank)
            if len(self._kept) > self._size:
                del self._kept[-heapq.heappop(self._highest_first)]

    def drawn(self) -> list[RecordedRequest]:
        return [self._kept[rank] for rank in sorted(self._kept)]
