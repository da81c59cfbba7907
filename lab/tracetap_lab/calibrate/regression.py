"""Step costs from per-request timings alone.

Nobody recorded the engine's steps, but each phase of a request is a known number of them: one for each
decoded token, one for each prefill chunk. What those steps held follows from the other requests' phases
that overlap it. That gives one linear equation in the cost's coefficients for each phase.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import nnls

from tracetap_lab.calibrate.observed import Observed
from tracetap_lab.simulate.phases import Floats, Mask, curved_tokens
from tracetap_lab.step_cost import COEFFICIENTS, StepCost

MIN_BASE_MS = 1e-3
LINEAR = StepCost(1)
DECODER_POWERS = (1.0, 0.75, 0.5)
CLEARLY_BETTER = 0.9  # A limit is accepted only if it lowers the error to this share.
# The same for non-linear terms (bends). Batches vary little within one run, so even a real bend lowers the
# error only slightly.
POWER_GAIN, CURVE_GAIN = 0.96, 0.75
MIN_CURVE_SAMPLES = 4  # for each point of a prefill curve
_SHORTEST_S = 1e-6
_REWEIGHTINGS = 10


@dataclass(frozen=True, slots=True)
class Equations:
    terms: Floats
    """A row for each phase, a column for each coefficient."""
    took_ms: Floats
    request: NDArray[np.intp]
    is_prefill: Mask
    shape: StepCost
    """The bends that `terms` already include."""

    def solve(self) -> StepCost:
        """Non-negative least squares with less weight on outliers, such as a preempted request's decode."""
        scale = np.sqrt(self.took_ms)  # Long phases get more weight, though less than in proportion.
        weights = 1 / scale
        for _ in range(_REWEIGHTINGS):
            coefficients = nonnegative_fit(self.terms * weights[:, None], self.took_ms * weights)
            misses = (self.terms @ coefficients - self.took_ms) / scale
            weights = 1 / scale / np.sqrt(1 + (misses / (3 * np.median(np.abs(misses)) + 1e-9)) ** 2)
        return cost_of(coefficients, self.shape)

    def error(self, rows: Mask) -> float:
        """The solution's mean relative error on these rows. Each row's error is capped at 0.5."""
        errors = np.abs(self.terms @ self.solve().coefficients / self.took_ms - 1)[rows]
        return float(errors.clip(0.002, 0.5).mean()) if rows.any() else 0.0

    def where(self, rows: Mask) -> "Equations":
        return Equations(
            self.terms[rows], self.took_ms[rows], self.request[rows], self.is_prefill[rows], self.shape
        )


def regress(batches: "Batches", train: Mask, token_budget: int | None, is_client_side: bool) -> Equations:
    """The equations of the requests in `train`, with the bends that clearly fit them better."""

    def equations(shape: StepCost) -> Equations:
        found = batches.equations(token_budget, shape)
        return found.where(train[found.request])

    def score(found: Equations) -> float:
        return found.error(~found.is_prefill) / (1 if found.shape.decoder_power == 1 else POWER_GAIN)

    best = min((equations(replace(LINEAR, decoder_power=power)) for power in DECODER_POWERS), key=score)
    if is_client_side:  # Prefill times are estimates then, and cannot show a curve.
        return best
    fresh = batches.seen.prompt_tokens - batches.seen.cached_tokens
    curved = equations(replace(best.shape, prefill_curve=_prefill_curve(best, fresh, token_budget)))
    return curved if curved.error(curved.is_prefill) < CURVE_GAIN * best.error(best.is_prefill) else best


def _prefill_curve(
    found: Equations, fresh: Floats, token_budget: int | None
) -> tuple[tuple[int, float], ...]:
    """A point for each doubling of the prompt's length: the median time measured over the time predicted."""
    cost, tokens = found.solve(), fresh[found.request]
    linear_ms = found.terms[:, 1] * cost.prefill_token_ms
    usable = found.is_prefill & (tokens <= (token_budget or np.inf)) & (linear_ms > 0)
    factors = 1 + (found.took_ms - found.terms @ cost.coefficients)[usable] / linear_ms[usable]
    tokens, points = tokens[usable], []
    octaves = np.floor(np.log2(tokens))
    for octave in np.unique(octaves):
        if (chosen := octaves == octave).sum() >= MIN_CURVE_SAMPLES:
            points.append(
                (int(np.median(tokens[chosen])), round(max(float(np.median(factors[chosen])), 0), 3))
            )
    return tuple(points)


def nonnegative_fit(terms: Floats, targets: Floats) -> Floats:
    norms = np.linalg.norm(terms, axis=0) + 1e-30
    solution: Floats = nnls(terms / norms, targets)[0] / norms
    return solution


def cost_of(coefficients: Floats, shape: StepCost = LINEAR) -> StepCost:
    values = dict(zip(COEFFICIENTS, (float(f"{value:.5g}") for value in coefficients), strict=True))
    values["base_ms"] = max(values["base_ms"], MIN_BASE_MS)
    return StepCost(**values, decoder_power=shape.decoder_power, prefill_curve=shape.prefill_curve)


class Batches:
    """What the engine held between each two moments at which a phase began or ended.

    With several `replicas` behind one address, a request is taken to meet its share of the others.
    """

    def __init__(self, seen: Observed, replicas: int = 1) -> None:
        self.seen, self._replicas = seen, replicas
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
        running = self._with_own(self.running[self._scheduled], 1)
        return running, self._with_own(resident[self._scheduled], self.seen.prompt_tokens)

    def equations(self, token_budget: int | None, shape: StepCost) -> Equations:
        seen = self.seen
        fresh = seen.prompt_tokens - seen.cached_tokens
        works = (curved_tokens(shape, fresh, token_budget), fresh * (seen.cached_tokens + fresh / 2))
        prefill = [
            self._sum(self._scheduled, self._first, work / self._prefill_s) * self._spans_s for work in works
        ]

        def rows(is_prefill: bool, steps: Floats, weights: Floats) -> Floats:
            start, end = (self._scheduled, self._first) if is_prefill else (self._first, self._last)

            def total(amounts: Floats) -> Floats:
                so_far: Floats = np.concatenate([[0], np.cumsum(amounts)])
                return (so_far[end] - so_far[start]).clip(0)

            share = steps / np.maximum(total(weights), 1e-12)
            own_context = steps * (seen.prompt_tokens + seen.output_tokens / 2) * (not is_prefill)
            decoders = self._with_own(self.decoders, int(not is_prefill)).clip(0) ** shape.decoder_power
            return np.column_stack(
                [
                    steps,
                    *(
                        self._with_own(total(held), own * is_prefill)
                        for held, own in zip(prefill, works, strict=True)
                    ),
                    share * total(weights * decoders),
                    self._with_own(share * total(weights * self.context), own_context),
                ]
            )

        chunks = np.ceil(fresh / token_budget) if token_budget else np.ones_like(fresh)
        terms = np.vstack(
            [rows(False, seen.output_tokens - 1, self._steps), rows(True, chunks, self._spans_s)]
        )
        took_ms, row = np.concatenate([seen.decode_ms, self._prefill_s * 1000]), np.arange(len(terms))
        found = Equations(terms, took_ms, row % len(fresh), row >= len(fresh), shape)
        return found.where((terms[:, 0] > 0) & (took_ms > 0))

    def _with_own(self, total: Floats, own: Floats | int) -> Floats:
        """Of a total over all replicas: a request's own part, plus its replica's share of the rest."""
        return own + (total - own) / self._replicas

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
