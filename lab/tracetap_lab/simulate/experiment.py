"""One workload under several policies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Workload
from tracetap_lab.scheduler.policies import Policy, Priority
from tracetap_lab.simulate import results
from tracetap_lab.simulate.cluster import Cluster, Outcome, play
from tracetap_lab.simulate.summary import short_half, summarise
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.data import DataInfo
from tracetap_store.jsonl import write_records
from tracetap_store.runs import Run, write_run


@dataclass(frozen=True, slots=True)
class PolicyRun:
    name: str
    outcome: Outcome
    summary: dict[str, Any]


@dataclass(frozen=True, slots=True)
class Simulation:
    workload: Workload
    cluster: Cluster
    slo: Slo
    runs: list[PolicyRun]

    def records(self) -> Iterator[Record]:
        """Policy after policy. With several, an id ends in its policy's name, so that it stays unique."""
        for run in self.runs:
            suffix = f"-{run.name}" if len(self.runs) > 1 else ""
            yield from results.records(self.workload, run.outcome, run.name, suffix)

    def save(self, path: Path, source: DataInfo, speed: float) -> None:
        cluster, profile = self.cluster, self.cluster.profile
        write_records(path, self.records())
        limits = {"slots", "token_budget", "kv_tokens", "prefix_cache", "tensor_parallel"}
        run = Run(
            command="simulate",
            data=self.workload.name,
            data_hash=source.content_hash,
            data_sources=source.sources,
            seed=cluster.seed,
            settings={
                "policies": [run.name for run in self.runs],
                "replicas": cluster.replicas,
                "routing": cluster.routing,
                "speed": speed,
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
) -> Simulation:
    runs = []
    for name, policy in policies.items():
        requests, chosen = workload.requests, replace(cluster, policy=policy)
        by_length = isinstance(policy, Priority) and not any(request.priority for request in requests)
        if by_length:  # Equal priorities would only repeat FCFS.
            short = short_half(requests, cluster.profile).tolist()
            requests = [
                one._replace(priority=0 if is_short else 1)
                for one, is_short in zip(requests, short, strict=True)
            ]
        outcome = play(requests, chosen, progress)
        facts = {
            "policy": name,
            "knows_output_length": policy.knows_output_length or by_length,
            "priority_by_length": by_length,
        }
        runs.append(PolicyRun(name, outcome, facts | summarise(requests, chosen, outcome, slo)))
    return Simulation(workload, cluster, slo, runs)
