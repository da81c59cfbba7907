"""Session affinity."""

from tracetap_analysis.workload import Request
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job
from tracetap_lab.simulate.routing.base import Router


class SessionAffinity(Router):
    """A session stays on the replica that was least loaded when it began."""

    uses_prefixes = True

    def __init__(self, replicas: list[Scheduler], loads: list[int], seed: int) -> None:
        super().__init__(replicas, loads, seed)
        self._homes: dict[str, int] = {}

    def choose(self, request: Request, job: Job) -> int:
        lightest = self._lowest(self._loads)
        session = request.session or request.recovered_session
        return self._homes.setdefault(session, lightest) if session else lightest
