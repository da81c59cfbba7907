"""One replica's profile, in three stages: a regression, a choice of limits, and a polish by simulation.

The regression alone cannot tell its coefficients apart when the load never varied, and knows nothing of
preemption. So the last stage moves them until simulating the captured arrivals also gives the captured
waits. Only the requests in `train` are ever compared with.
"""

from dataclasses import astuple, dataclass
from itertools import product
from typing import Any

import numpy as np

from tracetap_lab.calibrate.descent import Unknown, descend
from tracetap_lab.calibrate.observed import Observed
from tracetap_lab.calibrate.regression import Equations, Load, cost_of
from tracetap_lab.profile import Profile
from tracetap_lab.scheduler.cost import attention_pairs
from tracetap_lab.simulate.cluster import Cluster, largest_tokens, play
from tracetap_lab.simulate.phases import Floats, Mask

SIMULATED_REQUESTS = 1500  # The polish plays the busiest stretch of this length, some hundred times.
DEFAULT_SLOTS, DEFAULT_BUDGET = 256, 2048  # vLLM's, for data that does not show them
OTHER_BUDGETS = (512, 8192, None)
CLEARLY_BETTER = 0.9  # A limit is believed only if it lowers the misfit to this share.
OUTLIER = 0.1  # A request that is missed by more than this counts less and less.
MEASURES = ("ttft_ms", "tpot_ms", "e2e_ms")  # whose means must match
MEANS_WEIGHT = 4.0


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
    overhead_ms = _overhead_ms(load, train[seen.is_timed]) if known.has_overhead else 0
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
        self.mean_prefill_tokens = round((seen.prompt_tokens - seen.cached_tokens).mean())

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


def _overhead_ms(load: Load, train: Mask) -> float:
    """The wait before scheduling, of the requests that found the engine emptiest and so met no queue."""
    running, _ = load.at_admission()
    waits_s = (load.seen.scheduled_s - load.seen.arrival_s)[train]
    emptiest = running[train] == running[train].min()
    # With one slot, every request runs alone.
    return round(1000 * float(min(np.median(waits_s[emptiest]), np.quantile(waits_s, 0.1))), 3)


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
    terms, took_ms = trial.equations.terms, trial.equations.took_ms
    # One unit of a coefficient explains all the time there was, or two mean prefills if that is less:
    # prefill is a small share of all time, but the whole of an idle engine's TTFT.
    units = took_ms.sum() / np.maximum(terms.sum(axis=0), 1) * terms.any(axis=0)
    tokens = trial.mean_prefill_tokens
    in_a_prefill = np.array([1, tokens, attention_pairs(0, tokens), 0, 0])
    units = np.minimum(units, 2000 * profile.cost.prefill_s(tokens) / np.maximum(in_a_prefill, 1e-9))
    kv_tokens = 0 if "kv_tokens" in known.limits else profile.kv_tokens or 0
    unknowns = [
        *map(Unknown, astuple(profile.cost), units),
        Unknown(profile.lag_steps, 4, highest=1),
        Unknown(kv_tokens, kv_tokens, lowest=min(largest, kv_tokens)),
    ]

    def with_values(values: Floats) -> Profile:
        lag_steps, memory = round(float(values[-2]), 3), round(values[-1])
        return profile.but(cost=cost_of(values[:-2]), lag_steps=lag_steps, kv_tokens=memory or None)

    return with_values(descend(lambda values: trial.misses(with_values(values)), unknowns))
