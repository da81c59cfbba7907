"""Estimating queueing and cache hits from TTFT, for captures that have only the client's timings.

Plotted against prompt length, the TTFTs of requests that neither queued nor hit the cache lie on one curve.
A request well above that curve queued. One well below it found part of its prompt in the cache.
"""

from dataclasses import dataclass, replace

import numpy as np

from tracetap_lab.calibrate.observed import Observed
from tracetap_lab.calibrate.regression import LINEAR, Batches, nonnegative_fit
from tracetap_lab.simulate.phases import Floats, Mask

MIN_ALONE = 10
# A share of the TTFT. One step's time is added, since a request can arrive anywhere in a step.
TOLERANCE = 0.1
HIT_QUANTILES = 20
LONG_PROMPT_TOKENS = 500
MIN_FOR_COUNT, MIN_DELAY_SHARE, MAX_QUEUED_SHARE = 100, 0.05, 0.1
_ROUNDS = 5


@dataclass(frozen=True, slots=True)
class ClientEstimate:
    seen: Observed
    """With `scheduled_s` and `cached_tokens` filled in."""
    unreported_hits: tuple[float, ...]
    prefill_unseen: bool
    """Prefill took less than half a step, as it does when every prompt is cached."""
    prefill_ms: Floats
    step_ms: float
    has_queued: Mask


def estimate(seen: Observed, train: Mask, knows_cached: bool) -> ClientEstimate:
    ttft_ms, tokens = seen.ttft_ms, seen.prompt_tokens - seen.cached_tokens
    decodes = seen.is_timed & (seen.output_tokens > 1)
    step_ms = float(np.quantile(seen.tpot_ms[decodes], 0.25)) if decodes.any() else 0.0
    alone = _least_queued(seen, train)
    fixed_ms, work_ms = _curve(seen, alone, step_ms)
    expected_ms = fixed_ms + work_ms
    is_hit = (ttft_ms < (1 - TOLERANCE) * expected_ms - step_ms / 2) & (not knows_cached)
    computed = np.where(is_hit, (ttft_ms - fixed_ms) / np.maximum(work_ms, 1e-9), 1).clip(0, 1)
    has_queued = ttft_ms > (1 + TOLERANCE) * expected_ms + step_ms
    clear = alone & ~has_queued if (alone & ~has_queued).any() else alone
    shares = _quantiles(1 - computed[clear], tokens[clear])
    # A wait can hide a cache hit, so the hits that seem to be missing are spread over the requests that may
    # have waited.
    hidden = ~clear & ~is_hit
    missing = np.average(1 - computed[clear], weights=tokens[clear]) * tokens.sum() - (1 - computed) @ tokens
    computed[hidden] = np.clip(1 - missing / max(tokens[hidden].sum(), 1), 0, 1)
    cached = seen.cached_tokens + np.floor((1 - computed) * (tokens - 1))
    has_hashes = any(request.blocks for request in seen.requests)
    requests = [
        request if request.blocks else request._replace(cached_tokens=int(count))
        for request, count in zip(seen.requests, cached, strict=True)
    ]
    scheduled_s = seen.first_token_s - np.minimum(ttft_ms, step_ms + computed * work_ms) / 1000
    return ClientEstimate(
        replace(seen, scheduled_s=scheduled_s, cached_tokens=cached, requests=requests),
        shares if any(shares) and not (knows_cached or has_hashes) else (),
        bool(not knows_cached and work_ms.mean() < step_ms / 2 and tokens.mean() > LONG_PROMPT_TOKENS),
        computed * work_ms,
        step_ms,
        has_queued,
    )


def count_replicas(seen: Observed, train: Mask, knows_cached: bool) -> int:
    """How many engines seem to be behind the captured address. 1 unless the timings clearly show more.

    On one engine, a prefill delays every decoding request by its whole length. On N it delays one in N.
    """
    found, timed = estimate(seen, train, knows_cached), seen.is_timed
    equations = Batches(found.seen.only(timed)).equations(None, LINEAR)
    decodes = equations.where(~equations.is_prefill & train[timed][equations.request])
    # Queues and short prefills blur the comparison.
    is_clear = (
        found.has_queued[train].mean() < MAX_QUEUED_SHARE
        and found.prefill_ms[train].mean() > 2 * found.step_ms
    )
    if not is_clear or len(decodes.took_ms) < MIN_FOR_COUNT:
        return 1
    cost, cached = decodes.solve(), found.seen.cached_tokens[train]
    fresh = seen.prompt_tokens[train] - cached
    delays_ms = (cost.prefill_token_ms * fresh + cost.attention_pair_ms * fresh * (cached + fresh / 2)).sum()
    # The delays must be a fair part of decoding time, or their estimate is noise.
    if (decodes.terms[:, 1:3] @ cost.coefficients[1:3]).sum() < MIN_DELAY_SHARE * decodes.took_ms.sum():
        return 1
    return max(1, int(found.prefill_ms[train].sum() / delays_ms + 0.6))  # The estimate runs a little low.


def _least_queued(seen: Observed, train: Mask) -> Mask:
    """The requests that arrived when nobody else awaited a first token, or else those that came closest."""
    first_tokens_s = np.sort(seen.first_token_s[seen.is_timed])
    waiting = np.cumsum(seen.is_timed) - 1 - np.searchsorted(first_tokens_s, seen.arrival_s, "right")
    fewest = np.sort(waiting[train])[:MIN_ALONE][-1]
    chosen: Mask = train & (waiting <= fewest)
    return chosen


def _curve(seen: Observed, chosen: Mask, step_ms: float) -> tuple[float, Floats]:
    """The fixed part of TTFT, and each request's prefill time if it has no unreported cache hit.

    The first guess runs along the upper part of the points, above the hits. Then the curve is fitted
    again and again to the points near it.
    """
    tokens, ttft_ms = seen.prompt_tokens - seen.cached_tokens, seen.ttft_ms
    terms = np.column_stack([np.ones_like(tokens), tokens, tokens * (seen.cached_tokens + tokens / 2)])
    fixed_ms = min(np.quantile(ttft_ms[chosen], 0.05), 2 * step_ms)
    weights = np.array([fixed_ms, np.quantile(((ttft_ms - fixed_ms) / tokens)[chosen], 0.75), 0])
    for _ in range(_ROUNDS):
        expected_ms = terms @ weights
        near = chosen & (np.abs(ttft_ms - expected_ms) <= TOLERANCE * expected_ms + step_ms)
        if near.sum() >= MIN_ALONE // 2:
            weights = nonnegative_fit(terms[near] / ttft_ms[near, None], np.ones(near.sum()))
    return float(weights[0]), terms[:, 1:] @ weights[1:]


def _quantiles(shares: Floats, tokens: Floats) -> tuple[float, ...]:
    """Weighted by tokens, so that their mean is the share of all tokens that was cached."""
    middles = (np.arange(HIT_QUANTILES) + 0.5) / HIT_QUANTILES
    found = np.quantile(shares, middles, weights=tokens, method="inverted_cdf")
    return tuple(round(float(share), 2) for share in found)
