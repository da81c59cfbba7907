"""The moments of many requests, simulated or observed, and the durations between them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Phases:
    """One entry for each request, in order of arrival. Times count from the workload's start."""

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
