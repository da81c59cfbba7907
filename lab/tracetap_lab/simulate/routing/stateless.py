"""Routers that look at neither load nor caches, as a plain load balancer does."""

from tracetap_analysis.workload import Request
from tracetap_lab.scheduler.job import Job
from tracetap_lab.simulate.routing.base import Router


class RoundRobin(Router):
    def choose(self, request: Request, job: Job) -> int:
        return self._next_turn()


class RandomReplica(Router):
    is_searched = False  # Round robin needs no more knowledge, and spreads load better.

    def choose(self, request: Request, job: Job) -> int:
        return self._dice.randrange(len(self._loads))
