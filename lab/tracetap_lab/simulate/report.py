"""A simulation's tables, notes and plots."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from heapq import heappop, heappush
from typing import Any

import numpy as np

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.caveats import profile_caveats, unchecked_caveats
from tracetap_lab.simulate.cluster import Cluster, SimulatedPhases
from tracetap_lab.simulate.experiment import PolicyRun, Simulation
from tracetap_lab.simulate.extrapolation import range_text
from tracetap_lab.simulate.routing import ROUTINGS
from tracetap_lab.simulate.summary import short_half
from tracetap_record.plurals import plural

TIMELINE_REQUESTS = 150
STRAGGLER_FACTOR = 3  # times the median stay in the timeline
_HEADLINE = {
    "slo_attainment": ("SLO met (%)", 100),
    "ttft_p95_ms": ("TTFT p95 (ms)", 1),
    "tpot_p95_ms": ("time per output token p95 (ms)", 1),
    "cache_hit_ratio": ("cache hits (%)", 100),
    "run_p50_s": ("whole agent run p50 (s)", 1),
    "run_p95_s": ("whole agent run p95 (s)", 1),
}
_COMPARED = ("slo_attainment", "ttft_p95_ms", "run_p50_s")  # The headline's figures with several policies.
_WAITS = (
    "policy",
    "queue mean",
    "queue p95",
    "TTFT p50",
    "TTFT p95",
    "short TTFT p50",
    "short p99",
    "long TTFT p50",
    "long p99",
)


def simulation_report(simulation: Simulation) -> Report:
    workload, cluster, profile = simulation.workload, simulation.cluster, simulation.cluster.profile
    summaries: list[dict[str, Any]] = [
        run.summary | {"range": _ranges(run) if run.bounds else None} for run in simulation.runs
    ]
    extrapolations = [run.extrapolation for run in simulation.runs if run.extrapolation]
    widest = max(extrapolations, key=lambda one: one.share, default=None)
    overloaded = [summary for summary in summaries if summary["overloaded"]]
    tables = [
        Table(
            "Waits (ms)",
            _WAITS,
            [_wait_row(summary["policy"], summary["waits"]) for summary in summaries],
            "Short requests are the half that would finish soonest on an idle engine.",
        ),
        _throughput_table(simulation),
    ]
    if overloaded:
        rows = [_wait_row(summary["policy"], summary["waits_in_this_trace"]) for summary in overloaded]
        caption = "The queue grows for as long as requests come: a longer trace gives longer waits."
        tables.append(Table("Overloaded: waits until this trace ran out (ms)", _WAITS, rows, caption))
    return Report(
        title=f"Simulation of {workload.name}",
        subtitle=f"{_describe_load(simulation)}, on {describe_replicas(cluster)} × "
        f"{describe_profile(profile)}",
        caveats=[
            *([widest.note()] if widest else []),
            *profile_caveats([profile], simulation.traffic),
            *unchecked_caveats(cluster),
        ],
        headline=_headline(simulation),
        notes=[*workload.notes(), *_notes(simulation), *_traffic_notes(simulation)],
        tables=tables,
        figures=[_ttft_figure(simulation), *map(_timeline, simulation.runs)],
        facts={
            "profile": profile.name,
            "its source": profile.source,
            "routing": cluster.routing,
            "seed": cluster.seed,
        },
        data={
            "data": workload.name,
            "profile": profile.model_dump(exclude={"others", "fit"}),
            "replicas": cluster.replicas,
            "gpus": cluster.gpus,
            "routing": cluster.routing,
            "extrapolation": widest and widest.json(),
            "slo": asdict(simulation.slo),
            "overloaded": bool(overloaded),
            "policies": summaries,
        },
    )


def describe_profile(profile: Profile) -> str:
    budget = f"{profile.token_budget:,} tokens a step" if profile.token_budget else "no token budget"
    return f"{profile.name} ({plural(profile.slots, 'slot')}, {budget}, {profile.kv_capacity:,} KV tokens)"


def describe_replicas(cluster: Cluster) -> str:
    if cluster.prefill_replicas:
        return f"{cluster.prefill_replicas} prefill + {cluster.replicas} decode"
    return str(cluster.replicas)


def _describe_load(simulation: Simulation) -> str:
    traffic = simulation.traffic
    pace = f"with --sessions {traffic.sessions}" if traffic.sessions else f"in {traffic.span_s:,.0f} s"
    return f"{plural(len(traffic.requests), 'request')} {pace}"


def _key_figures(summary: dict[str, Any]) -> dict[str, float | None]:
    waits, run_s = summary["waits"], summary["run_s"] or {}
    return {
        "slo_attainment": summary["slo_attainment"],
        "ttft_p95_ms": waits["ttft_ms"]["p95"] if waits else math.inf,
        "tpot_p95_ms": summary["tpot_ms"]["p95"],
        "cache_hit_ratio": summary["cache_hit_ratio"],
        "run_p50_s": run_s.get("p50"),
        "run_p95_s": run_s.get("p95"),
    }


def _ranges(run: PolicyRun) -> dict[str, list[float]]:
    """The lowest and highest value of each key figure. Infinity, null in JSON, stands for an overload."""
    figures = [_key_figures(summary) for summary in (run.summary, *run.bounds)]
    values = {name: [value for one in figures if (value := one[name]) is not None] for name in figures[0]}
    return {name: [min(found), max(found)] for name, found in values.items() if found}


def _headline(simulation: Simulation) -> dict[str, object]:
    headline: dict[str, object] = {}
    for run in simulation.runs:
        prefix = f"{run.name}: " if len(simulation.runs) > 1 else ""
        for name, ends in _ranges(run).items():
            label, scale = _HEADLINE[name]
            if not prefix or name in _COMPARED:
                headline[prefix + label] = range_text([end * scale for end in ends])
    return headline


def _wait_row(policy: str, waits: dict[str, Any] | None) -> list[object]:
    if waits is None:
        return [policy, "overloaded", *[None] * (len(_WAITS) - 2)]
    queue, ttft = waits["queue_delay_ms"], waits["ttft_ms"]
    halves = [waits[half]["ttft_ms"][rank] for half in ("short", "long") for rank in ("p50", "p99")]
    return [policy, queue["mean"], queue["p95"], ttft["p50"], ttft["p95"], *halves]


def _throughput_table(simulation: Simulation) -> Table:
    columns = (
        "policy",
        "per token, mean (ms)",
        "per token, p95 (ms)",
        "tokens/s",
        "goodput (tokens/s)",
        "SLO met (%)",
        "slots used (%)",
        "cache hits (%)",
        "preemptions",
    )
    rows = [
        [
            run.name,
            *(run.summary["tpot_ms"][name] for name in ("mean", "p95")),
            *(run.summary[name] for name in ("output_tokens_per_s", "goodput_tokens_per_s")),
            *(
                percent(run.summary[name])
                for name in ("slo_attainment", "slot_utilisation", "cache_hit_ratio")
            ),
            run.summary["preemptions"],
        ]
        for run in simulation.runs
    ]
    return Table(
        "Throughput", columns, rows, f"SLO: {simulation.slo}. Slots are counted while the engine is busy."
    )


def _notes(simulation: Simulation) -> Iterator[Note]:
    for run in simulation.runs:
        if load := run.summary["offered_over_capacity"]:
            yield Note(
                f"{run.name} is overloaded, with {load:.2f} times what it can serve: waits have no bound.",
                "Raise --replicas, or lower --speed.",
                "overloaded",
                is_warning=True,
            )
        if run.summary["priority_by_length"]:
            yield Note(f"The data holds no priorities, so {run.name} puts the short half first.")
        if run.summary["knows_output_length"]:
            yield Note(f"{run.name} is given output lengths, which no real scheduler knows.", kind="oracle")
    if flagged := simulation.runs[0].summary["flagged"]:
        yield Note(
            f"{plural(flagged, 'flagged request counts', 'flagged requests count')} as load, but "
            "not in the waits."
        )


def _traffic_notes(simulation: Simulation) -> Iterator[Note]:
    cluster, traffic = simulation.cluster, simulation.traffic
    if cluster.replicas > 1 and ROUTINGS[cluster.routing].uses_prefixes:
        if not traffic.has_prefixes:
            text = f"With no session ids or prefix hashes, {cluster.routing} routing only balances load."
            yield Note(text, kind="no_sessions")
        elif recovered := {request.recovered_session for request in traffic.requests} - {None}:
            text = (
                f"Sessions were recovered from prefix hashes for requests without an id: {len(recovered):,}."
            )
            yield Note(text, kind="recovered_sessions")
    if traffic.waits:
        text = (
            f"{len(traffic.waits) / len(traffic.requests):.0%} of the requests wait for earlier replies "
            "and then for the client's own time, as an agent's turns do."
        )
        yield Note(text, kind="closed_loop")


def _ttft_figure(simulation: Simulation) -> Figure:
    short = short_half(simulation.workload.requests, simulation.cluster.profile)
    series = [
        Series(f"{run.name}, {half}", run.phases.ttft_ms[chosen].data, dashed=half == "long", colour=colour)
        for colour, run in enumerate(simulation.runs)
        for half, chosen in (("short", short), ("long", ~short))
    ]
    return Figure(
        "ttft",
        "cdf",
        "TTFT of short and long requests",
        "TTFT (ms)",
        "share of requests",
        series,
        log_x=True,
        wide=True,
    )


def _timeline(run: PolicyRun) -> Figure:
    """Consecutive admissions on the first replica, from the middle of the run."""
    phases = run.phases
    mine = np.flatnonzero(phases.replica == phases.replica[0])
    mine = mine[np.argsort(phases.scheduled_s[mine], kind="stable")]
    first = max(0, (len(mine) - TIMELINE_REQUESTS) // 2)
    window = mine[first : first + TIMELINE_REQUESTS]
    start_s, end_s = phases.scheduled_s[window[0]], phases.scheduled_s[window[-1]]
    if len(mine) <= TIMELINE_REQUESTS:
        end_s = phases.finished_s.max()
    shown = mine[(phases.finished_s[mine] > start_s) & (phases.scheduled_s[mine] <= end_s)]
    lanes = np.array(_lanes(phases, shown.tolist()))
    scheduled, first_token, finished = (
        times[shown] for times in (phases.scheduled_s, phases.first_token_s, phases.finished_s)
    )
    straggles = finished - scheduled > STRAGGLER_FACTOR * np.median(finished - scheduled)
    bars = {
        "decode": (first_token, finished, ~straggles),
        "decode of a straggler": (first_token, finished, straggles),
        "prefill": (scheduled, first_token, np.ones_like(straggles)),
    }
    series = [
        Series(
            name,
            begin[chosen].clip(start_s, end_s).tolist(),
            lanes[chosen].tolist(),
            x_end=end[chosen].clip(start_s, end_s).tolist(),
            colour=colour,
        )
        for colour, (name, (begin, end, chosen)) in enumerate(bars.items())
    ]
    caption = f"White is an idle slot. A straggler stays over {STRAGGLER_FACTOR} times the median stay."
    return Figure(
        f"slots-{run.name}",
        "timeline",
        f"Slots under {run.name}",
        "time (s)",
        "slot",
        series,
        caption,
        wide=True,
    )


def _lanes(phases: SimulatedPhases, admitted: list[int]) -> list[int]:
    """Give each request the lowest slot that is free."""
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    lanes = []
    for index in admitted:
        while busy and busy[0][0] <= phases.scheduled_s[index]:
            heappush(free, heappop(busy)[1])
        lanes.append(heappop(free) if free else len(busy))
        heappush(busy, (phases.released_s[index], lanes[-1]))
    return lanes
