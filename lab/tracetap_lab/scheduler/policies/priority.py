"""Priorities with ageing."""

from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.policies.base import Policy


class Priority(Policy):
    """Priorities with ageing. All jobs age at the same rate, so their order is known on arrival."""

    uses_priorities = True

    def rank(self, job: Job) -> float:
        return job.arrival_s + job.priority * self.ageing_s
