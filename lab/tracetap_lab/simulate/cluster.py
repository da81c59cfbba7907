"""Replicas behind a router, each with its own scheduler and its own time."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import numpy as np

from tracetap_analysis.workload import Request
from tracetap_lab.profile import Profile
from tracetap_lab.scheduler.core import Scheduler
from tracetap_lab.scheduler.job import Job
from tracetap_lab.scheduler.policies import Policy
from tracetap_lab.simulate.phases import Floats, Phases
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress, tracked

ROUTINGS = ("session", "least-loaded", "round-robin", "random")


@dataclass(frozen=True, slots=True)
class Cluster:
    profile: Profile
    policy: Policy = field(default_factory=Policy)
    replicas: int = 1
    routing: str = "session"
    """`session` keeps a session on the replica that was least loaded when it began."""
    seed: int = 0


@dataclass(frozen=True)
class Outcome(Phases):
    """Its moments are the engine's. `ttft_ms` and `e2e_ms` are the client's, which include the overhead."""

    released_s: Floats
    """When the slot was free again: `finished_s` without the profile's lag."""
    preemptions: Floats
    replica: Floats
    overhead_ms: float
    busy_s: float
    busy_slot_s: float

    @property
    def ttft_ms(self) -> Floats:
        return super().ttft_ms + self.overhead_ms


def play(
    requests: Sequence[Request],
    cluster: Cluster,
    progress: Progress = no_progress,
    *,
    skip_ahead: bool = True,
) -> Outcome:
    """Run requests, which are in order of arrival, until the last one has finished."""
    profile = cluster.profile
    check_fit(requests, profile)
    rows = np.empty((len(requests), 10))
    replicas = [_Replica(number, cluster, rows, skip_ahead) for number in range(cluster.replicas)]
    router = _Router(cluster, replicas)
    for order, request in enumerate(tracked(requests, progress, "Simulating", len(requests))):
        for replica in replicas:
            replica.run_until(request.arrival_s)
        router.choose(request).add(_job(order, request, profile))
    for replica in replicas:
        replica.run_until(math.inf)
    busy_s = sum(replica.scheduler.busy_s for replica in replicas)
    busy_slot_s = sum(replica.scheduler.busy_slot_s for replica in replicas)
    columns = {column.name: values for column, values in zip(fields(Outcome), rows.T, strict=False)}
    return Outcome(**columns, overhead_ms=profile.overhead_ms, busy_s=busy_s, busy_slot_s=busy_slot_s)


def check_fit(requests: Sequence[Request], profile: Profile) -> None:
    if profile.kv_tokens and (needed := largest_tokens(requests)) > profile.kv_tokens:
        name = next(one.request_id for one in requests if one.prompt_tokens + one.output_tokens == needed)
        raise TracetapError(
            f"Request {name} needs {needed:,} tokens of KV memory, and {profile.name} has only "
            f"{profile.kv_tokens:,}. Raise --kv-tokens, or leave such requests out."
        )


def largest_tokens(requests: Sequence[Request]) -> int:
    return max(request.prompt_tokens + request.output_tokens for request in requests)


def _job(order: int, request: Request, profile: Profile) -> Job:
    return Job(
        order,
        request.arrival_s,
        request.prompt_tokens,
        request.output_tokens,
        request.priority or 0,
        request.blocks,
        request.reply_blocks,
        request.block_tokens,
        request.cached_tokens,
        profile.cost.alone_s(request.prompt_tokens, request.output_tokens),
    )


class _Replica:
    def __init__(self, number: int, cluster: Cluster, rows: Floats, skip_ahead: bool) -> None:
        self.scheduler = Scheduler(cluster.profile, cluster.policy)
        self._number, self._rows, self._skip_ahead = number, rows, skip_ahead
        self._lag_steps = cluster.profile.lag_steps
        self._now_s = -math.inf

    def add(self, job: Job) -> None:
        self._now_s = max(self._now_s, job.arrival_s)
        self.scheduler.add(job)

    def run_until(self, until_s: float) -> None:
        """Run every step that starts before then."""
        scheduler = self.scheduler
        while self._now_s < until_s and (scheduler.running or scheduler.waiting):
            self._now_s, finished = scheduler.step(self._now_s, until_s if self._skip_ahead else -math.inf)
            for job in finished:
                lag_s = self._lag_steps * job.previous_step_s
                self._rows[job.order] = (
                    *(job.arrival_s, job.scheduled_s, job.first_token_s + lag_s, job.finished_s + lag_s),
                    *(job.prompt_tokens, job.output_tokens, job.cached_tokens),
                    *(job.finished_s, job.preemptions, self._number),
                )


class _Router:
    def __init__(self, cluster: Cluster, replicas: list[_Replica]) -> None:
        if cluster.routing not in ROUTINGS:
            raise TracetapError(f"No routing '{cluster.routing}'. Choose from {', '.join(ROUTINGS)}.")
        self._routing, self._replicas = cluster.routing, replicas
        self._dice = random.Random(cluster.seed)
        self._homes: dict[str, _Replica] = {}
        self._turn = 0

    def choose(self, request: Request) -> _Replica:
        if len(self._replicas) == 1:
            return self._replicas[0]
        if self._routing == "random":
            return self._dice.choice(self._replicas)
        self._turn = (self._turn + 1) % len(self._replicas)
        if self._routing == "round-robin":
            return self._replicas[self._turn]
        in_turn = self._replicas[self._turn :] + self._replicas[: self._turn]  # so that ties take turns
        lightest = min(in_turn, key=lambda replica: replica.scheduler.load)
        if self._routing == "session" and request.session:
            return self._homes.setdefault(request.session, lightest)
        return lightest
