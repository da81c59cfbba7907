"""Scheduling policies: who is admitted next, and who is preempted first."""

import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import extract_tb
from typing import Any

from tracetap_lab.scheduler.job import Job
from tracetap_record.errors import TracetapError


class Policy:
    """First come, first served, with continuous batching. Subclass it and override `rank`."""

    knows_output_length = False
    """Whether `rank` uses what no real scheduler has. Reports say so."""
    continuous = True
    """False: a batch is admitted together, and nothing joins until its last member ends."""

    def rank(self, job: Job) -> Any:
        """Asked on arrival. The lowest is admitted first, the highest preempted first; ties by arrival."""
        return 0


class Static(Policy):
    continuous = False


class ShortestFirst(Policy):
    knows_output_length = True

    def rank(self, job: Job) -> float:
        return job.alone_s


class ShortestPromptFirst(Policy):
    def rank(self, job: Job) -> int:
        return job.prompt_tokens


class Priority(Policy):
    """Waiting `ageing_s` is worth one level. All jobs age alike, so their order is known on arrival."""

    def __init__(self, ageing_s: float = 10.0) -> None:
        self.ageing_s = ageing_s

    def rank(self, job: Job) -> float:
        return job.arrival_s + job.priority * self.ageing_s


POLICIES: dict[str, type[Policy]] = {
    "static": Static,
    "fcfs": Policy,
    "sjf": ShortestFirst,
    "sjf-prompt": ShortestPromptFirst,
    "priority": Priority,
}


class _UsersPolicy(Policy):
    def __init__(self, policy: Policy, path: str) -> None:
        self.knows_output_length, self.continuous = policy.knows_output_length, policy.continuous
        self._policy, self._path = policy, path

    def rank(self, job: Job) -> Any:
        with _blaming(self._path):
            rank = self._policy.rank(job)
        if rank is None:
            raise TracetapError(f"rank in {self._path} returned nothing. Return a number.")
        return rank


@contextmanager
def _blaming(path: str) -> Iterator[None]:
    """A fault in the user's file is told in one line, with its place there."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise TracetapError(f"{place}: {type(error).__name__}: {error}") from None


def load_policy(name: str) -> Policy:
    """A built-in policy, or the user's own as `FILE.py:CLASS`."""
    if name.lower() in POLICIES:
        return POLICIES[name.lower()]()
    path, _, class_name = name.rpartition(":")
    if not path.endswith(".py"):
        raise TracetapError(f"No policy '{name}'. Choose from {', '.join(POLICIES)}, or give FILE.py:CLASS.")
    with _blaming(path):
        found = runpy.run_path(path).get(class_name)
    if not (isinstance(found, type) and issubclass(found, Policy)):
        raise TracetapError(f"{path} has no class {class_name} that derives from tracetap.Policy.")
    if found.rank is Policy.rank and found.continuous:
        raise TracetapError(
            f"{class_name} in {path} has no method rank(self, job), so it would only be FCFS."
        )
    with _blaming(path):
        return _UsersPolicy(found(), path)


def load_policies(given: list[str], ageing_s: float) -> dict[str, Policy]:
    """Each string may list several, with commas. A user's policy goes by the name of its class."""
    names = ",".join(given)
    policies = {name.rpartition(":")[2]: load_policy(name) for name in map(str.strip, names.split(","))}
    return {name: Priority(ageing_s) if type(one) is Priority else one for name, one in policies.items()}
