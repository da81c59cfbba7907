"""A plan for one workload: the sweep, its time windows, and the turning point's sensitivity."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tracetap_analysis.reports import Note
from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Workload
from tracetap_lab.plan.sizes import Scaling, SizeProfile, choose_sizes
from tracetap_lab.plan.sweep import MIN_REQUESTS, LoadLevel, Sweep, TurningPoint, find_turning_point
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.caveats import profile_caveats
from tracetap_lab.simulate.cluster import Cluster, largest_tokens, play
from tracetap_lab.simulate.extrapolation import Extrapolation, find_extrapolation
from tracetap_lab.simulate.summary import attainment
from tracetap_lab.simulate.traffic import MAX_SIMULATED, Traffic
from tracetap_record.progress import Progress, no_progress

WINDOWS = 6
MAX_WINDOWS = 200


@dataclass(frozen=True, slots=True)
class PlanQuestion:
    gpus: int
    profiles: Sequence[Profile]
    slo: Slo
    scaling: Scaling
    wanted_sizes: Sequence[int] | None = None
    requests: int = 4000
    """How many of a workload's or a window's requests are simulated, from its start."""
    window_s: float | None = None
    attain: float = 0.95
    """The share of requests that must meet the SLO."""


@dataclass(frozen=True, slots=True)
class WindowResult:
    start_s: float
    requests: int
    burstiness: float
    load: LoadLevel


@dataclass(frozen=True, slots=True)
class Study:
    name: str
    requests: int
    burstiness: float
    as_recorded: LoadLevel
    extrapolation: Extrapolation | None
    attainments: list[float]
    """As recorded, at the size with the highest share; then with the extrapolation's bounds, if any."""
    loads: list[LoadLevel]
    windows: list[WindowResult]
    sensitivity: dict[str, TurningPoint | None]


@dataclass(frozen=True, slots=True)
class Plan:
    question: PlanQuestion
    sizes: dict[int, SizeProfile]
    studies: list[Study]
    notes: list[Note]
    caveats: list[Note]


def make_plan(
    workloads: Sequence[Workload], question: PlanQuestion, progress: Progress = no_progress
) -> Plan:
    largest = max(largest_tokens(workload.requests) for workload in workloads)

    def sized(scaling: Scaling) -> tuple[dict[int, SizeProfile], list[Note]]:
        return choose_sizes(question.profiles, question.gpus, question.wanted_sizes, scaling, largest)

    sizes, notes = sized(question.scaling)
    is_extrapolated = any(size.derived_from for size in sizes.values())
    varied = {
        name: sized(other)[0] for name, other in question.scaling.variations().items() if is_extrapolated
    }
    # Sensitivity costs several sweeps, so it is left out for an overlaid workload.
    studies = [
        _study(workload, question, sizes, {} if number else varied, progress)
        for number, workload in enumerate(workloads)
    ]
    caveats = profile_caveats(
        [size.profile for size in sizes.values() if not size.derived_from] or [sizes[min(sizes)].profile],
        Traffic.of(workloads[0]),
    )
    notes += [note for workload in workloads for note in workload.notes()]
    return Plan(question, sizes, studies, notes, caveats)


def _study(
    workload: Workload,
    question: PlanQuestion,
    sizes: Mapping[int, SizeProfile],
    varied: Mapping[str, Mapping[int, SizeProfile]],
    progress: Progress,
) -> Study:
    # The sweep sets the offered load, so its requests keep their times. As recorded, agents wait for replies.
    sweep = Sweep(Traffic(workload.requests[: question.requests]), question.gpus, question.slo)
    speeds, loads = sweep.speeds(sizes), list[LoadLevel]()
    for speed in speeds:
        progress(f"Sweeping {workload.name}", len(loads), len(speeds))
        loads.append(sweep.load(sizes, speed))
    sensitivity: dict[str, TurningPoint | None] = {}
    for name, other_sizes in varied.items():
        progress("Varying the extrapolation", len(sensitivity), len(varied))
        sensitivity[name] = _turn_from_heavy_loads(sweep, other_sizes, speeds)
    windows = list(_windows(workload, question, sizes))
    traffic = Traffic.of(workload).busiest(MAX_SIMULATED)
    as_recorded = Sweep(traffic, question.gpus, question.slo).load(sizes, 1)
    top = as_recorded.best or max(sizes, key=lambda size: as_recorded.sizes[size].slo_attainment)
    cluster = Cluster(sizes[top].profile, replicas=question.gpus // top)
    extrapolation = find_extrapolation(cluster.profile, play(traffic, cluster))
    attainments = [as_recorded.sizes[top].slo_attainment]
    for other in extrapolation.bounds(cluster) if extrapolation else ():
        attainments.append(attainment(traffic.requests, play(traffic, other), question.slo))
    return Study(
        workload.name,
        len(sweep.traffic.requests),
        sweep.burstiness,
        as_recorded,
        extrapolation,
        attainments,
        loads,
        windows,
        sensitivity,
    )


def _turn_from_heavy_loads(
    sweep: Sweep, sizes: Mapping[int, SizeProfile], speeds: Sequence[float]
) -> TurningPoint | None:
    """Find the turning point, starting from the heaviest load. Lighter loads are not simulated."""
    loads: list[LoadLevel] = []
    for speed in reversed(speeds):
        loads.insert(0, sweep.load(sizes, speed))
        turn = find_turning_point(loads)
        if loads[0].best and (turn is None or turn.before):
            break
    return turn


def _windows(
    workload: Workload, question: PlanQuestion, sizes: Mapping[int, SizeProfile]
) -> Iterator[WindowResult]:
    """Evaluate each time window at its recorded rate. Windows with too few requests are skipped."""
    whole_s = workload.requests[-1].arrival_s * (1 + 1e-9)
    window_s = max(question.window_s or whole_s / WINDOWS, whole_s / MAX_WINDOWS)
    for number, group in groupby(workload.requests, lambda request: request.arrival_s // window_s):
        requests = list(group)
        sample = requests[: question.requests]
        if len(sample) >= MIN_REQUESTS and sample[0].arrival_s < sample[-1].arrival_s:
            sweep = Sweep(Traffic(sample), question.gpus, question.slo)
            yield WindowResult(number * window_s, len(requests), sweep.burstiness, sweep.load(sizes, 1))
