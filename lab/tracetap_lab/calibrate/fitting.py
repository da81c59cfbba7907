"""One replica's profile, in three stages: a regression, a choice of limits, and a refinement by simulation.

The regression alone cannot tell its coefficients apart when the load never varied, and knows nothing of
preemption. So the last stage moves them until simulating the captured arrivals also gives the captured
waits. Only the requests in `train` are ever compared with.
"""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from tracetap_lab.calibrate.client_side import estimate
from tracetap_lab.calibrate.descent import Unknown, descend
from tracetap_lab.calibrate.observed import Observed
from tracetap_lab.calibrate.regression import CLEARLY_BETTER, Batches, Equations, cost_of, regress
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, largest_tokens, play
from tracetap_lab.simulate.phases import Floats, Mask
from tracetap_lab.step_cost import COEFFICIENTS, attention_pairs

SIMULATED_REQUESTS = 1500  # The last stage simulates the busiest stretch of this length about 200 times.
DEFAULT_SLOTS, DEFAULT_BUDGET = 256, 2048  # vLLM's, for data that does not show them
OTHER_BUDGETS = (512, 8192, None)
NEVER_FULL = 10**12  # The KV capacity of a fit whose load never filled the memory. It is never saved.
OUTLIER = 0.1  # A request whose error is larger than this gets less weight.
# A full memory looks like a limit on slots while lengths stay alike, so such a limit must halve the error.
SLOTS_GAIN = 0.5
MEASURES = ("ttft_ms", "tpot_ms", "e2e_ms")  # whose means must match
MEANS_WEIGHT = 4.0


@dataclass(frozen=True, slots=True)
class KnownLimits:
    """What the user or the manifests said of the engine, and what kind of timings there are."""

    limits: dict[str, Any]
    has_overhead: bool = False
    is_client_side: bool = False
    knows_cached: bool = False
    kv_had_room: bool = False
    """The engine's own figures show that its memory never caused a queue."""
    replicas: int = 1
    """Engines behind the one address that was captured."""
    routing: str = "least-loaded"

    def cluster(self, profile: Profile) -> Cluster:
        return Cluster(profile, replicas=self.replicas, routing=self.routing)


def fit_replica(seen: Observed, train: Mask, known: KnownLimits) -> Profile:
    guess = estimate(seen, train, known.knows_cached) if known.is_client_side else None
    seen = guess.seen if guess else seen
    batches, largest = Batches(seen.only(seen.is_timed), known.replicas), largest_tokens(seen.requests)
    budget, timed_train = known.limits.get("token_budget", DEFAULT_BUDGET), train[seen.is_timed]
    equations = regress(batches, timed_train, budget, known.is_client_side)
    window = _busiest_stretch(seen, train)
    trial = _Trial(seen.only(window), train[window], equations, known)
    overhead_ms = _overhead_ms(batches, timed_train) if known.has_overhead else 0
    profile = Profile(cost=equations.solve(), token_budget=DEFAULT_BUDGET, overhead_ms=overhead_ms)
    capacities = _capacities(batches, timed_train, largest)
    if known.kv_had_room:
        capacities["kv_tokens"] = [NEVER_FULL]
    profile = _refine(trial, _choose(trial, profile.but(**known.limits), capacities, known), known, largest)
    # One slot more or another budget has a slight effect, which shows only once all else fits.
    finer = {"slots": capacities["slots"], "token_budget": [DEFAULT_BUDGET, *OTHER_BUDGETS]}
    if profile.kv_tokens == NEVER_FULL:  # So has a memory that was full only briefly.
        finer["kv_tokens"] = capacities["kv_tokens"]
    chosen = _choose(trial, profile, finer, known)
    profile = profile if chosen == profile else _refine(trial, chosen, known, largest)
    running, resident = batches.at_admission()
    facts = {"largest_batch": round(running.max()), "most_tokens_held": round(resident.max())}
    if guess:
        return profile.but(
            unreported_hits=guess.unreported_hits, fit=facts | {"prefill_unseen": guess.prefill_unseen}
        )
    return profile.but(fit=facts)


class _Trial:
    """Measures how far a profile's simulation is from the capture."""

    def __init__(self, seen: Observed, train: Mask, equations: Equations, known: KnownLimits) -> None:
        self._seen, self._train, self._known = seen, train, known
        self.equations = equations
        self._measured = equations.where(~(equations.is_prefill & known.is_client_side))
        self.mean_prefill_tokens = round((seen.prompt_tokens - seen.cached_tokens).mean())

    def misses(self, profile: Profile) -> Floats:
        """Relative errors, scaled so that each kind weighs alike: their squares add up to the misfit."""
        phases, train, equations = (
            play(self._seen.requests, self._known.cluster(profile)),
            self._train,
            self._measured,
        )
        means, each = [], []
        for name in MEASURES if self._known.is_client_side else (*MEASURES, "prefill_ms"):
            simulated, seen = getattr(phases, name)[train], getattr(self._seen, name)[train]
            if seen.any():
                means.append(MEANS_WEIGHT * (name in MEASURES) * np.log(simulated.mean() / seen.mean()))
                # Which requests shared a replica is unknown, so compare distributions only.
                if self._known.replicas > 1:
                    simulated, seen = np.sort(simulated), np.sort(seen)
                floor = 0.05 * seen.mean()
                each.append(_softened(np.log((simulated + floor) / (seen + floor))))
        if len(took_ms := equations.took_ms):
            errors_ms = equations.terms @ profile.cost.coefficients - took_ms
            each.append(_softened(errors_ms / np.sqrt(took_ms * took_ms.mean())))
        return np.concatenate([means, *each])

    def misfit(self, profile: Profile) -> float:
        return float(np.square(self.misses(profile)).sum())


