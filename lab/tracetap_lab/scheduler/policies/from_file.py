"""Loading a policy from a user's Python file."""

import runpy
from collections.abc import Iterator
from contextlib import contextmanager
from traceback import extract_tb
from typing import Any

from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.policies.base import Policy
from tracetap_record.errors import TracetapError


def policy_from_file(path: str, class_name: str) -> Policy:
    with _errors_from(path):
        found = runpy.run_path(path).get(class_name)
    if not (isinstance(found, type) and issubclass(found, Policy)):
        raise TracetapError(f"{path} has no class {class_name} that derives from tracetap.Policy.")
    if found.rank is Policy.rank and found.continuous:
        raise TracetapError(
            f"{class_name} in {path} has no method rank(self, job), so it would only be FCFS."
        )
    with _errors_from(path):
        return _UsersPolicy(found(), path)


class _UsersPolicy(Policy):
    def __init__(self, policy: Policy, path: str) -> None:
        self.knows_output_length, self.continuous = policy.knows_output_length, policy.continuous
        self._policy, self._path = policy, path

    def rank(self, job: Job) -> Any:
        with _errors_from(self._path):
            rank = self._policy.rank(job)
        if rank is None:
            raise TracetapError(f"rank in {self._path} returned nothing. Return a number.")
        return rank


@contextmanager
def _errors_from(path: str) -> Iterator[None]:
    """Turn an exception from the user's file into a one-line error with its line number."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}, line {lines[-1]}" if lines else path
        raise TracetapError(f"{place}: {type(error).__name__}: {error}") from None
