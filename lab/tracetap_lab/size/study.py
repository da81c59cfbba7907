"""Everything that `tracetap size` works out: the layouts, the best one's margins, and each hour's needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from tracetap_analysis.reports import Note
from tracetap_analysis.slo import Slo
from tracetap_analysis.workload import Workload
from tracetap_lab.plan.sizes import Scaling, choose_sizes, derived_sizes_note
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Cluster, largest_tokens
from tracetap_lab.simulate.extrapolation import Extrapolation, extrapolation_of, find_extrapolation
from tracetap_lab.simulate.phases import Floats
from tracetap_lab.simulate.routing import ROUTINGS
from tracetap_lab.simulate.traffic import MAX_SIMULATED, Traffic
from tracetap_lab.size.growth import grown
from tracetap_lab.size.limits import Headroom, find_headroom
from tracetap_lab.size.search import SCREENED_REQUESTS, Layout, Search
from tracetap_lab.step_cost import TRANSFER_MS
from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_record.progress import Progress, no_progress

HOUR_S = 3600
MIN_PART_REQUESTS = 500
CLOSE_FACTOR = 1.5
RUNNER_UP_FACTOR = 3  # A layout that needs over this many times the best one's GPUs is not searched further.
CPU_CACHE_FACTOR = 4  # The CPU tier's default size, as a multiple of the GPUs' KV capacity.


@dataclass(frozen=True, slots=True)
class SizeQuestion:
    profiles: Sequence[Profile]
    slo: Slo
    attain: float = 0.95
    growth: float = 1.0
    sample_rate: float = 1.0
    """The share of the real traffic that the data holds."""
    max_gpus: int = 1024
    wanted_sizes: Sequence[int] | None = None
    routings: Sequence[str] = ()
    price_per_gpu_hour: float | None = None
    transfer_ms: float = TRANSFER_MS
    cpu_cache_tokens: int | None = None

    @property
    def load_factor(self) -> float:
        return self.growth / self.sample_rate


class Hour(NamedTuple):
    start_s: float
    """From the workload's start."""
    requests: int
    replicas: int | None


@dataclass(slots=True)
class Sizing:
    workload: Workload
    question: SizeQuestion
    traffic: Traffic
    """As simulated: grown, and cut to its busiest stretch if it is long."""
    is_cut: bool
    recorded_tokens: Floats
    """The workload's totals of prompt and of output tokens."""
    profiles: list[Profile] = field(default_factory=list)
    layouts: list[Layout] = field(default_factory=list)
    """The best first."""
    notes: list[Note] = field(default_factory=list)
    best_possible: float = 0.0
    headroom: Headroom | None = None
    extrapolation: Extrapolation | None = None
    gpus_range: list[float] = field(default_factory=list)
    """With an extrapolation: the lowest and highest answer. Infinity means that no number is enough."""
    split_pools: Layout | None = None
    cpu_cache: Layout | None = None
    hours: list[Hour] = field(default_factory=list)


def find_size(workload: Workload, question: SizeQuestion, progress: Progress = no_progress) -> Sizing:
    recorded = Traffic.of(workload)
    if not recorded.span_s:
        raise TracetapError(
            f"All requests of {workload.name} arrive at one moment, so it has no rate to size for."
        )
    if all(request.is_failure for request in workload.requests):
        raise TracetapError(f"Every request of {workload.name} failed, so none can meet an SLO.")
    part = _simulated_part(recorded, question.load_factor, MAX_SIMULATED)
    traffic, tokens = (
        grown(part, question.load_factor),
        np.array([one[1:3] for one in workload.requests]).sum(axis=0),
    )
    sizing = Sizing(workload, question, traffic, part is not recorded, tokens)
    search = Search(traffic, question.slo, question.attain, question.max_gpus)
    _choose_profiles(sizing)
    _search_layouts(sizing, search, progress)
    if not sizing.layouts:
        _flag_extrapolation_of_lengths(sizing)
        return sizing
    best = sizing.layouts[0]
    nearby = _up_to(search, RUNNER_UP_FACTOR * best.cluster.gpus)
    progress("Finding the headroom", 0, None)
    sizing.headroom = find_headroom(search, best.cluster)
    sizing.extrapolation = find_extrapolation(best.cluster.profile, best.phases)
    if sizing.extrapolation:
        ends = [
            search.fewest_if_possible(other, other.replicas)
            for other in sizing.extrapolation.bounds(best.cluster)
        ]
        gpus = [best.cluster.gpus, *(end.cluster.gpus if end else math.inf for end in ends)]
        sizing.gpus_range = [min(gpus), max(gpus)]
    progress("Trying separate pools and a CPU cache", 0, None)
    sizing.split_pools = _split_pools(nearby, best.cluster)
    if best.cluster.profile.prefix_cache and any(request.blocks for request in traffic.requests):
        cpu_tokens = question.cpu_cache_tokens or CPU_CACHE_FACTOR * best.cluster.profile.kv_capacity
        sizing.cpu_cache = nearby.fewest(
            replace(best.cluster, cpu_cache_tokens=cpu_tokens), best.cluster.replicas
        )
    sizing.hours = list(_hours(recorded, question.load_factor, search, best.cluster, progress))
    return sizing


