"""What a simulated run adds up to, and whether the engine could keep up with it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import distribution, ratio
from tracetap_analysis.workload import Request
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, Outcome, play
from tracetap_lab.simulate.phases import Floats, Mask

BACKLOG_SHARE = 0.01  # Of the trace's length: a queue that takes longer to clear at its end is suspect.
BACKLOG_REQUESTS = 5


def overload(requests: Sequence[Request], cluster: Cluster, outcome: Outcome) -> float | None:
    """The offered rate over the highest rate that the cluster sustains, where that is above 1.

    A backlog at the end may be just a late burst. So the same requests are offered again, all at once:
    if admitting them then takes longer than they took to arrive, no spacing of them could have been served.
    Requests that do arrive all at once have no rate, and their waits are finite.
    """
    start_s, end_s = requests[0].arrival_s, requests[-1].arrival_s
    late = outcome.scheduled_s > end_s + BACKLOG_SHARE * (end_s - start_s)
    if start_s == end_s or late.sum() < BACKLOG_REQUESTS:
        return None
    saturated = play([Request(order * 1e-9, *request[1:]) for order, request in enumerate(requests)], cluster)
    load = float(saturated.scheduled_s.max()) / (end_s - start_s)
    return load if load > 1 else None


def short_half(requests: Sequence[Request], profile: Profile) -> Mask:
    """Which requests would take no longer than the median one, each alone on the engine."""
    alone_s = np.array([profile.cost.alone_s(one.prompt_tokens, one.output_tokens) for one in requests])
    short: Mask = (alone_s <= np.median(alone_s)) & ((alone_s < alone_s.max()) | (np.ptp(alone_s) == 0))
    return short


def meets(requests: Sequence[Request], outcome: Outcome, slo: Slo) -> Mask:
    """A request that failed in the source is a miss here too."""
    succeeded: Mask = np.array([not request.is_failure for request in requests])
    in_time: Mask = (outcome.ttft_ms <= (slo.ttft_ms or np.inf)) & (
        outcome.tpot_ms <= (slo.tpot_ms or np.inf)
    )
    return in_time & succeeded


def unflagged(requests: Sequence[Request]) -> Mask:
    return np.array([not request.is_flagged for request in requests])


def summarise(requests: Sequence[Request], cluster: Cluster, outcome: Outcome, slo: Slo) -> dict[str, Any]:
    """An overloaded run has no `waits`: what it shows is under `waits_in_this_trace`."""
    duration_s = float(outcome.finished_s.max() - outcome.arrival_s[0])
    sound, met = unflagged(requests), meets(requests, outcome, slo)
    short, load = short_half(requests, cluster.profile), overload(requests, cluster, outcome)
    waits = _waits(outcome, sound) | {
        "short": _waits(outcome, sound & short),
        "long": _waits(outcome, sound & ~short),
    }
    return {
        "requests": len(requests),
        "flagged": int((~sound).sum()),
        "overloaded": load is not None,
        "offered_over_capacity": load,
        "waits": None if load else waits,
        "waits_in_this_trace": waits if load else None,
        "tpot_ms": _spread(outcome.tpot_ms[sound & (outcome.output_tokens > 1)]),
        "duration_s": duration_s,
        "output_tokens_per_s": float(outcome.output_tokens.sum()) / duration_s,
        "slo_attainment": float(met.mean()),
        "goodput_tokens_per_s": float(outcome.output_tokens[met].sum()) / duration_s,
        "slot_utilisation": ratio(outcome.busy_slot_s, outcome.busy_s * cluster.profile.slots),
        "engine_busy": outcome.busy_s / (duration_s * cluster.replicas),
        "cache_hit_ratio": float(outcome.cached_tokens.sum() / outcome.prompt_tokens.sum()),
        "preemptions": int(outcome.preemptions.sum()),
    }


def _waits(outcome: Outcome, chosen: Mask) -> dict[str, Any]:
    return {
        "queue_delay_ms": _spread(outcome.queue_ms[chosen]),
        "ttft_ms": _spread(outcome.ttft_ms[chosen]),
        "e2e_ms": _spread(outcome.e2e_ms[chosen]),
    }


def _spread(values: Floats) -> dict[str, Any]:
    return distribution(np.sort(values).tolist())
