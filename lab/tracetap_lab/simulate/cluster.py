"""Replicas behind a router, as a discrete-event simulation.

Each replica has its own scheduler and its own clock. It is advanced only when a request arrives there, or
when its next step would change its batch. So the cost of a run does not grow with the number of replicas.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from heapq import heappop, heappush

import numpy as np

from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Request
from tracetap_lab.profile import Profile
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.memory import CpuCache
from tracetap_lab.scheduler.policies import Policy
from tracetap_lab.simulate.phases import Floats, Phases
from tracetap_lab.simulate.routing import ROUTINGS, Router
from tracetap_lab.simulate.traffic import Clients, Traffic, scattered
from tracetap_lab.step_cost import TRANSFER_MS
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress

_PROGRESS_EVERY = 4096


@dataclass(frozen=True, slots=True)
class Cluster:
    profile: Profile
    policy: Policy = field(default_factory=Policy)
    replicas: int = 1
    routing: str = "session"
    seed: int = 0
    prefill_replicas: int = 0
    """A separate pool that only prefills. The `replicas` then only decode."""
    cpu_cache_tokens: int = 0
    """The size of each replica's second cache tier."""
    transfer_ms: float = TRANSFER_MS
    """Time to copy the KV state of 1,000 tokens between pools, or from CPU memory."""

    @property
    def gpus(self) -> int:
        return (self.replicas + self.prefill_replicas) * self.profile.tensor_parallel


@dataclass(frozen=True)
class SimulatedPhases(Phases):
    """The times are the engine's. `ttft_ms` and `e2e_ms` are the client's, and include the overhead."""

    released_s: Floats
    """When the slot was free again: `finished_s` without the profile's lag."""
    preemptions: Floats
    replica: Floats
    batch_size: Floats
    overhead_ms: float
    busy_s: float
    busy_slot_s: float

    @property
    def ttft_ms(self) -> Floats:
        return super().ttft_ms + self.overhead_ms


def play(
    traffic: Traffic | Sequence[Request],
    cluster: Cluster,
    progress: Progress = no_progress,
    *,
    skip_ahead: bool = True,
    on_arrival: Callable[[Job, Scheduler], None] | None = None,
) -> SimulatedPhases:
    """Simulate until the last request has finished. Plain requests are sent at their recorded times.

    `on_arrival` is given each job and its replica's scheduler, just before the job joins the queue.
    """
    run = _EventLoop(traffic if isinstance(traffic, Traffic) else Traffic(traffic), cluster, skip_ahead)
    run.on_arrival = on_arrival
    run.run(lambda: False, progress)
    return run.result()


def play_within(traffic: Traffic, cluster: Cluster, slo: Slo, max_misses: float) -> SimulatedPhases | None:
    """Like `play`, but give up once more than `max_misses` requests have missed the SLO."""
    run = _EventLoop(traffic, cluster, True, slo)
    run.run(lambda: run.misses > max_misses, no_progress)
    return None if run.misses > max_misses else run.result()


def check_fit(requests: Sequence[Request], profile: Profile) -> None:
    if (needed := largest_tokens(requests)) > profile.kv_capacity:
        name = next(one.request_id for one in requests if one.prompt_tokens + one.output_tokens == needed)
        raise TracetapError(
            f"Request {name} needs {needed:,} tokens of KV memory, and {profile.name} has only "
            f"{profile.kv_capacity:,}. Raise --kv-tokens, or leave such requests out."
        )


def largest_tokens(requests: Sequence[Request]) -> int:
    return max([request.prompt_tokens + request.output_tokens for request in requests])


def assumed_cached_tokens(shares: Sequence[float], index: int, prompt_tokens: int) -> int:
    """Spread a profile's `unreported_hits` evenly over the requests, the same way in every run."""
    return int(shares[int(scattered(index) * len(shares))] * (prompt_tokens - 1))


