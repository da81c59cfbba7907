"""Shortest job first, by total time or by prompt length."""

from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.policies.base import Policy


class ShortestFirst(Policy):
    knows_output_length = True

    def rank(self, job: Job) -> float:
        return job.alone_s


class ShortestPromptFirst(Policy):
    def rank(self, job: Job) -> int:
        return job.prompt_tokens
