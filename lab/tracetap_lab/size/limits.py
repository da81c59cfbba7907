"""How much more traffic a layout can take, and what stops it there."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tracetap_analysis.slo import Slo
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.summary import attainment, meets, succeeded
from tracetap_lab.simulate.traffic import Traffic
from tracetap_lab.size.growth import grown
from tracetap_lab.size.search import Search

MAX_HEADROOM = 8.0  # times the traffic
PRECISION = 1.05
TESTED_REQUESTS = 4000
SPEEDUP = 1.25
SMOOTHED_S = 600.0
CHANGES = {
    "KV memory": "twice the KV memory",
    "bursts": "arrivals evenly spaced within each 10 minutes",
    "prefill": "prefill 25% faster",
    "decode": "decode 25% faster, with 25% more slots",
}


@dataclass(frozen=True, slots=True)
class Headroom:
    factor: float
    """The layout still meets the target at this multiple of the traffic."""
    failing_factor: float | None
    """None if it passed even at `MAX_HEADROOM`."""
    met_slo: float | None
    """The share that meets the SLO at the failing factor, in the stretch with the most misses."""
    met_slo_with: dict[str, float]
    """The same with each of `CHANGES`."""
    limit: str | None
    """The resource whose change helps most."""


def find_headroom(search: Search, cluster: Cluster) -> Headroom:
    passed, failed = 1.0, math.inf
    while failed / passed > PRECISION and passed < MAX_HEADROOM:
        factor = math.sqrt(passed * failed) if failed < math.inf else min(1.2 * passed**2, MAX_HEADROOM)
        if replace(search, traffic=grown(search.traffic, factor)).check(cluster):
            passed = factor
        else:
            failed = factor
    if failed == math.inf:
        return Headroom(passed, None, None, {}, None)
    traffic = _worst_stretch(grown(search.traffic, failed), cluster, search.slo)
    profile, cost = cluster.profile, cluster.profile.cost
    prefill = dict.fromkeys(("prefill_token_ms", "attention_pair_ms"), 1 / SPEEDUP)
    decode = dict.fromkeys(("base_ms", "decoder_ms", "context_token_ms"), 1 / SPEEDUP)
    eased = {
        "KV memory": (traffic, profile.but(kv_tokens=2 * profile.kv_capacity)),
        "bursts": (_smoothed(traffic), profile),
        "prefill": (traffic, profile.but(cost=cost.scaled(**prefill))),
        "decode": (
            traffic,
            profile.but(cost=cost.scaled(**decode), slots=math.ceil(profile.slots * SPEEDUP)),
        ),
    }
    runs = {name: play(load, replace(cluster, profile=engine)) for name, (load, engine) in eased.items()}
    shares = {name: attainment(traffic.requests, phases, search.slo) for name, phases in runs.items()}
    unchanged = attainment(traffic.requests, play(traffic, cluster), search.slo)
    limit = max(shares, key=shares.__getitem__)
    if shares[limit] <= unchanged:  # It failed by overload, which shows only in the waits so far.
        limit = min(runs, key=lambda name: runs[name].ttft_ms.mean())
    return Headroom(passed, failed, unchanged, shares, limit)


def _worst_stretch(traffic: Traffic, cluster: Cluster, slo: Slo) -> Traffic:
    requests = traffic.requests
    if len(requests) <= TESTED_REQUESTS:
        return traffic
    misses = np.cumsum(succeeded(requests) & ~meets(requests, play(traffic, cluster), slo))
    start = int((misses[TESTED_REQUESTS:] - misses[:-TESTED_REQUESTS]).argmax()) + 1
    return traffic.part(start, start + TESTED_REQUESTS)


def _smoothed(traffic: Traffic) -> Traffic:
    arrivals_s = np.array([request.arrival_s for request in traffic.requests])
    starts = np.searchsorted(arrivals_s, np.arange(arrivals_s[0], arrivals_s[-1], SMOOTHED_S))
    knots = np.unique([*starts, len(arrivals_s) - 1])
    even_s = np.interp(np.arange(len(arrivals_s)), knots, arrivals_s[knots]).tolist()
    requests = [one._replace(arrival_s=at_s) for one, at_s in zip(traffic.requests, even_s, strict=True)]
    return replace(traffic, requests=requests)
