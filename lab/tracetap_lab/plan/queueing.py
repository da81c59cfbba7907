"""The queueing model: m instances as one G/G/m queue, by Allen and Cunneen's approximation.

A request's service time S is the engine time that it causes: its prefill, its own part of
each decode step, and its share of the steps' base when the batch is full. So the utilisation
ρ = λ · E[S] / m reaches 1 where the instances can take no more.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tracetap_analysis.workload import Request
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.phases import Floats, curved_tokens

TAIL = 0.05  # p95


@dataclass(frozen=True, slots=True)
class ServiceTime:
    mean_s: float
    second_moment_s2: float
    prefill_p95_s: float

    def utilisation(self, rate_per_s: float, instances: int) -> float:
        return rate_per_s * self.mean_s / instances

    def ttft_p95_ms(self, rate_per_s: float, instances: int, burstiness: float) -> float | None:
        """Prefill plus the wait, whose tail is taken as exponential. None when overloaded."""
        rho = self.utilisation(rate_per_s, instances)
        if rho >= 1:
            return None
        variability = (burstiness**2 + self.second_moment_s2 / self.mean_s**2 - 1) / 2
        wait_if_any_s = variability * self.mean_s / (instances * (1 - rho))
        wait_s = wait_if_any_s * math.log(max(erlang_c(instances, rho) / TAIL, 1))
        return 1000 * (self.prefill_p95_s + wait_s)


def service(requests: Sequence[Request], cached_tokens: Floats, profile: Profile) -> ServiceTime:
    prompt, output = np.array([(one.prompt_tokens, one.output_tokens) for one in requests], float).T
    cost, fresh, context = profile.cost, prompt - cached_tokens, prompt + output / 2
    batch = min(profile.slots, profile.kv_capacity / np.average(context, weights=output))
    pairs = fresh * (cached_tokens + fresh / 2)
    work_ms = (
        cost.prefill_token_ms * curved_tokens(cost, fresh, profile.token_budget)
        + cost.attention_pair_ms * pairs
    )
    chunks = fresh / profile.token_budget if profile.token_budget else np.zeros_like(fresh)
    # Decoding shares steps with prefill chunks, so the base is paid for whichever needs more steps.
    steps = chunks if chunks.sum() > output.sum() / batch else output / batch
    decoder_ms = cost.decoder_ms * batch ** (cost.decoder_power - 1)
    own_ms = work_ms + cost.base_ms * steps + (output - 1) * (decoder_ms + cost.context_token_ms * context)
    prefill_ms = profile.overhead_ms + work_ms + cost.base_ms * np.ceil(chunks).clip(1)
    return ServiceTime(
        float(own_ms.mean()) / 1e3,
        float(np.square(own_ms).mean()) / 1e6,
        float(np.quantile(prefill_ms, 1 - TAIL)) / 1e3,
    )


def burstiness(requests: Sequence[Request]) -> float:
    """The coefficient of variation of the gaps between arrivals: 1 for a Poisson process."""
    gaps_s = np.diff([request.arrival_s for request in requests])
    return float(gaps_s.std() / gaps_s.mean()) if gaps_s.any() else 0.0


def erlang_c(servers: int, rho: float) -> float:
    """The chance that an arrival finds every server busy."""
    blocked = 1.0
    for count in range(1, servers + 1):
        blocked = servers * rho * blocked / (count + servers * rho * blocked)
    return blocked / (1 - rho * (1 - blocked))
