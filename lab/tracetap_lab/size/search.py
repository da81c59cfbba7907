"""The search for the fewest replicas at which enough requests meet the SLO."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import NamedTuple

from tracetap_analysis.slo import Slo
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, SimulatedPhases, play_within
from tracetap_lab.simulate.summary import attainment, overload, succeeded
from tracetap_lab.simulate.traffic import Traffic

SCREENED_REQUESTS = 1500  # The first guess comes from the busiest stretch of this length.


class Layout(NamedTuple):
    """A cluster that meets the target, with its simulation."""

    cluster: Cluster
    phases: SimulatedPhases
    met_slo: float

    @property
    def rank(self) -> tuple[int, float]:
        return self.cluster.gpus, -self.met_slo


@dataclass(frozen=True, slots=True)
class Search:
    traffic: Traffic
    slo: Slo
    attain: float
    max_gpus: int

    def check(self, cluster: Cluster) -> Layout | None:
        """Simulate a layout.

        None if too many requests miss the SLO, or if the queue would grow without bound.
        """
        requests = self.traffic.requests
        max_misses = (1 - self.attain) * succeeded(requests).sum() + 1e-6
        phases = play_within(self.traffic, cluster, self.slo, max_misses)
        if phases is None or overload(self.traffic, cluster, phases):
            return None
        return Layout(cluster, phases, attainment(requests, phases, self.slo))

    def fewest(self, cluster: Cluster, guess: int | None = None, pool: str = "replicas") -> Layout | None:
        """The cluster with the smallest `pool` that passes. Its other pool stays as it is."""
        others = cluster.replicas + cluster.prefill_replicas - getattr(cluster, pool)
        most = self.max_gpus // cluster.profile.tensor_parallel - others
        if guess is None and len(self.traffic.requests) > 2 * SCREENED_REQUESTS:
            # Most misses fall in such a stretch, so more are allowed there.
            part, attain = self.traffic.busiest(SCREENED_REQUESTS), max(1 - 5 * (1 - self.attain), 0.5)
            screened = replace(self, traffic=part, attain=attain).fewest(cluster, 1, pool)
            guess = getattr(screened.cluster, pool) if screened else most

        def resized(count: int) -> Layout | None:
            sizes = {"replicas": cluster.replicas, "prefill_replicas": cluster.prefill_replicas, pool: count}
            return self.check(
                replace(cluster, replicas=sizes["replicas"], prefill_replicas=sizes["prefill_replicas"])
            )

        return lowest_passing(resized, min(guess or 1, most), most)

    def fewest_if_possible(self, cluster: Cluster, guess: int) -> Layout | None:
        return self.fewest(cluster, guess) if self.best_possible(cluster.profile) >= self.attain else None

    def best_possible(self, profile: Profile) -> float:
        """An upper bound on the share that meets the SLO: each request runs alone, with a perfect cache."""
        seen, met, cost = set[int](), 0, profile.cost
        requests = [request for request in self.traffic.requests if not request.is_failure]
        assumed = 0 if self.traffic.has_cache_data else max(profile.unreported_hits, default=0)
        for request in requests:
            prompt, output = request.prompt_tokens, request.output_tokens
            known = len(list(takewhile(seen.__contains__, request.blocks))) * request.block_tokens
            seen.update(request.blocks, request.reply_blocks)
            cached = (
                min(max(known, request.cached_tokens, int(assumed * prompt)), prompt - 1)
                * profile.prefix_cache
            )
            ttft_ms = profile.overhead_ms + _prefill_ms(profile, prompt, cached)
            met += self.slo.is_met(
                ttft_ms, cost.decode_step_ms(1, prompt + output / 2) if output > 1 else None
            )
        return met / max(len(requests), 1)


def _prefill_ms(profile: Profile, prompt: int, cached: int) -> float:
    budget = profile.token_budget or prompt
    return 1000 * sum(
        profile.cost.prefill_s(min(done + budget, prompt), done) for done in range(cached, prompt, budget)
    )


def lowest_passing[T](check: Callable[[int], T | None], guess: int, most: int) -> T | None:
    """The result for the lowest count up to `most` that passes. Steps double from `guess`, then halve."""
    failed, passed, best, count, stride = 0, most + 1, None, guess, 1
    while passed - failed > 1:
        if (result := check(count)) is None:
            failed = count
        else:
            passed, best = count, result
        if best is None:
            count = min(failed + stride, most)
        else:
            count = (failed + passed) // 2 if failed else max(passed - stride, 1)
        stride *= 2
    return best