class _EventLoop:
    def __init__(self, traffic: Traffic, cluster: Cluster, skip_ahead: bool, slo: Slo | None = None) -> None:
        self._requests, self._cluster, self._profile = traffic.requests, cluster, cluster.profile
        check_fit(traffic.requests, cluster.profile)
        self._skip_ahead, self._slo, self.misses = skip_ahead, slo, 0
        self.on_arrival: Callable[[Job, Scheduler], None] | None = None
        self._clients = Clients(traffic)
        self._rows = np.empty((len(traffic.requests), 11))
        self._arrived = 0
        self._assumed_hits = () if traffic.has_cache_data else cluster.profile.unreported_hits
        self._needs_alone_s = type(cluster.policy).rank is not Policy.rank
        self._wakeups: list[tuple[float, int, _Replica]] = []  # a heap; it may hold outdated entries
        self._transfers: list[tuple[float, int, Job]] = []  # a heap of prefilled jobs on their way to decode
        self._prefilled: dict[int, Job] = {}
        self._front = _Pool(cluster, cluster.prefill_replicas or cluster.replicas, cluster.routing, 0)
        back_size = cluster.replicas if cluster.prefill_replicas else 0
        self._back = _Pool(cluster, back_size, "least-loaded", cluster.prefill_replicas)

    def run(self, should_stop: Callable[[], bool], progress: Progress) -> None:
        due, transfers, wakeups = self._clients.due, self._transfers, self._wakeups
        while due or wakeups or transfers:
            arrival_s = due[0][0] if due else math.inf
            transfer_s = transfers[0][0] if transfers else math.inf
            if wakeups and wakeups[0][0] < arrival_s and wakeups[0][0] < transfer_s:
                at_s, _, replica = heappop(wakeups)
                if at_s == replica.wakeup_s:
                    self._step(replica, math.inf)
                    self._set_wakeup(replica)
            elif transfer_s < arrival_s:
                self._start_decode(*heappop(transfers))
            elif should_stop():
                return
            else:
                if not self._arrived % _PROGRESS_EVERY:
                    progress("Simulating", self._arrived, len(self._requests))
                self._arrive(*heappop(due))

    def result(self) -> SimulatedPhases:
        schedulers = [replica.scheduler for replica in (*self._front.replicas, *self._back.replicas)]
        names = [column.name for column in fields(SimulatedPhases)]
        return SimulatedPhases(
            **dict(zip(names, self._rows.T, strict=False)),
            overhead_ms=self._profile.overhead_ms,
            busy_s=sum(scheduler.busy_s for scheduler in schedulers),
            busy_slot_s=sum(scheduler.busy_slot_s for scheduler in schedulers),
        )

    def _arrive(self, now_s: float, index: int) -> None:
        request = self._requests[index]
        prompt, output = request.prompt_tokens, 1 if self._back.replicas else request.output_tokens
        cached = assumed_cached_tokens(self._assumed_hits, index, prompt) if self._assumed_hits else 0
        job = Job(
            self._arrived,
            now_s,
            prompt,
            output,
            request.priority or 0,
            request.blocks,
            request.reply_blocks if output == request.output_tokens else (),
            request.block_tokens,
            cached or request.cached_tokens,
            self._profile.cost.alone_s(prompt, request.output_tokens) if self._needs_alone_s else 0.0,
            index,
        )
        self._arrived += 1
        self._send(self._front, request, job)

    def _start_decode(self, now_s: float, index: int, prefilled: Job) -> None:
        request = self._requests[index]
        job = Job(prefilled.order, now_s, request.prompt_tokens, request.output_tokens, prefilled.priority)
        job.alone_s, job.index, job.is_transferred, job.generated = prefilled.alone_s, index, True, 1
        prefilled.first_token_s = now_s  # The client gets its first token once the transfer is complete.
        self._prefilled[index] = prefilled
        self._send(self._back, request, job)

    def _send(self, pool: "_Pool", request: Request, job: Job) -> None:
        replica = pool.replicas[pool.router.choose(request, job) if len(pool.replicas) > 1 else 0]
        while replica.now_s < job.arrival_s and pool.loads[replica.place]:
            self._step(replica, job.arrival_s)
        replica.now_s = max(replica.now_s, job.arrival_s)
        if self.on_arrival:
            self.on_arrival(job, replica.scheduler)
        replica.scheduler.add(job)
        pool.loads[replica.place] += 1
        self._set_wakeup(replica)

    def _set_wakeup(self, replica: "_Replica") -> None:
        if replica.pool.loads[replica.place]:
            replica.wakeup_s = replica.now_s + (replica.scheduler.quiet_s if self._skip_ahead else 0)
            heappush(self._wakeups, (replica.wakeup_s, replica.number, replica))
        else:
            replica.wakeup_s = math.inf

    def _step(self, replica: "_Replica", until_s: float) -> None:
        replica.now_s, finished = replica.scheduler.step(
            replica.now_s, until_s if self._skip_ahead else -math.inf
        )
        for job in finished:
            replica.pool.loads[replica.place] -= 1
            if job.output_tokens < self._requests[job.index].output_tokens:
                transfer_s = self._cluster.transfer_ms * job.prompt_tokens / 1e6
                heappush(self._transfers, (job.finished_s + transfer_s, job.index, job))
            else:
                self._record(self._prefilled.pop(job.index, job), job, replica.number)

    def _record(self, first: Job, last: Job, replica: int) -> None:
        """Store a request's times.

        `first` prefilled it and `last` finished it; with one pool they are one job.
        """
        lag_s, overhead_s = self._profile.lag_steps * first.previous_step_s, self._profile.overhead_ms / 1000
        first_token_s, finished_s = first.first_token_s + lag_s, last.finished_s + lag_s
        self._rows[last.index] = (
            first.arrival_s,
            first.scheduled_s,
            first_token_s,
            finished_s,
            last.prompt_tokens,
            last.output_tokens,
            first.cached_tokens,
            last.finished_s,
            last.preemptions,
            replica,
            last.batch_size,
        )
        self._clients.replied(last.index, finished_s + overhead_s)
        if self._slo:
            ttft_ms = 1000 * (first_token_s + overhead_s - first.arrival_s)
            tpot_ms = 1000 * (finished_s - first_token_s) / (last.output_tokens - 1 or 1)
            self.misses += not (self._slo.is_met(ttft_ms, tpot_ms) or self._requests[last.index].is_failure)


class _Pool:
    def __init__(self, cluster: Cluster, size: int, routing: str, first_number: int) -> None:
        self.loads = [0] * size
        self.replicas = [_Replica(cluster, self, place, first_number + place) for place in range(size)]
        schedulers = [replica.scheduler for replica in self.replicas]
        self.router: Router = ROUTINGS[routing](schedulers, self.loads, cluster.seed)


class _Replica:
    __slots__ = ("now_s", "number", "place", "pool", "scheduler", "wakeup_s")

    def __init__(self, cluster: Cluster, pool: _Pool, place: int, number: int) -> None:
        tokens = cluster.cpu_cache_tokens
        cpu_cache = CpuCache(tokens, cluster.transfer_ms / 1000) if tokens else None
        self.scheduler = Scheduler(cluster.profile, cluster.policy, cpu_cache)
        self.pool, self.place, self.number = pool, place, number
        self.now_s, self.wakeup_s = -math.inf, math.inf
