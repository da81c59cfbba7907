"""When each request arrived, was scheduled, gave its first token and ended: simulated or observed."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracetap_lab.step_cost import StepCost

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Phases:
    """One entry for each request, in the trace's order. Times count from the workload's start."""

    arrival_s: Floats
    scheduled_s: Floats
    first_token_s: Floats
    finished_s: Floats
    prompt_tokens: Floats
    output_tokens: Floats
    cached_tokens: Floats

    @property
    def queue_ms(self) -> Floats:
        return (self.scheduled_s - self.arrival_s) * 1000

    @property
    def prefill_ms(self) -> Floats:
        return (self.first_token_s - self.scheduled_s) * 1000

    @property
    def decode_ms(self) -> Floats:
        return (self.finished_s - self.first_token_s) * 1000

    @property
    def ttft_ms(self) -> Floats:
        return (self.first_token_s - self.arrival_s) * 1000

    @property
    def e2e_ms(self) -> Floats:
        return self.ttft_ms + self.decode_ms

    @property
    def tpot_ms(self) -> Floats:
        """0 for a reply of one token."""
        return self.decode_ms / np.maximum(self.output_tokens - 1, 1)


def curved_tokens(cost: StepCost, tokens: Floats, token_budget: int | None) -> Floats:
    """For many prompts, each prefilled alone: the tokens weighted by the cost's prefill curve."""
    if not cost.prefill_curve:
        return tokens
    knots, factors = np.array(cost.prefill_curve).T

    def one_step(count: Floats) -> Floats:
        within = count.clip(knots[0], knots[-1])
        weighted: Floats = np.interp(within, knots, knots * factors) * count / within
        return weighted

    if not token_budget:
        return one_step(tokens)
    total: Floats = tokens // token_budget * one_step(np.array([float(token_budget)])) + one_step(
        tokens % token_budget
    )
    return total
