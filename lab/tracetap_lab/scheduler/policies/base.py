"""The base class of scheduling policies."""

from typing import Any

from tracetap_lab.scheduler.job import Job


class Policy:
    """First come, first served, with continuous batching. Subclass it and override `rank`."""

    knows_output_length = False
    """Whether `rank` uses output lengths, which no real scheduler knows. Reports say so."""
    continuous = True
    """False: a batch is admitted together, and nothing joins until its last member ends."""
    uses_priorities = False
    """Whether `rank` reads `job.priority`. If the data has none, the shorter half of the jobs goes first."""
    ageing_s = 10.0
    """For such a policy: the wait that is worth one level of priority."""

    def rank(self, job: Job) -> Any:
        """Called on arrival. The lowest is admitted first, the highest preempted first; ties by arrival."""
        return 0
