"""Static batching: a new batch starts only when the last one has ended."""

from tracetap_lab.scheduler.policies.base import Policy


class Static(Policy):
    continuous = False
