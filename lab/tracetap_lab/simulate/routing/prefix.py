"""Prefix-aware routing."""

from tracetap_analysis.workload import Request
from tracetap_lab.scheduler.job import Job
from tracetap_lab.simulate.routing.base import Router

# The weight of the request's own prefill, against the other requests. Higher values give more cache hits and
# less even load: on Mooncake's trace with ample memory, 1 gives 88% of the possible hits and 3 gives 95%.
AFFINITY = 3


class PrefixAware(Router):
    """Weighs cached blocks against load: it minimises (tokens to prefill) × (requests that they delay).

    The router knows each replica's cache exactly, as one does that subscribes to the engines' KV events.
    """

    uses_prefixes = True

    def choose(self, request: Request, job: Job) -> int:
        scores = []
        for replica, load in zip(self._replicas, self._loads, strict=True):
            uncached = job.prompt_tokens - replica.memory.cached_tokens(job)
            scores.append((replica.prefill_backlog + AFFINITY * uncached) * (load + AFFINITY))
        return self._lowest(scores)