def _simulated_part(recorded: Traffic, factor: float, most_requests: int) -> Traffic:
    copies = max(factor, 1) if recorded.waits else 1
    return recorded.busiest(max(MIN_PART_REQUESTS, int(most_requests / copies)))


def _up_to(search: Search, gpus: int) -> Search:
    return replace(search, max_gpus=min(search.max_gpus, gpus))


def _choose_profiles(sizing: Sizing) -> None:
    """Only measured sizes, unless the question names others."""
    question, largest = sizing.question, largest_tokens(sizing.workload.requests)
    families: dict[object, list[Profile]] = {}
    for number, profile in enumerate(question.profiles):
        families.setdefault(profile.family or number, []).append(profile)
    problems = []
    for family in families.values():
        wanted = question.wanted_sizes or [profile.tensor_parallel for profile in family]
        try:
            sizes, notes = choose_sizes(family, 0, wanted, Scaling(), largest)
        except TracetapError as error:
            problems.append(Note(f"{family[0].family or family[0].name}: {error}", kind="size_left_out"))
            continue
        sizing.profiles += [size.profile for size in sizes.values()]
        sizing.notes += [*notes, *derived_sizes_note(sizes, Scaling())]
    if not sizing.profiles:
        raise TracetapError(problems[0].text)
    sizing.notes += problems


def _search_layouts(sizing: Sizing, search: Search, progress: Progress) -> None:
    """Every profile with the first routing, and then the other routings for the close ones."""
    question = sizing.question
    first, *others = question.routings or [
        name
        for name, router in ROUTINGS.items()
        if router.is_searched and (search.traffic.has_prefixes or not router.uses_prefixes)
    ]
    found = []
    for number, profile in enumerate(sizing.profiles):
        progress("Searching sizes", number, len(sizing.profiles))
        possible = search.best_possible(profile)
        sizing.best_possible = max(sizing.best_possible, possible)
        if possible < question.attain:
            text = f"{profile.name} cannot meet the SLO: at most {possible:.0%} of the requests would."
            sizing.notes.append(Note(text, kind="slo_out_of_reach"))
        else:
            cluster = Cluster(profile, routing=first, transfer_ms=question.transfer_ms)
            found.append((cluster, _add_layout(sizing, search, cluster, None)))
    for number, (cluster, layout) in enumerate(found):
        progress("Searching routings", number, len(found))
        # With one replica, every routing is the same. Without prefixes, routing changes little.
        is_far = layout and layout.cluster.gpus > CLOSE_FACTOR * sizing.layouts[0].cluster.gpus
        if (layout and layout.cluster.replicas == 1) or (is_far and not search.traffic.has_prefixes):
            continue
        for routing in others:
            _add_layout(sizing, search, replace(cluster, routing=routing), layout and layout.cluster.replicas)


def _add_layout(sizing: Sizing, search: Search, cluster: Cluster, guess: int | None) -> Layout | None:
    if sizing.layouts:
        search = _up_to(search, RUNNER_UP_FACTOR * sizing.layouts[0].cluster.gpus)
    if layout := search.fewest(cluster, guess):
        sizing.layouts = sorted([*sizing.layouts, layout], key=lambda one: one.rank)
    else:
        name = f"{cluster.profile.name} with {cluster.routing} routing"
        sizing.notes.append(
            Note(f"{name} misses the SLO on up to {plural(search.max_gpus, 'GPU')}.", kind="too_large")
        )
    return layout


def _flag_extrapolation_of_lengths(sizing: Sizing) -> None:
    """Warn of extrapolated lengths even when no layout passed, since that answer may depend on them."""
    prompts, outputs = np.array([request[1:3] for request in sizing.traffic.requests], float).T
    sizing.extrapolation = extrapolation_of(sizing.profiles[-1], prompts, outputs, np.ones_like(prompts))


def _split_pools(search: Search, best: Cluster) -> Layout | None:
    """Size the prefill pool beside an ample decode pool, and then the decode pool."""
    first = search.fewest(replace(best, prefill_replicas=1), pool="prefill_replicas")
    return first and search.fewest(first.cluster)


def _hours(
    recorded: Traffic, factor: float, search: Search, best: Cluster, progress: Progress
) -> Iterator[Hour]:
    """Each hour with requests is sized by itself, with the best layout's profile and routing."""
    hours = [
        (hour, len(list(group)))
        for hour, group in groupby(recorded.requests, lambda one: one.arrival_s // HOUR_S)
    ]
    if len(hours) == 1:
        yield Hour(0, len(recorded.requests), best.replicas)
        return
    start, guess, most_requests = 0, best.replicas, max(SCREENED_REQUESTS, 2 * MAX_SIMULATED // len(hours))
    for number, (hour, count) in enumerate(hours):
        progress("Sizing each hour", number, len(hours))
        traffic = grown(_simulated_part(recorded.part(start, start + count), factor, most_requests), factor)
        layout = replace(search, traffic=traffic).fewest_if_possible(best, guess)
        guess, start = layout.cluster.replicas if layout else guess, start + count
        yield Hour(hour * HOUR_S, count, layout and layout.cluster.replicas)
