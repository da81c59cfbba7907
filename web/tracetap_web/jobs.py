"""Pages are made in background threads, so that a slow one can show its progress and be given up."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

WORKERS = 4
ABANDONED_AFTER_S = 4  # A browser that still waits for a page asks again at once.


class Abandoned(Exception):
    """Nobody waits for the job any more."""


@dataclass(slots=True)
class BackgroundJob[T]:
    result: Future[T] = field(init=False)
    step: str = "Working"
    done: float = 0
    total: float | None = None
    wanted_s: float = field(default_factory=time.monotonic)

    def wait(self, seconds: float) -> bool:
        """Whether it is done. Waiting shows that it is still wanted."""
        is_done = bool(wait([self.result], seconds).done)
        self.wanted_s = time.monotonic()
        return is_done

    @property
    def is_abandoned(self) -> bool:
        return time.monotonic() - self.wanted_s > ABANDONED_AFTER_S


_current: ContextVar[BackgroundJob[Any] | None] = ContextVar("job", default=None)


def report_progress(step: str, done: float, total: float | None) -> None:
    """A `Progress` for the job of the calling thread. It stops that job if it is no longer wanted."""
    if job := _current.get():
        if job.is_abandoned:
            raise Abandoned
        job.step, job.done, job.total = step, done, total


class Jobs[T]:
    def __init__(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(WORKERS), threading.Lock()
        self._jobs: dict[str, BackgroundJob[T]] = {}

    def join_or_start(self, key: str, work: Callable[[], T]) -> BackgroundJob[T]:
        with self._lock:
            self._jobs = {other: job for other, job in self._jobs.items() if not job.is_abandoned}
            if key not in self._jobs:
                self._jobs[key] = job = BackgroundJob[T]()
                job.result = self._pool.submit(_run, job, work)
            self._jobs[key].wanted_s = time.monotonic()
            return self._jobs[key]

    def forget(self, key: str) -> None:
        with self._lock:
            self._jobs.pop(key, None)


def _run[T](job: BackgroundJob[T], work: Callable[[], T]) -> T:
    _current.set(job)
    report_progress(job.step, 0, None)
    return work()
