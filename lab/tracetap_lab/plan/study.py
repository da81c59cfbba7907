"""A plan for one workload: the sweep, its time windows, and how firm the turning point is."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tracetap_analysis.reports import Note
from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Workload
from tracetap_lab.plan.sizes import Scaling, Size, choose_sizes
from tracetap_lab.plan.sweep import MIN_REQUESTS, Load, Sweep, Turn, find_turn
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import largest_tokens
from tracetap_record.progress import Progress, no_progress

WINDOWS = 6
MAX_WINDOWS = 200


@dataclass(frozen=True, slots=True)
class Question:
    gpus: int
    profiles: Sequence[Profile]
    slo: Slo
    scaling: Scaling
    wanted_sizes: Sequence[int] | None = None
    requests: int = 4000
    """How many of a workload's or a window's requests are simulated, from its start."""
    window_s: float | None = None


@dataclass(frozen=True, slots=True)
class Window:
    start_s: float
    requests: int
    burstiness: float
    load: Load


@dataclass(frozen=True, slots=True)
class Study:
    name: str
    requests: int
    burstiness: float
    as_recorded: Load
    loads: list[Load]
    windows: list[Window]
    sensitivity: dict[str, Turn | None]


@dataclass(frozen=True, slots=True)
class Plan:
    question: Question
    sizes: dict[int, Size]
    studies: list[Study]
    notes: list[Note]


def make_plan(workloads: Sequence[Workload], question: Question, progress: Progress = no_progress) -> Plan:
    largest = max(largest_tokens(workload.requests) for workload in workloads)

    def sized(scaling: Scaling) -> tuple[dict[int, Size], list[Note]]:
        return choose_sizes(question.profiles, question.gpus, question.wanted_sizes, scaling, largest)

    sizes, notes = sized(question.scaling)
    is_extrapolated = any(size.derived_from for size in sizes.values())
    varied = {
        name: sized(other)[0] for name, other in question.scaling.variations().items() if is_extrapolated
    }
    # Sensitivity costs several sweeps, so an overlaid workload goes without.
    studies = [
        _study(workload, question, sizes, {} if number else varied, progress)
        for number, workload in enumerate(workloads)
    ]
    notes += [note for profile in question.profiles for note in profile.doubts()]
    notes += [note for workload in workloads for note in workload.notes()]
    return Plan(question, sizes, studies, notes)


def _study(
    workload: Workload,
    question: Question,
    sizes: Mapping[int, Size],
    varied: Mapping[str, Mapping[int, Size]],
    progress: Progress,
) -> Study:
    sweep = Sweep(workload.requests[: question.requests], question.gpus, question.slo)
    speeds, loads = sweep.speeds(sizes), list[Load]()
    for speed in speeds:
        progress(f"Sweeping {workload.name}", len(loads), len(speeds))
        loads.append(sweep.load(sizes, speed))
    sensitivity: dict[str, Turn | None] = {}
    for name, other_sizes in varied.items():
        progress("Varying the extrapolation", len(sensitivity), len(varied))
        sensitivity[name] = _turn_from_the_top(sweep, other_sizes, speeds)
    windows = list(_windows(workload, question, sizes))
    return Study(
        workload.name,
        len(sweep.requests),
        sweep.burstiness,
        sweep.load(sizes, 1),
        loads,
        windows,
        sensitivity,
    )


def _turn_from_the_top(sweep: Sweep, sizes: Mapping[int, Size], speeds: Sequence[float]) -> Turn | None:
    """Lighter loads than the turn's cannot move it, so they are not simulated."""
    loads: list[Load] = []
    for speed in reversed(speeds):
        loads.insert(0, sweep.load(sizes, speed))
        turn = find_turn(loads)
        if loads[0].best and (turn is None or turn.before):
            break
    return turn


def _windows(workload: Workload, question: Question, sizes: Mapping[int, Size]) -> Iterator[Window]:
    """Each at the rate that was recorded. One with too few requests to judge is passed over."""
    whole_s = workload.requests[-1].arrival_s * (1 + 1e-9)
    window_s = max(question.window_s or whole_s / WINDOWS, whole_s / MAX_WINDOWS)
    for number, group in groupby(workload.requests, lambda request: request.arrival_s // window_s):
        requests = list(group)
        sample = requests[: question.requests]
        if len(sample) >= MIN_REQUESTS and sample[0].arrival_s < sample[-1].arrival_s:
            sweep = Sweep(sample, question.gpus, question.slo)
            yield Window(number * window_s, len(requests), sweep.burstiness, sweep.load(sizes, 1))
