"""The scheduler: continuous batching with chunked prefill and preemption, after vLLM's.

Each step gives every decoding job one token, and spends the rest of the token budget on prefill: first
on the job that is partly prefilled (there is at most one), then on waiting jobs in the policy's order,
until one lacks a slot or memory. A job's last prefill chunk yields its first token.

Decoding jobs are never visited one by one. They all advance with the step counter, so it is enough to
keep a heap of the steps that end them and the sum of their contexts. A run of steps in which the batch
stays the same is therefore as cheap as one step.
"""

import math
from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import Any

from tracetap_lab.profile import Profile
from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.memory import CpuCache, KvMemory
from tracetap_lab.scheduler.policies import Policy
from tracetap_lab.step_cost import attention_pairs, steps_to_fill


class Scheduler:
    def __init__(self, profile: Profile, policy: Policy, cpu_cache: CpuCache | None = None) -> None:
        self.memory = KvMemory(profile.kv_capacity, profile.prefix_cache, cpu_cache)
        self.waiting: list[tuple[Any, Job]] = []  # a heap
        self.running: dict[Job, None] = {}
        self.steps = 0
        self.busy_s = 0.0
        self.busy_slot_s = 0.0
        self.quiet_s = 0.0
        """Time from the end of the last step to the start of the next one that changes the batch."""
        self._cost, self._slots, self._policy = profile.cost, profile.slots, policy
        self._budget = (policy.continuous and profile.token_budget) or math.inf
        self._prefilling: Job | None = None
        self._endings: list[tuple[int, int, Job]] = []  # a heap; preempted jobs leave stale entries
        self._previous_step_s = 0.0
        self._decoders = 0
        self._context = 0  # of all decoders, each one's newest token included
        self._queued_tokens = 0
        self._steady_steps = 0  # how many of the next steps only decode, all with the same batch
        self._next_step_s = self._cost.base_ms / 1000  # without prefill

    @property
    def load(self) -> int:
        return len(self.running) + len(self.waiting)

    @property
    def prefill_backlog(self) -> int:
        """Prompt tokens that have arrived and are not computed yet."""
        job = self._prefilling
        return self._queued_tokens + (job.prompt_tokens + job.generated - job.computed if job else 0)

    def add(self, job: Job) -> None:
        """Queue a job that has arrived. It must fit in KV memory by itself."""
        job.rank = (self._policy.rank(job), job.order)
        job.uncached_tokens = job.prompt_tokens - (self.memory.cached_tokens(job) if job.blocks else 0)
        self._queued_tokens += job.uncached_tokens
        heappush(self.waiting, (job.rank, job))
        if self.waiting[0][1] is job:  # Otherwise it is behind a job that cannot be admitted yet.
            self._steady_steps, self.quiet_s = 0, 0.0

    def abort(self, job: Job) -> None:
        if job in self.running:
            self._stop(job)
        else:
            self._queued_tokens -= job.uncached_tokens
            self.waiting = [entry for entry in self.waiting if entry[1] is not job]
            heapify(self.waiting)
        self._steady_steps, self.quiet_s = 0, 0.0

    def generated(self, job: Job) -> int:
        return job.generated if job.last_step is None else job.output_tokens - (job.last_step - self.steps)

    def step(self, now_s: float, until_s: float = -math.inf) -> tuple[float, Sequence[Job]]:
        """Run one step, or, while the batch stays the same, every step that starts before `until_s`.

        Return when the last one ends, and the jobs that it finished. Call it only while there is `load`.
        """
        cost, memory, decoders = self._cost, self.memory, self._decoders
        prefilled: Sequence[Job] = ()
        if steps := self._steady_steps:
            first_s, growth_s = self._next_step_s, cost.context_token_ms * decoders / 1000
            if until_s - now_s <= self.quiet_s:
                steps = (
                    min(steps, steps_to_fill(until_s - now_s, first_s, growth_s)) if until_s > now_s else 1
                )
            last_s = first_s + growth_s * (steps - 1)
            duration_s, queue_is_blocked = steps * (first_s + last_s) / 2, True
        else:
            preempted = memory.used_tokens + decoders > memory.capacity_tokens and self._make_room()
            tokens, work_ms, prefilled = self._prefill(now_s, admit=not preempted)
            steps, decoders, queue_is_blocked = 1, self._decoders, not (tokens or preempted)
            duration_s = last_s = (cost.decode_step_ms(decoders, self._context) + work_ms) / 1000
        self.busy_s += duration_s
        self.busy_slot_s += duration_s * len(self.running)
        self.steps += steps
        self._context += decoders * steps
        memory.grow(decoders * steps)
        end_s = now_s + duration_s
        for job in prefilled:
            self._start_decoding(job, end_s)
        finished = self._finish(end_s) if self._endings and self._endings[0][0] <= self.steps else ()
        self._previous_step_s = last_s if self.running else 0.0
        self._steady_steps, self.quiet_s = 0, 0.0
        if (
            self._decoders
            and not self._prefilling
            and (not self.waiting or (queue_is_blocked and not finished))
        ):
            self._look_ahead()
        return end_s, finished

    def _look_ahead(self) -> None:
        """Count the steps until a job ends or memory runs out."""
        cost, memory, decoders = self._cost, self.memory, self._decoders
        steps = self._endings[0][0] - self.steps
        if steps * decoders > (free_tokens := memory.capacity_tokens - memory.used_tokens):
            steps = free_tokens // decoders
        if steps > 0:
            self._steady_steps = steps
            self._next_step_s = first_s = cost.decode_step_ms(decoders, self._context) / 1000
            self.quiet_s = (steps - 1) * (first_s + cost.context_token_ms * decoders * (steps - 2) / 2000)

    def _make_room(self) -> bool:
        """Preempt until each decoder has room for one more token. A victim is prefilled again later."""
        preempted = False
        while self.memory.used_tokens + self._decoders > self.memory.capacity_tokens:
            victim = max(self.running, key=lambda job: job.rank)
            self._stop(victim, resumes=True)
            victim.preemptions += 1
            self._queued_tokens += victim.uncached_tokens
            heappush(self.waiting, (victim.rank, victim))
            preempted = True
        return preempted

    def _prefill(self, now_s: float, admit: bool) -> tuple[int, float, list[Job]]:
        """Return the tokens and milliseconds of this step's prefill, and the jobs that it completes."""
        admit = admit and (self._policy.continuous or not self.running)
        tokens, pairs, prefilled = 0, 0.0, []
        while (room := self._budget - self._decoders - tokens) > 0:
            job = self._prefilling or (self._admit(now_s) if admit and self.waiting else None)
            if job is None:
                break
            left = job.prompt_tokens + job.generated - job.computed
            chunk = int(min(left, room))
            tokens += chunk
            pairs += attention_pairs(job.computed, chunk)
            job.computed += chunk
            self._prefilling = job if chunk < left else None
            if chunk == left:
                prefilled.append(job)
        work_ms = self._cost.prefill_work_ms(tokens, pairs) if tokens else 0.0
        if self.memory.cpu_cache:
            work_ms += self.memory.cpu_cache.take_transfer_ms()
        return tokens, work_ms, prefilled

    def _admit(self, now_s: float) -> Job | None:
        job = self.waiting[0][1]
        if len(self.running) >= self._slots or (computed := self.memory.admit(job, self._decoders)) is None:
            return None
        heappop(self.waiting)
        self.running[job] = None
        self._queued_tokens -= job.uncached_tokens
        job.computed = computed
        if not job.preemptions:
            job.scheduled_s, job.cached_tokens, job.previous_step_s = now_s, computed, self._previous_step_s
            job.batch_size = len(self.running)
        return job

    def _start_decoding(self, job: Job, now_s: float) -> None:
        if not job.generated:
            job.first_token_s = now_s
        job.generated += 1
        job.last_step = self.steps + job.output_tokens - job.generated
        heappush(self._endings, (job.last_step, job.order, job))
        self._decoders += 1
        self._context += job.prompt_tokens + job.generated

    def _finish(self, now_s: float) -> list[Job]:
        finished = []
        while self._endings and self._endings[0][0] <= self.steps:
            last_step, _, job = heappop(self._endings)
            if job.last_step == last_step:
                job.finished_s = now_s
                self._stop(job)
                finished.append(job)
        return finished

    def _stop(self, job: Job, *, resumes: bool = False) -> None:
        """Take a job out of the batch, and free its slot and memory."""
        del self.running[job]
        if job.last_step is None:
            self._prefilling = None
            self.memory.release(job, job.prompt_tokens + job.generated, job.computed, resumes=resumes)
            return
        job.generated, job.last_step = self.generated(job), None
        context = job.prompt_tokens + job.generated
        self._decoders -= 1
        self._context -= context
        self.memory.release(job, context - 1, context - 1, resumes=resumes)
