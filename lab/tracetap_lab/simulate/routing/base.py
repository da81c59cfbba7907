"""The base class of routers."""

import random

from tracetap_analysis.workload import Request
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job


class Router:
    """Sends each request to the replica with the fewest unfinished requests. Ties take turns."""

    uses_prefixes = False
    """Whether it needs session ids or prefix hashes. Without them it can only balance load."""
    is_searched = True
    """Whether `tracetap size` tries it without being asked."""

    def __init__(self, replicas: list[Scheduler], loads: list[int], seed: int) -> None:
        """The caller keeps `loads`, each replica's count of unfinished requests, up to date."""
        self._replicas, self._loads, self._turn = replicas, loads, 0
        self._dice = random.Random(seed)

    def choose(self, request: Request, job: Job) -> int:
        return self._lowest(self._loads)

    def _next_turn(self) -> int:
        self._turn = (self._turn + 1) % len(self._loads)
        return self._turn

    def _lowest(self, scores: list[int]) -> int:
        turn, lowest = self._next_turn(), min(scores)
        return scores.index(lowest, turn if lowest in scores[turn:] else 0)
