"""The totals and percentiles of a simulated run, and whether the engine could keep up with it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import distribution, ratio
from tracetap_analysis.workload import Request
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, SimulatedPhases, play
from tracetap_lab.simulate.phases import Floats, Mask
from tracetap_lab.simulate.traffic import Traffic

BACKLOG_SHARE = 0.01  # A queue that needs over this share of the trace's length to clear may be an overload.
BACKLOG_REQUESTS = 5


def overload(traffic: Traffic, cluster: Cluster, phases: SimulatedPhases) -> float | None:
    """The offered rate divided by the highest rate that the cluster sustains, if that is above 1.

    A backlog at the end may be just a late burst. So the same requests are offered again, all at once:
    if admitting them then takes longer than they took to arrive, no spacing of them could have been served.
    Requests that arrive all at once, or from a fixed number of sessions, have no rate and finite waits.
    """
    span_s = traffic.span_s
    if traffic.sessions or not span_s:
        return None
    end_s = np.maximum(traffic.requests[-1].arrival_s / traffic.speed, phases.arrival_s)
    if (phases.scheduled_s > end_s + BACKLOG_SHARE * span_s).sum() < BACKLOG_REQUESTS:
        return None
    at_once = replace(traffic, speed=traffic.speed * span_s * 1e6, waits={})
    load = float(play(at_once, cluster).scheduled_s.max()) / span_s
    return load if load > 1 else None


def short_half(requests: Sequence[Request], profile: Profile) -> Mask:
    """Which requests would take no longer than the median one, each alone on the engine."""
    alone_s = np.array([profile.cost.alone_s(one.prompt_tokens, one.output_tokens) for one in requests])
    short: Mask = (alone_s <= np.median(alone_s)) & ((alone_s < alone_s.max()) | (np.ptp(alone_s) == 0))
    return short


def meets(requests: Sequence[Request], phases: SimulatedPhases, slo: Slo) -> Mask:
    """Which requests meet the SLO. One that failed in the source is a miss here too."""
    in_time: Mask = (phases.ttft_ms <= (slo.ttft_ms or np.inf)) & (phases.tpot_ms <= (slo.tpot_ms or np.inf))
    return in_time & succeeded(requests)


def attainment(requests: Sequence[Request], phases: SimulatedPhases, slo: Slo) -> float:
    """The share that meets the SLO. Requests that failed in the source are left out, as no GPU helps them."""
    return int(meets(requests, phases, slo).sum()) / max(int(succeeded(requests).sum()), 1)


def succeeded(requests: Sequence[Request]) -> Mask:
    return np.array([not request.is_failure for request in requests])


def unflagged(requests: Sequence[Request]) -> Mask:
    return np.array([not request.is_flagged for request in requests])


def summarise(traffic: Traffic, cluster: Cluster, phases: SimulatedPhases, slo: Slo) -> dict[str, Any]:
    """Summarise a run. An overloaded run has no `waits`; see `waits_in_this_trace` instead."""
    requests, duration_s = traffic.requests, float(phases.finished_s.max() - phases.arrival_s.min())
    sound, met = unflagged(requests), meets(requests, phases, slo)
    short, load = short_half(requests, cluster.profile), overload(traffic, cluster, phases)
    waits = _waits(phases, sound) | {
        "short": _waits(phases, sound & short),
        "long": _waits(phases, sound & ~short),
    }
    return {
        "requests": len(requests),
        "flagged": int((~sound).sum()),
        "overloaded": load is not None,
        "offered_over_capacity": load,
        "waits": None if load else waits,
        "waits_in_this_trace": waits if load else None,
        "tpot_ms": _spread(phases.tpot_ms[sound & (phases.output_tokens > 1)]),
        "run_s": _spread(_run_times_s(traffic, phases)) if traffic.waits or traffic.sessions else None,
        "duration_s": duration_s,
        "output_tokens_per_s": float(phases.output_tokens.sum()) / duration_s,
        "slo_attainment": float(met.mean()),
        "goodput_tokens_per_s": float(phases.output_tokens[met].sum()) / duration_s,
        "slot_utilisation": ratio(phases.busy_slot_s, phases.busy_s * cluster.profile.slots),
        "engine_busy": phases.busy_s / (duration_s * (cluster.replicas + cluster.prefill_replicas)),
        "cache_hit_ratio": float(phases.cached_tokens.sum() / phases.prompt_tokens.sum()),
        "preemptions": int(phases.preemptions.sum()),
    }


def run_spans_s(traffic: Traffic, phases: SimulatedPhases, *, with_single: bool) -> tuple[Floats, Floats]:
    """When each agent run began and ended. `with_single` counts a request without a session as a run."""
    members = defaultdict(list)
    for index, run in enumerate(traffic.run_names()):
        if with_single or isinstance(run, str):
            members[run].append(index)
    ended_s = phases.arrival_s + phases.e2e_ms / 1000
    starts_s = np.array([phases.arrival_s[run].min() for run in members.values()])
    return starts_s, np.array([ended_s[run].max() for run in members.values()])


def _run_times_s(traffic: Traffic, phases: SimulatedPhases) -> Floats:
    starts_s, ends_s = run_spans_s(traffic, phases, with_single=bool(traffic.sessions))
    return ends_s - starts_s


def _waits(phases: SimulatedPhases, chosen: Mask) -> dict[str, Any]:
    return {
        "queue_delay_ms": _spread(phases.queue_ms[chosen]),
        "ttft_ms": _spread(phases.ttft_ms[chosen]),
        "e2e_ms": _spread(phases.e2e_ms[chosen]),
    }


def _spread(values: Floats) -> dict[str, Any]:
    return distribution(np.sort(values).tolist())
