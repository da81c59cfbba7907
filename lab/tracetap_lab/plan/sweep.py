"""Each size at each load, by the queueing model and the simulator. The trace's time scale sets the load."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tracetap_analysis.slo import Slo
from tracetap_lab.plan.queueing import burstiness, service
from tracetap_lab.plan.sizes import SizeProfile
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.summary import attainment, meets, overload, unflagged
from tracetap_lab.simulate.traffic import Traffic
from tracetap_record.errors import TracetapError

BASELINE_SIZE = 4
# Shares of the model's capacity for the size that has most; closer together where queues grow fast.
LOADS = (0.005, 0.015, 0.03, 0.05, 0.08, 0.125, 0.2, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1.05)
MIN_REQUESTS = 20


@dataclass(frozen=True, slots=True)
class SizeResult:
    """One size at one load. An overloaded size has no TTFT."""

    requests_per_s_per_instance: float
    utilisation: float
    second_moment_s2: float
    model_ttft_p95_ms: float | None
    ttft_p95_ms: float | None
    overloaded: bool
    slo_attainment: float
    goodput_per_gpu: float
    """Output tokens a second, of requests that met the SLO."""


@dataclass(frozen=True, slots=True)
class LoadLevel:
    speed: float
    prefill_tokens_per_s_per_gpu: float
    sizes: dict[int, SizeResult]

    @property
    def best(self) -> int | None:
        """The size at which most requests meet the SLO; among equals, the one with the lowest p95 TTFT."""
        ranks = [
            (-one.slo_attainment, one.ttft_p95_ms, size)
            for size, one in self.sizes.items()
            if not one.overloaded
        ]
        return min(ranks)[2] if ranks else None

    @property
    def model_best(self) -> int | None:
        """The queueing model predicts only TTFT, so it ranks by that."""
        ranks = [(ms, size) for size, one in self.sizes.items() if (ms := one.model_ttft_p95_ms) is not None]
        return min(ranks)[1] if ranks else None

    def meets(self, share: float) -> bool:
        return self.best is not None and self.sizes[self.best].slo_attainment >= share

    def gain(self, size: int) -> float | None:
        """How much more goodput than the baseline size has, as a share."""
        base = self.sizes[baseline(self.sizes)].goodput_per_gpu
        return self.sizes[size].goodput_per_gpu / base - 1 if base else None


@dataclass(frozen=True, slots=True)
class TurningPoint:
    """Between these two loads, a smaller size takes the lead and keeps it."""

    before: LoadLevel | None
    after: LoadLevel
    size: int

    @property
    def prefill_tokens_per_s_per_gpu(self) -> float:
        loads = (self.before or self.after, self.after)
        return float(np.sqrt(np.prod([load.prefill_tokens_per_s_per_gpu for load in loads])))


def baseline(sizes: Mapping[int, object]) -> int:
    """TP4, or else the nearest size that there is."""
    return min(sizes, key=lambda size: (abs(np.log2(size / BASELINE_SIZE)), -size))


def find_turning_point(loads: Sequence[LoadLevel], *, by_model: bool = False) -> TurningPoint | None:
    """The load past which the best size stays below the baseline, or else below the largest size."""
    ranked = [(load, best) for load in loads if (best := load.model_best if by_model else load.best)]
    sizes = loads[0].sizes
    if not ranked or ranked[-1][1] == max(sizes):
        return None
    limit = baseline(sizes) if ranked[-1][1] < baseline(sizes) else max(sizes)
    *earlier, last = (list(run) for _, run in groupby(ranked, lambda entry: entry[1] < limit))
    return TurningPoint(earlier[-1][-1][0] if earlier else None, *last[0])


class Sweep:
    def __init__(self, traffic: Traffic, gpus: int, slo: Slo) -> None:
        self.traffic, self._gpus, self._slo = traffic, gpus, slo
        requests, span_s = traffic.requests, traffic.span_s
        if len(requests) < MIN_REQUESTS or not span_s:
            raise TracetapError(f"A plan needs {MIN_REQUESTS} requests or more, and not all at one moment.")
        self.rate_per_s = (len(requests) - 1) / span_s
        self.burstiness = burstiness(requests)
        self._prompt_tokens = float(np.mean([request.prompt_tokens for request in requests]))
        self._unflagged = unflagged(requests) | ~unflagged(requests).any()
        self._points: dict[
            tuple[str, float], SizeResult
        ] = {}  # A measured size is the same in every variation.

    def speeds(self, sizes: Mapping[int, SizeProfile]) -> list[float]:
        """The speeds to try, from nearly idle to just past what any size can serve."""
        rho = min(self._point(size.profile, 1).utilisation for size in sizes.values())
        return [share / rho for share in LOADS]

    def load(self, sizes: Mapping[int, SizeProfile], speed: float) -> LoadLevel:
        points = {number: self._point(size.profile, speed) for number, size in sizes.items()}
        return LoadLevel(speed, speed * self.rate_per_s * self._prompt_tokens / self._gpus, points)

    def _point(self, profile: Profile, speed: float) -> SizeResult:
        key = (repr((profile.tensor_parallel, profile.cost)), speed)
        if key not in self._points:
            self._points[key] = self._measure(profile, speed)
        return self._points[key]

    def _measure(self, profile: Profile, speed: float) -> SizeResult:
        traffic, requests, rate_per_s = (
            self.traffic.faster(speed),
            self.traffic.requests,
            self.rate_per_s * speed,
        )
        cluster = Cluster(profile, replicas=self._gpus // profile.tensor_parallel)
        phases = play(traffic, cluster)
        model, met = service(requests, phases.cached_tokens, profile), meets(requests, phases, self._slo)
        is_overloaded = overload(traffic, cluster, phases) is not None
        return SizeResult(
            rate_per_s / cluster.replicas,
            model.utilisation(rate_per_s, cluster.replicas),
            model.second_moment_s2,
            model.ttft_p95_ms(rate_per_s, cluster.replicas, self.burstiness),
            None if is_overloaded else float(np.percentile(phases.ttft_ms[self._unflagged], 95)),
            is_overloaded,
            attainment(requests, phases, self._slo),
            float((phases.output_tokens * met).mean()) * rate_per_s / self._gpus,
        )
