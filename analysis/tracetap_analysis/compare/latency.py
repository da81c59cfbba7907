"""Whether a run is slower than its reference by more than the limit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tracetap_analysis.compare.behaviour import Pair, Verdict
from tracetap_analysis.compare.intervals import IntervalEstimate, estimate, rank
from tracetap_analysis.compare.sides import Side

# Each latency's label, and the rise in milliseconds that is too small to matter whatever its share.
LATENCIES = {"ttft_ms": ("TTFT", 10), "tpot_ms": ("time per output token", 1), "e2e_ms": ("total time", 10)}
MIN_REQUESTS_FOR_TAIL = 40


@dataclass(frozen=True, slots=True)
class LatencyChange:
    key: str
    label: str
    change: IntervalEstimate  # as a share of the reference's latency
    verdict: Verdict


def slowdowns(reference: Side, run: Side, pairs: Sequence[Pair], limit: float) -> Iterator[LatencyChange]:
    for key, (label, floor_ms) in LATENCIES.items():
        timed = np.array([both for pair in pairs if all(both := [one.latencies_ms.get(key) for one in pair])])
        for percent in (50, 95):
            usual, seen = (side.estimate(key, rank(percent)) for side in (reference, run))
            counted = min(side.total.values[key].count for side in (reference, run))
            if not usual.value or seen.value is None or (percent == 95 and counted < MIN_REQUESTS_FOR_TAIL):
                continue
            if percent == 50 and len(timed):
                change = _paired(timed[:, 1] / timed[:, 0] - 1)
            else:
                change = (seen - usual).scaled(1 / usual.value)
            allowed = max(limit, floor_ms / usual.value)
            verdict: Verdict = "unclear" if (change.value or 0) > allowed else "ok"
            is_certain = change.low is not None and change.low > allowed
            yield LatencyChange(
                f"{key}.p{percent}", f"p{percent} {label}", change, "regression" if is_certain else verdict
            )


def _paired(changes: np.ndarray) -> IntervalEstimate:
    """The change in latency, request by request, so that differences between requests do not widen it."""
    found = estimate(rank(50), changes.tolist())
    if found.low is None and len(changes) > 1:  # Too few to resample: take their whole range.
        return IntervalEstimate(found.value, float(changes.min()), float(changes.max()))
    return found
