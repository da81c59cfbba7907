"""Prefix-aware routing."""

from tracetap_analysis.workload import Request
from tracetap_lab.scheduler.job import Job
from tracetap_lab.simulate.routing.base import Router


class PrefixAware(Router):
    """Weighs cached blocks against load: the lowest (tokens to prefill) × (requests that they delay) wins.

    A product needs no weight to be tuned. The router knows each replica's cache exactly, as one does that
    subscribes to the engines' KV events.
    """

    uses_prefixes = True

    def choose(self, request: Request, job: Job) -> int:
        scores = [
            (replica.prefill_backlog + job.prompt_tokens - replica.memory.cached_tokens(job)) * (load + 1)
            for replica, load in zip(self._replicas, self._loads, strict=True)
        ]
        return self._lowest(scores)
