"""When each request of a trace is sent: at its recorded time, or after the replies that it waits for."""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from heapq import heappush

import numpy as np

from tracetap_analysis.closed_loop import Wait
from tracetap_analysis.workload import Request, Workload

MAX_SIMULATED = 50_000  # Commands that simulate many layouts use the busiest stretch of a longer trace.
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def scattered(number: int) -> float:
    """Spreads 0, 1, 2... evenly between 0 and 1, with less noise than random numbers have."""
    return number * _GOLDEN_RATIO % 1


@dataclass(frozen=True)
class Traffic:
    requests: Sequence[Request]
    """In order of their recorded arrival."""
    speed: float = 1.0
    waits: Mapping[int, Wait] = field(default_factory=dict)
    runs: Mapping[str, str] = field(default_factory=dict)
    sessions: int | None = None
    """Keep this many agent runs in flight, whenever they were recorded."""

    @staticmethod
    def of(workload: Workload, speed: float = 1.0, sessions: int | None = None) -> "Traffic":
        return Traffic(workload.requests, speed, workload.waits, workload.runs, sessions)

    @property
    def span_s(self) -> float:
        return (self.requests[-1].arrival_s - self.requests[0].arrival_s) / self.speed

    @cached_property
    def has_cache_data(self) -> bool:
        return any(request.blocks or request.cached_tokens for request in self.requests)

    @cached_property
    def has_prefixes(self) -> bool:
        """Whether a router can tell which requests share a prefix."""
        return any(request.blocks or request.session for request in self.requests)

    def faster(self, factor: float) -> "Traffic":
        return replace(self, speed=self.speed * factor)

    def part(self, start: int, stop: int) -> "Traffic":
        """A slice of the requests. One that waited for a reply before the slice goes at its recorded time."""
        waits = {
            index - start: Wait(tuple(earlier - start for earlier in wait.requests), wait.client_s)
            for index in range(start, min(stop, len(self.requests)))
            if (wait := self.waits.get(index)) and min(wait.requests) >= start
        }
        return replace(self, requests=self.requests[start:stop], waits=waits)

    def busiest(self, count: int) -> "Traffic":
        """The `count` consecutive requests that bring the most tokens a second."""
        if len(self.requests) <= count:
            return self
        arrivals_s, prompts, outputs = np.array([request[:3] for request in self.requests]).T
        tokens = np.cumsum(prompts + outputs)
        rates = (tokens[count:] - tokens[:-count]) / (arrivals_s[count:] - arrivals_s[:-count] + 1e-3)
        start = int(rates.argmax()) + 1
        return self.part(start, start + count)

    def run_names(self) -> list[str | int]:
        """For each request, the agent run that it belongs to. One without a session is a run by itself."""
        return [
            self.runs.get(request.session, request.session) if request.session else index
            for index, request in enumerate(self.requests)
        ]


class Clients:
    """The senders of one simulation. `due` is a heap of (time, index) of the requests ready to be sent."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic, self._waits = traffic, traffic.waits
        self._planned_s = [request.arrival_s / traffic.speed for request in traffic.requests]
        self._followers: defaultdict[int, list[int]] = defaultdict(list)
        for index, wait in self._waits.items():
            for earlier in wait.requests:
                self._followers[earlier].append(index)
        self._replied_s: dict[int, float] = {}
        self._runs = traffic.run_names() if traffic.sessions else []
        self._unfinished = Counter(self._runs)
        members: defaultdict[str | int, list[int]] = defaultdict(list)
        for index, run in enumerate(self._runs):
            members[run].append(index)
        self._unstarted = deque(members.values())
        self.due: list[tuple[float, int]] = []
        if traffic.sessions:
            for _ in range(min(traffic.sessions, len(members))):
                self._start_run(0.0)
        else:  # A sorted list is a heap.
            self.due = [
                (at_s, index) for index, at_s in enumerate(self._planned_s) if index not in self._waits
            ]

    def replied(self, index: int, now_s: float) -> None:
        if index in self._followers:
            self._replied_s[index] = now_s
            for follower in self._followers[index]:
                wait = self._waits[follower]
                last_s = max(self._replied_s.get(earlier, math.inf) for earlier in wait.requests)
                if last_s < math.inf:
                    at_s = wait.send_at_s(last_s, self._planned_s[follower], self._traffic.speed)
                    heappush(self.due, (at_s, follower))
        if self._unstarted:
            self._unfinished[self._runs[index]] -= 1
            if not self._unfinished[self._runs[index]]:
                self._start_run(now_s)

    def _start_run(self, now_s: float) -> None:
        members = self._unstarted.popleft()
        first_s = self._planned_s[members[0]]
        for index in members:
            self._planned_s[index] = now_s + (self._planned_s[index] - first_s)
            if index not in self._waits:
                heappush(self.due, (self._planned_s[index], index))
