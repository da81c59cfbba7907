"""One replica's profile, in three stages: a regression, a choice of limits, and a polish by simulation.

The regression alone cannot tell its coefficients apart when the load never varied, and knows nothing of
preemption. So the last stage moves them until simulating the captured arrivals also gives the captured
waits. Only the requests in `train` are ever compared with.
"""

from dataclasses import astuple, dataclass
from itertools import product
from typing import Any

import numpy as np
from scipy.optimize import lsq_linear

from tracetap_lab.calibrate.observed import Observed
from tracetap_lab.calibrate.regression import Equations, Load, cost_of
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, Floats, largest_tokens, play
from tracetap_lab.simulate.summary import Mask

SIMULATED_REQUESTS = 1500  # The polish plays the busiest stretch of this length, some hundred times.
DEFAULT_SLOTS, DEFAULT_BUDGET = 256, 2048  # vLLM's, for data that does not show them
OTHER_BUDGETS = (512, 8192, None)
CLEARLY_BETTER = 0.9  # A limit is believed only if it lowers the misfit to this share.
OUTLIER = 0.1  # A request that is missed by more than this counts less and less.
MEASURES = ("ttft_ms", "tpot_ms", "e2e_ms")  # whose means must match
MEANS_WEIGHT = 4.0
PROBES = (0.05, 0.04, 0.03, 0.02, 0.02, 0.01, 0.01, 0.005, 0.002)
REACH = 5  # One round moves at most this many probes far.


@dataclass(frozen=True, slots=True)
class Known:
    """What the user or the manifests said of the engine, and what kind of timings there are."""

    limits: dict[str, Any]
    has_overhead: bool


def fit_replica(seen: Observed, train: Mask, known: Known) -> Profile:
    load, largest = Load(seen.only(seen.is_timed)), largest_tokens(seen.requests)
    equations = load.equations(known.limits.get("token_budget", DEFAULT_BUDGET)).of(train[seen.is_timed])
    window = _busiest_stretch(seen, train)
    trial = _Trial(seen.only(window), train[window], equations)
    # The shortest waits before scheduling met no queue.
    overhead_ms = (
        1000 * known.has_overhead * float(np.quantile((seen.scheduled_s - seen.arrival_s)[train], 0.05))
    )
    profile = Profile(cost=equations.solve(), token_budget=DEFAULT_BUDGET, overhead_ms=overhead_ms)
    capacities = _capacities(load, train[seen.is_timed], largest)
    profile = _polish(trial, _choose(trial, profile.but(**known.limits), capacities, known), known, largest)
    # One slot more or another budget has a slight effect, which shows only once all else fits.
    finer = {"slots": capacities["slots"], "token_budget": [DEFAULT_BUDGET, *OTHER_BUDGETS]}
    chosen = _choose(trial, profile, finer, known)
    return profile if chosen == profile else _polish(trial, chosen, known, largest)


class _Trial:
    """How far a profile is from what was seen."""

    def __init__(self, seen: Observed, train: Mask, equations: Equations) -> None:
        self._seen, self._train = seen, train
        self.equations = equations

    def misses(self, profile: Profile) -> Floats:
        """Relative errors, scaled so that each kind weighs alike: their squares add up to the misfit."""
        outcome, train, equations = play(self._seen.requests, Cluster(profile)), self._train, self.equations
        means, each = [], []
        for name in (*MEASURES, "prefill_ms"):
            simulated, seen = getattr(outcome, name)[train], getattr(self._seen, name)[train]
            if seen.any():
                means.append(MEANS_WEIGHT * (name in MEASURES) * np.log(simulated.mean() / seen.mean()))
                floor = 0.05 * seen.mean()
                each.append(_softened(np.log((simulated + floor) / (seen + floor))))
        phases = (equations.terms @ astuple(profile.cost) - equations.took_ms) / np.sqrt(
            equations.took_ms * equations.took_ms.mean()
        )
        return np.concatenate([means, *each, _softened(phases)])

    def misfit(self, profile: Profile) -> float:
        return float(np.square(self.misses(profile)).sum())


def _softened(errors: Floats) -> Floats:
    softened: Floats = errors / np.sqrt(1 + np.abs(errors) / OUTLIER) / np.sqrt(len(errors))
    return softened


