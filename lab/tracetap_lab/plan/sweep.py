"""Each size at each load, by the queueing model and the simulator. The trace's time scale sets the load."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Request, faster
from tracetap_lab.plan.queueing import burstiness, service
from tracetap_lab.plan.sizes import Size
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, play
from tracetap_lab.simulate.summary import meets, overload, unflagged
from tracetap_record.errors import TracetapError

BASELINE_SIZE = 4
# Shares of the model's capacity for the size that has most; closer together where queues grow fast.
LOADS = (0.005, 0.015, 0.03, 0.05, 0.08, 0.125, 0.2, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 1.05)
MIN_REQUESTS = 20


@dataclass(frozen=True, slots=True)
class Point:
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
class Load:
    speed: float
    prefill_tokens_per_s_per_gpu: float
    sizes: dict[int, Point]

    @property
    def best(self) -> int | None:
        return self._lowest(lambda point: point.ttft_p95_ms)

    @property
    def model_best(self) -> int | None:
        return self._lowest(lambda point: point.model_ttft_p95_ms)

    def gain(self, size: int) -> float | None:
        """Of SLO-goodput, over the baseline size."""
        base = self.sizes[baseline(self.sizes)].goodput_per_gpu
        return self.sizes[size].goodput_per_gpu / base - 1 if base else None

    def _lowest(self, measure: Callable[[Point], float | None]) -> int | None:
        known = [(value, size) for size, point in self.sizes.items() if (value := measure(point)) is not None]
        return min(known)[1] if known else None


@dataclass(frozen=True, slots=True)
class Turn:
    """Between these two loads, a smaller size takes the lead and keeps it."""

    before: Load | None
    after: Load
    size: int

    @property
    def prefill_tokens_per_s_per_gpu(self) -> float:
        loads = (self.before or self.after, self.after)
        return float(np.sqrt(np.prod([load.prefill_tokens_per_s_per_gpu for load in loads])))


def baseline(sizes: Mapping[int, object]) -> int:
    """TP4, or else the nearest size that there is."""
    return min(sizes, key=lambda size: (abs(np.log2(size / BASELINE_SIZE)), -size))


def find_turn(loads: Sequence[Load], *, by_model: bool = False) -> Turn | None:
    """Where the best size falls below the baseline for good. Failing that, below the largest size."""
    ranked = [(load, best) for load in loads if (best := load.model_best if by_model else load.best)]
    sizes = loads[0].sizes
    if not ranked or ranked[-1][1] == max(sizes):
        return None
    limit = baseline(sizes) if ranked[-1][1] < baseline(sizes) else max(sizes)
    *earlier, last = (list(run) for _, run in groupby(ranked, lambda entry: entry[1] < limit))
    return Turn(earlier[-1][-1][0] if earlier else None, *last[0])


class Sweep:
    def __init__(self, requests: Sequence[Request], gpus: int, slo: Slo) -> None:
        self.requests, self._gpus, self._slo = requests, gpus, slo
        span_s = requests[-1].arrival_s - requests[0].arrival_s
        if len(requests) < MIN_REQUESTS or not span_s:
            raise TracetapError(f"A plan needs {MIN_REQUESTS} requests or more, and not all at one moment.")
        self.rate_per_s = (len(requests) - 1) / span_s
        self.burstiness = burstiness(requests)
        self._prompt_tokens = float(np.mean([request.prompt_tokens for request in requests]))
        self._sound = unflagged(requests) | ~unflagged(requests).any()
        self._points: dict[tuple[str, float], Point] = {}  # A measured size is the same in every variation.

    def speeds(self, sizes: Mapping[int, Size]) -> list[float]:
        """From nearly idle to just past what any size can take."""
        rho = min(self._point(size.profile, 1).utilisation for size in sizes.values())
        return [share / rho for share in LOADS]

    def load(self, sizes: Mapping[int, Size], speed: float) -> Load:
        points = {number: self._point(size.profile, speed) for number, size in sizes.items()}
        return Load(speed, speed * self.rate_per_s * self._prompt_tokens / self._gpus, points)

    def _point(self, profile: Profile, speed: float) -> Point:
        key = (repr((profile.tensor_parallel, profile.cost)), speed)
        if key not in self._points:
            self._points[key] = self._measure(profile, speed)
        return self._points[key]

    def _measure(self, profile: Profile, speed: float) -> Point:
        requests, rate_per_s = faster(self.requests, speed), self.rate_per_s * speed
        cluster = Cluster(profile, replicas=self._gpus // profile.tensor_parallel)
        outcome = play(requests, cluster)
        model, met = service(requests, outcome.cached_tokens, profile), meets(requests, outcome, self._slo)
        is_overloaded = overload(requests, cluster, outcome) is not None
        return Point(
            rate_per_s / cluster.replicas,
            model.utilisation(rate_per_s, cluster.replicas),
            model.second_moment_s2,
            model.ttft_p95_ms(rate_per_s, cluster.replicas, self.burstiness),
            None if is_overloaded else float(np.percentile(outcome.ttft_ms[self._sound], 95)),
            is_overloaded,
            float(met.mean()),
            float((outcome.output_tokens * met).mean()) * rate_per_s / self._gpus,
        )
