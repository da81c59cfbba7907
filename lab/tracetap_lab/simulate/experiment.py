"""One workload under several policies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Workload
from tracetap_lab.scheduler.policies import Policy
from tracetap_lab.simulate import results
from tracetap_lab.simulate.cluster import Cluster, SimulatedPhases, largest_tokens, play
from tracetap_lab.simulate.extrapolation import Extrapolation, find_extrapolation
from tracetap_lab.simulate.summary import short_half, summarise
from tracetap_lab.simulate.traffic import Traffic
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.data_info import DataInfo
from tracetap_store.jsonl import write_records
from tracetap_store.runs import RunManifest, write_run


@dataclass(frozen=True, slots=True)
class PolicyRun:
    name: str
    phases: SimulatedPhases
    summary: dict[str, Any]
    extrapolation: Extrapolation | None
    bounds: list[dict[str, Any]]
    """With an extrapolation: the summaries with its cheaper and its dearer costs."""


@dataclass(frozen=True, slots=True)
class Simulation:
    workload: Workload
    traffic: Traffic
    cluster: Cluster
    slo: Slo
    runs: list[PolicyRun]

    def records(self) -> Iterator[Record]:
        """Policy after policy. With several, an id ends in its policy's name, so that it stays unique."""
        for run in self.runs:
            suffix = f"-{run.name}" if len(self.runs) > 1 else ""
            yield from results.records(self.workload, run.phases, run.name, suffix)

    def save(self, path: Path, source: DataInfo) -> None:
        cluster, profile = self.cluster, self.cluster.profile
        write_records(path, self.records())
        limits = {"slots", "token_budget", "kv_tokens", "prefix_cache", "tensor_parallel"}
        run = RunManifest(
            command="simulate",
            data=self.workload.name,
            data_hash=source.content_hash,
            data_sources=source.sources,
            seed=cluster.seed,
            settings={
                "policies": [run.name for run in self.runs],
                "replicas": cluster.replicas,
                "routing": cluster.routing,
                "prefill_replicas": cluster.prefill_replicas,
                "cpu_cache_tokens": cluster.cpu_cache_tokens,
                "speed": self.traffic.speed,
                "sessions": self.traffic.sessions,
                "profile": profile.model_dump(exclude={"others", "fit"}),
            },
            engine={"name": "tracetap", "settings": profile.model_dump(include=limits)},
            outcome={
                "uncounted": self.workload.uncounted,
                "overloaded": [run.name for run in self.runs if run.summary["overloaded"]],
            },
        )
        write_run(path, run)


def simulate(
    workload: Workload,
    cluster: Cluster,
    policies: Mapping[str, Policy],
    slo: Slo,
    progress: Progress = no_progress,
    *,
    speed: float = 1.0,
    sessions: int | None = None,
) -> Simulation:
    traffic = Traffic.of(workload, speed, sessions)
    cluster = replace(cluster, profile=cluster.profile.with_kv_tokens(largest_tokens(traffic.requests)))
    runs = [
        _run(name, traffic, replace(cluster, policy=policy), slo, progress)
        for name, policy in policies.items()
    ]
    return Simulation(workload, traffic, cluster, slo, runs)


def _run(name: str, traffic: Traffic, cluster: Cluster, slo: Slo, progress: Progress) -> PolicyRun:
    requests, policy = traffic.requests, cluster.policy
    by_length = policy.uses_priorities and not any(request.priority for request in requests)
    if by_length:  # Equal priorities would only repeat FCFS.
        short = short_half(requests, cluster.profile).tolist()
        ranked = [
            one._replace(priority=int(not is_short)) for one, is_short in zip(requests, short, strict=True)
        ]
        traffic = replace(traffic, requests=ranked)
    phases = play(traffic, cluster, progress)
    facts = {
        "policy": name,
        "knows_output_length": policy.knows_output_length or by_length,
        "priority_by_length": by_length,
    }
    extrapolation, bounds = find_extrapolation(cluster.profile, phases), []
    for other in extrapolation.bounds(cluster) if extrapolation else ():
        bounds.append(summarise(traffic, other, play(traffic, other, progress), slo))
    return PolicyRun(name, phases, facts | summarise(traffic, cluster, phases, slo), extrapolation, bounds)