def _softened(errors: Floats) -> Floats:
    softened: Floats = errors / np.sqrt(1 + np.abs(errors) / OUTLIER) / np.sqrt(len(errors))
    return softened


def _busiest_stretch(seen: Observed, train: Mask) -> Mask:
    """The busiest stretch.

    If the engine was idle shortly before, start there, as a simulation starts idle.
    """
    indices = np.arange(len(train))
    if len(train) <= SIMULATED_REQUESTS:
        return indices >= 0
    arrivals_s = seen.arrival_s[: max(indices[train][-1] + 1, SIMULATED_REQUESTS + 1)]
    spans_s = arrivals_s[SIMULATED_REQUESTS:] - arrivals_s[:-SIMULATED_REQUESTS]
    trained = np.cumsum(train[: len(arrivals_s)])
    start = int(np.argmin(spans_s / (trained[SIMULATED_REQUESTS:] - trained[:-SIMULATED_REQUESTS] + 1e-9)))
    # If it was never idle, take the moment with the least work left over from before.
    backlog_s = np.fmax.accumulate(np.concatenate([[0], seen.finished_s[:-1]])) - seen.arrival_s
    nearby = slice(max(0, start - SIMULATED_REQUESTS), start + 1)
    begin = start - int(np.argmin(backlog_s[nearby].clip(0)[::-1]))
    return (indices >= begin) & (indices < start + SIMULATED_REQUESTS)


def _overhead_ms(batches: Batches, train: Mask) -> float:
    """The wait before scheduling, of the requests that found the engine emptiest and so met no queue."""
    running, _ = batches.at_admission()
    waits_s = (batches.seen.scheduled_s - batches.seen.arrival_s)[train]
    emptiest = running[train] == running[train].min()
    # With one slot, every request runs alone.
    return round(1000 * float(min(np.median(waits_s[emptiest]), np.quantile(waits_s, 0.1))), 3)


def _capacities(batches: Batches, train: Mask, largest: int) -> dict[str, list[int | None]]:
    """The defaults first. A request that had to queue was admitted just when the engine had room again."""
    seen = batches.seen
    running, resident = batches.at_admission()
    queued = train & (seen.scheduled_s - seen.arrival_s > 2 * (seen.first_token_s - seen.scheduled_s))
    peak = round(running.max())
    options: dict[str, list[int | None]] = {
        "slots": [max(DEFAULT_SLOTS, peak)],
        "kv_tokens": [NEVER_FULL],
    }
    if queued.any():
        # Rounded times can make a request seem to start just before the one that it replaced has ended.
        usual = round(np.median(running[queued]))
        options["slots"] += sorted({peak, usual, max(1, usual - 1)})
        options["kv_tokens"] += [
            max(largest, round(np.percentile(resident[queued], rank))) for rank in (10, 50, 90)
        ]
    return options


def _choose(
    trial: _Trial, profile: Profile, options: dict[str, list[int | None]], known: KnownLimits
) -> Profile:
    """Choose the best combination of candidate values for the unknown limits."""
    unknown = {name: values for name, values in options.items() if name not in known.limits}
    candidates = [dict(zip(unknown, values, strict=True)) for values in product(*unknown.values())]

    def price(limits: dict[str, Any]) -> float:
        changed = [name for name, value in limits.items() if value != candidates[0][name]]
        needed = math.prod(SLOTS_GAIN if name == "slots" else CLEARLY_BETTER for name in changed)
        return trial.misfit(profile.model_copy(update=limits)) / needed

    return profile.model_copy(update=min(candidates, key=price))


def _refine(trial: _Trial, profile: Profile, known: KnownLimits, largest: int) -> Profile:
    terms, took_ms = trial.equations.terms, trial.equations.took_ms
    # One unit of a coefficient explains all the time there was, or two mean prefills if that is less:
    # prefill is a small share of all time, but the whole of an idle engine's TTFT.
    units = took_ms.sum() / np.maximum(terms.sum(axis=0), 1) * terms.any(axis=0)
    tokens = trial.mean_prefill_tokens
    in_a_prefill = np.array([1, tokens, attention_pairs(0, tokens), 0, 0])
    units = np.minimum(units, 2000 * profile.cost.prefill_s(tokens) / np.maximum(in_a_prefill, 1e-9))
    kv_tokens = 0 if "kv_tokens" in known.limits or profile.kv_tokens == NEVER_FULL else profile.kv_capacity
    unknowns = [
        *map(Unknown, profile.cost.coefficients, units),
        Unknown(profile.lag_steps, 4, highest=1),
        Unknown(kv_tokens, kv_tokens, lowest=min(largest, kv_tokens)),
        Unknown(profile.overhead_ms, 4 * profile.cost.base_ms * known.is_client_side),
    ]

    def with_values(values: Floats) -> Profile:
        cost = cost_of(values[: len(COEFFICIENTS)], profile.cost)
        lag_steps, memory, overhead_ms = values[len(COEFFICIENTS) :].round(3).tolist()
        return profile.but(
            cost=cost, lag_steps=lag_steps, kv_tokens=round(memory) or None, overhead_ms=overhead_ms
        )

    return with_values(descend(lambda values: trial.misses(with_values(values)), unknowns))
