"""Step costs from per-request timings alone.

Nobody recorded the engine's steps, but each phase of a request is a known number of them: one for each
decoded token, one for each prefill chunk. What those steps held follows from the other requests' phases
that overlap it. That gives one linear equation in the cost's coefficients for each phase.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from tracetap_lab.calibrate.observed import Observed
from tracetap_lab.scheduler.cost import StepCost
from tracetap_lab.simulate.phases import Floats

MIN_BASE_MS = 1e-3
_SHORTEST_S = 1e-6
_REWEIGHTINGS = 10


@dataclass(frozen=True, slots=True)
class Equations:
    terms: Floats
    """A row for each phase, a column for each field of StepCost."""
    took_ms: Floats
    request: NDArray[np.intp]

    def solve(self) -> StepCost:
        """Non-negative least squares that gives way on outliers, such as a preempted request's decode."""
        scale = np.sqrt(self.took_ms)  # Long phases say more, though not in proportion.
        weights = 1 / scale
        for _ in range(_REWEIGHTINGS):
            coefficients = nonnegative_fit(self.terms * weights[:, None], self.took_ms * weights)
            misses = (self.terms @ coefficients - self.took_ms) / scale
            weights = 1 / scale / np.sqrt(1 + (misses / (3 * np.median(np.abs(misses)) + 1e-9)) ** 2)
        return cost_of(coefficients)

    def of(self, requests: NDArray[np.bool_]) -> "Equations":
        chosen = requests[self.request]
        return Equations(self.terms[chosen], self.took_ms[chosen], self.request[chosen])


def nonnegative_fit(terms: Floats, targets: Floats) -> Floats:
    norms = np.linalg.norm(terms, axis=0) + 1e-30
    solution: Floats = nnls(terms / norms, targets)[0] / norms
    return solution


def cost_of(coefficients: Floats) -> StepCost:
    base_ms, *others = (float(f"{value:.5g}") for value in coefficients)
    return StepCost(max(base_ms, MIN_BASE_MS), *others)


class Load:
    """What the engine held between each two moments at which a phase began or ended."""

    def __init__(self, seen: Observed) -> None:
        self.seen = seen
        first_token_s = np.maximum(seen.first_token_s, seen.scheduled_s + _SHORTEST_S)
        finished_s = np.maximum(seen.finished_s, first_token_s + _SHORTEST_S)
        self._moments, places = np.unique([seen.scheduled_s, first_token_s, finished_s], return_inverse=True)
        self._scheduled, self._first, self._last = places.reshape(3, -1)
        self._spans_s = np.diff(self._moments)
        self._tokens_per_s = (seen.output_tokens - 1) / (finished_s - first_token_s)
        self._prefill_s = first_token_s - seen.scheduled_s
        self.decoders = self._decoding(seen.output_tokens > 1)
        self.running = self._sum(self._scheduled, self._last, 1)
        # All decoders step together, so their mean pace is the engine's.
        self._steps = self._spans_s * self._decoding(self._tokens_per_s) / np.maximum(self.decoders, 1)
        clock = np.concatenate([[0], np.cumsum(self._steps)])
        pace = (seen.output_tokens - 1) / np.maximum(clock[self._last] - clock[self._first], 1e-9)
        at_step_0 = (seen.prompt_tokens - pace * clock[self._first]) * (seen.output_tokens > 1)
        self.context = self._decoding(at_step_0) + self._decoding(pace) * (clock[:-1] + clock[1:]) / 2

    def at_admission(self) -> tuple[Floats, Floats]:
        """For each request: the requests and the tokens in memory just after it was scheduled."""
        resident = self.context + self._sum(self._scheduled, self._first, self.seen.prompt_tokens)
        return self.running[self._scheduled], resident[self._scheduled]

    def equations(self, token_budget: int | None) -> Equations:
        seen = self.seen
        fresh = seen.prompt_tokens - seen.cached_tokens
        prefill = [
            self._sum(self._scheduled, self._first, work / self._prefill_s) * self._spans_s
            for work in (fresh, fresh * (seen.cached_tokens + fresh / 2))
        ]

        def rows(start: NDArray[np.intp], end: NDArray[np.intp], steps: Floats, weights: Floats) -> Floats:
            def total(amounts: Floats) -> Floats:
                so_far: Floats = np.concatenate([[0], np.cumsum(amounts)])
                return (so_far[end] - so_far[start]).clip(0)

            share = steps / np.maximum(total(weights), 1e-12)
            batch = [share * total(weights * held) for held in (self.decoders, self.context)]
            return np.column_stack([steps, *map(total, prefill), *batch])

        chunks = np.ceil(fresh / token_budget) if token_budget else np.ones_like(fresh)
        terms = np.vstack(
            [
                rows(self._first, self._last, seen.output_tokens - 1, self._steps),
                rows(self._scheduled, self._first, chunks, self._spans_s),
            ]
        )
        took_ms = np.concatenate([seen.decode_ms, self._prefill_s * 1000])
        usable = (terms[:, 0] > 0) & (took_ms > 0)
        return Equations(terms[usable], took_ms[usable], np.tile(np.arange(len(fresh)), 2)[usable])

    def _decoding(self, amounts: Floats | NDArray[np.bool_]) -> Floats:
        return self._sum(self._first, self._last, amounts)

    def _sum(
        self, start: NDArray[np.intp], end: NDArray[np.intp], amounts: Floats | NDArray[np.bool_] | int
    ) -> Floats:
        """For each span: the sum of the amounts of the requests that are between their `start` and `end`."""
        changes = np.zeros(len(self._moments))
        np.add.at(changes, start, amounts)
        np.subtract.at(changes, end, amounts)
        return np.cumsum(changes)[:-1]
