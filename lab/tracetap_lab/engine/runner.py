"""The scheduler on the event loop's clock.

Steps follow each other on the scheduler's own time line, and tokens are handed out once the clock has
reached a step's end. So a busy machine delays the tokens but never changes the timings that are reported.
"""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from itertools import count

from tracetap_lab.engine.options import BLOCK_TOKENS, EngineOptions
from tracetap_lab.engine.requests import RequestBody
from tracetap_lab.engine.tokens import block_hashes
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job

type JobProgress = tuple[int, int]
"""Which of a request's jobs, and how many tokens it has now."""


class RealTimeScheduler:
    def __init__(self, options: EngineOptions) -> None:
        self._cost = options.profile.cost.faster(options.speed)
        profile = options.profile.but(cost=self._cost)
        self.scheduler = Scheduler(profile, options.policy)
        self._orders = count()
        self._arrivals: deque[Job] = deque()
        self._arrived = asyncio.Event()
        self._listeners: dict[Job, tuple[int, asyncio.Queue[JobProgress]]] = {}

    @property
    def waiting(self) -> int:
        return len(self._arrivals) + len(self.scheduler.waiting)

    def job(self, body: RequestBody, prompt: Sequence[str], output: Sequence[str]) -> Job:
        blocks = block_hashes([*prompt, *output[:-1]], (body.model, body.cache_salt))
        whole = len(prompt) // BLOCK_TOKENS
        return Job(
            next(self._orders),
            asyncio.get_running_loop().time(),
            len(prompt),
            len(output),
            body.priority,
            blocks[:whole],
            blocks[whole:],
            BLOCK_TOKENS,
            alone_s=self._cost.alone_s(len(prompt), len(output)),
        )

    async def generate(self, jobs: Sequence[Job]) -> AsyncGenerator[JobProgress]:
        """Run one request's jobs. Closing the generator aborts those that are unfinished."""
        queue: asyncio.Queue[JobProgress] = asyncio.Queue()
        self._listeners.update((job, (index, queue)) for index, job in enumerate(jobs))
        self._arrivals.extend(jobs)
        self._arrived.set()
        unfinished = len(jobs)
        try:
            while unfinished:
                index, tokens = await queue.get()
                unfinished -= tokens == jobs[index].output_tokens
                yield index, tokens
        finally:
            for job in jobs:
                del self._listeners[job]
                if job in self._arrivals:
                    self._arrivals.remove(job)
                elif not job.finished:
                    self.scheduler.abort(job)

    async def run(self) -> None:
        clock, now_s = asyncio.get_running_loop().time, 0.0
        while True:
            if not self.scheduler.load:
                while not self._arrivals:
                    self._arrived.clear()
                    await self._arrived.wait()
                now_s = max(now_s, self._arrivals[0].arrival_s)
            while self._arrivals and self._arrivals[0].arrival_s <= now_s:
                self.scheduler.add(self._arrivals.popleft())
            next_arrival_s = self._arrivals[0].arrival_s if self._arrivals else math.inf
            now_s, finished = self.scheduler.step(now_s, until_s=min(clock(), next_arrival_s))
            await asyncio.sleep(now_s - clock())
            for job in (*self.scheduler.running, *finished):
                if job in self._listeners and (tokens := self.scheduler.generated(job)):
                    index, queue = self._listeners[job]
                    queue.put_nowait((index, tokens))
