"""What the neighbours and the previous turn say about a request."""

import heapq
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from statistics import median

from tracetap_record.record import Record
from tracetap_record.row import Row

MIN_PEERS = 3
NEAREST_PEERS = 50
PREFILL_OVERHEAD_TOKENS = 64  # Even the shortest prompt takes an engine step.
LONG_PREFILL_TOKENS = 2048  # Always long; and so is four times the median, from a quarter of this.
MIN_MISSED_TOKENS = 64  # Engines cache whole blocks, so a few tokens are always computed again.


@dataclass(frozen=True, slots=True)
class Usual:
    """Medians over other requests to the same model, None where there are too few."""

    peers: int
    queue_ms: float | None
    prefill_ms: float | None  # for as many tokens as this one should have had to compute
    decode_ms: float | None  # for as many output tokens
    outside_ms: float | None
    total_ms: float | None  # this and the rest are of requests of every size
    prompt_tokens: float | None
    output_tokens: float | None


@dataclass(frozen=True, slots=True)
class PreviousTurn:
    request: Row
    idle_s: float
    shared_tokens: int | None  # of this prompt, in common with that turn, by prefix hashes
    missed_tokens: int  # of that turn's prompt, computed again


@dataclass(frozen=True, slots=True)
class LongPrefill:
    request: Row
    overlap_ms: float


def compare_turns(record: Record, earlier: Record) -> PreviousTurn:
    request, previous = Row.of(record), Row.of(earlier)
    expected = min(request.prompt_tokens or 0, previous.prompt_tokens or 0)
    missed = 0 if request.cached_tokens is None else expected - request.cached_tokens
    return PreviousTurn(
        previous,
        max(0, request.arrival_s - previous.ended_s),
        _shared_tokens(record, earlier, request.prompt_tokens),
        missed if missed >= max(MIN_MISSED_TOKENS, expected / 4) else 0,
    )


def _shared_tokens(record: Record, earlier: Record, prompt_tokens: int | None) -> int | None:
    mine, theirs = record.get("prefix") or {}, earlier.get("prefix") or {}
    hashes, chain = mine.get("hashes"), theirs.get("hashes")
    if not (hashes and chain and prompt_tokens) or mine.get("scheme") != theirs.get("scheme"):
        return None
    pairs = zip(hashes, chain + (theirs.get("reply_hashes") or []), strict=False)
    blocks = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
    length, block_size = mine.get("length"), mine.get("block_size")
    share = blocks * block_size / length if length and block_size else blocks / len(hashes)
    return round(share * prompt_tokens)


def find_usual(request: Row, neighbours: Sequence[Row], missed_tokens: int) -> Usual:
    peers = [
        other
        for other in neighbours
        if other.model == request.model and not (other.flagged or other.prefill_half)
    ]
    # Those that ran beside it shared its trouble, and would make that look usual.
    apart = [other for other in peers if not _ran_beside(request, other)]
    peers = apart if len(apart) >= MIN_PEERS else peers
    token_ms = _median(
        other.decode_dur_ms / (other.completion_tokens - 1)
        for other in peers
        if other.decode_dur_ms is not None and other.completion_tokens and other.completion_tokens > 1
    )
    computed, output = request.computed_tokens, request.completion_tokens
    return Usual(
        len(peers),
        _median(other.queue_delay_ms for other in peers),
        None if computed is None else _usual_prefill_ms(computed - missed_tokens, peers),
        token_ms * (output - 1) if token_ms is not None and output else None,
        _median(other.outside_ms for other in peers),
        _median(other.e2e_ms for other in peers),
        _median(other.prompt_tokens for other in peers),
        _median(other.completion_tokens for other in peers),
    )


def _usual_prefill_ms(tokens: int, peers: Sequence[Row]) -> float | None:
    """From the peers nearest in size, within a factor of two, each scaled to this size."""
    size = max(0, tokens) + PREFILL_OVERHEAD_TOKENS
    scaled = (
        (size / (other.computed_tokens + PREFILL_OVERHEAD_TOKENS), other.prefill_dur_ms)
        for other in peers
        if other.computed_tokens is not None and other.prefill_dur_ms is not None
    )
    nearest = heapq.nsmallest(NEAREST_PEERS, scaled, key=lambda pair: abs(math.log(pair[0])))
    return _median(ratio * prefill_ms for ratio, prefill_ms in nearest if 0.5 <= ratio <= 2)


def find_long_prefills(request: Row, neighbours: Sequence[Row]) -> list[LongPrefill]:
    """On its engine, during its lifetime; the largest overlap first."""
    usual_tokens = _median(other.computed_tokens for other in neighbours) or request.computed_tokens or 0
    long_tokens = min(LONG_PREFILL_TOKENS, max(LONG_PREFILL_TOKENS / 4, 4 * usual_tokens))
    lifetime = (request.arrival_s, request.ended_s)
    found = (
        LongPrefill(other, 1000 * overlap_s(lifetime, other.interval_s("prefill")))
        for other in neighbours
        if other.shares_engine(request) and (other.computed_tokens or 0) >= long_tokens
    )
    return sorted((long for long in found if long.overlap_ms > 0), key=lambda long: -long.overlap_ms)


def count_in_flight(request: Row, neighbours: Sequence[Row]) -> int:
    """Recorded requests on its engine at its arrival. A burst shows here before a scrape sees it."""
    return sum(
        other.shares_engine(request) and other.arrival_s <= request.arrival_s < other.ended_s
        for other in neighbours
    )


def overlap_s(one: tuple[float, float], other: tuple[float, float]) -> float:
    return max(0, min(one[1], other[1]) - max(one[0], other[0]))


def _ran_beside(request: Row, other: Row) -> bool:
    return (
        other.shares_engine(request)
        and other.arrival_s <= request.ended_s
        and request.arrival_s <= other.ended_s
    )


def _median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return median(known) if len(known) >= MIN_PEERS else None