def _busiest_stretch(seen: Observed, train: Mask) -> Mask:
    """It starts where the engine was last idle, if that is near, since a simulation starts idle."""
    indices = np.arange(len(train))
    if len(train) <= SIMULATED_REQUESTS:
        return indices >= 0
    arrivals_s = seen.arrival_s[: max(indices[train][-1] + 1, SIMULATED_REQUESTS + 1)]
    spans_s = arrivals_s[SIMULATED_REQUESTS:] - arrivals_s[:-SIMULATED_REQUESTS]
    trained = np.cumsum(train[: len(arrivals_s)])
    start = int(np.argmin(spans_s / (trained[SIMULATED_REQUESTS:] - trained[:-SIMULATED_REQUESTS] + 1e-9)))
    # Failing an idle moment, the one with the least work left over from before.
    backlog_s = np.fmax.accumulate(np.concatenate([[0], seen.finished_s[:-1]])) - seen.arrival_s
    nearby = slice(max(0, start - SIMULATED_REQUESTS), start + 1)
    begin = start - int(np.argmin(backlog_s[nearby].clip(0)[::-1]))
    return (indices >= begin) & (indices < start + SIMULATED_REQUESTS)


def _capacities(load: Load, train: Mask, largest: int) -> dict[str, list[int | None]]:
    """The defaults first. A request that had to queue was admitted just when the engine had room again."""
    seen = load.seen
    running, resident = load.at_admission()
    queued = train & (seen.scheduled_s - seen.arrival_s > 2 * (seen.first_token_s - seen.scheduled_s))
    peak = round(running.max())
    options: dict[str, list[int | None]] = {
        "slots": [max(DEFAULT_SLOTS, peak)],
        "kv_tokens": [None],
    }
    if queued.any():
        options["slots"] += sorted({peak, round(np.median(running[queued]))})
        options["kv_tokens"] += [
            max(largest, round(np.percentile(resident[queued], rank))) for rank in (50, 90)
        ]
    return options


def _choose(trial: _Trial, profile: Profile, options: dict[str, list[int | None]], known: Known) -> Profile:
    """The best mix of the options for the limits that are not known."""
    unknown = {name: values for name, values in options.items() if name not in known.limits}
    candidates = [dict(zip(unknown, values, strict=True)) for values in product(*unknown.values())]

    def price(limits: dict[str, Any]) -> float:
        departures = sum(value != candidates[0][name] for name, value in limits.items())
        return trial.misfit(profile.model_copy(update=limits)) / CLEARLY_BETTER**departures

    return profile.model_copy(update=min(candidates, key=price))


def _polish(trial: _Trial, profile: Profile, known: Known, largest: int) -> Profile:
    """Gauss-Newton with ever finer probes: admissions are discrete, so only a coarse one shows the slope."""
    terms, took_ms = trial.equations.terms, trial.equations.took_ms
    # Each unknown is counted in a unit that is a natural size for it; 0 holds it still.
    cost_units = took_ms.sum() / np.maximum(terms.sum(axis=0), 1) * terms.any(axis=0)
    # Prefill is a small share of all time, but the whole of an idle engine's TTFT.
    cost_units[1:3] = np.minimum(cost_units[1:3], profile.cost.prefill_s(1000) * np.array([2, 0.004]))
    step_ms = float(np.median(took_ms / terms[:, 0]))
    kv_tokens = 0 if "kv_tokens" in known.limits else profile.kv_tokens or 0
    units = np.array([*cost_units, 4, 4 * step_ms * known.has_overhead, kv_tokens])
    lowest, highest = (
        np.array([0] * 7 + [largest * bool(kv_tokens)]),
        np.array([np.inf] * 5 + [1, np.inf, np.inf]),
    )

    def with_values(values: Floats) -> Profile:
        lag_steps, overhead_ms, memory = (round(float(value), 3) for value in values[5:])
        changes = {"lag_steps": lag_steps, "overhead_ms": overhead_ms, "kv_tokens": round(memory) or None}
        return profile.but(cost=cost_of(values[:5]), **changes)

    def moved(move: Floats) -> Floats:
        return np.clip(values + move * units, lowest, highest)

    values = np.array([*astuple(profile.cost), profile.lag_steps, profile.overhead_ms, kv_tokens])
    free = np.flatnonzero(units)
    axes = np.eye(len(units))[free]
    for probe in PROBES:
        ends = [(moved(probe * axis), moved(-probe * axis)) for axis in axes]
        slopes = [
            (trial.misses(with_values(up)) - trial.misses(with_values(down))) * units[i] / (up - down)[i]
            for i, (up, down) in zip(free, ends, strict=True)
        ]
        bounds = [
            ((edge - values)[free] / units[free]).clip(-REACH * probe, REACH * probe)
            for edge in (lowest, highest)
        ]
        move = lsq_linear(np.transpose(slopes), -trial.misses(with_values(values)), bounds, "bvls").x @ axes
        values = min(
            (moved(move * share) for share in (0, 1, 0.5, 0.2)),
            key=lambda one: trial.misfit(with_values(one)),
        )
    return with_values(values)
