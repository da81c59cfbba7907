"""A simulation's tables, notes and plots."""

from collections.abc import Iterator
from dataclasses import asdict
from heapq import heappop, heappush
from typing import Any

import numpy as np

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_lab.profile import Profile
from tracetap_lab.simulate.cluster import Outcome
from tracetap_lab.simulate.experiment import PolicyRun, Simulation
from tracetap_lab.simulate.summary import short_half

TIMELINE_REQUESTS = 150
STRAGGLER_FACTOR = 3  # times the median stay in the timeline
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
    summaries = [run.summary for run in simulation.runs]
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
        subtitle=f"{len(workload.requests):,} requests in {workload.span_s:,.0f} s, on {cluster.replicas} × "
        f"{describe_profile(profile)}",
        notes=[*profile.doubts(), *workload.notes(), *_notes(simulation)],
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
            "slo": asdict(simulation.slo),
            "overloaded": bool(overloaded),
            "policies": summaries,
        },
    )


def describe_profile(profile: Profile) -> str:
    budget = f"{profile.token_budget:,} tokens a step" if profile.token_budget else "no token budget"
    memory = f"{profile.kv_tokens:,} KV tokens" if profile.kv_tokens else "no KV limit"
    return f"{profile.name} ({profile.slots} slots, {budget}, {memory})"


def _wait_row(policy: str, waits: dict[str, Any] | None) -> list[object]:
    if waits is None:
        return [policy, "overloaded", *[None] * (len(_WAITS) - 2)]
    queue, ttft = waits["queue_delay_ms"], waits["ttft_ms"]
    halves = [waits[half]["ttft_ms"][rank] for half in ("short", "long") for rank in ("p50", "p99")]
    return [policy, queue["mean"], queue["p95"], ttft["p50"], ttft["p95"], *halves]


def _throughput_table(simulation: Simulation) -> Table:
    columns = (
        "policy",
        "per output token (ms)",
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
            run.summary["tpot_ms"]["mean"],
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
        yield Note(f"{flagged:,} flagged requests count as load, and are left out of the waits.")


def _ttft_figure(simulation: Simulation) -> Figure:
    short = short_half(simulation.workload.requests, simulation.cluster.profile)
    series = [
        Series(f"{run.name}, {half}", run.outcome.ttft_ms[chosen].data, dashed=half == "long", colour=colour)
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
    outcome = run.outcome
    mine = np.flatnonzero(outcome.replica == outcome.replica[0])
    mine = mine[np.argsort(outcome.scheduled_s[mine], kind="stable")]
    first = max(0, (len(mine) - TIMELINE_REQUESTS) // 2)
    window = mine[first : first + TIMELINE_REQUESTS]
    start_s, end_s = outcome.scheduled_s[window[0]], outcome.scheduled_s[window[-1]]
    if len(mine) <= TIMELINE_REQUESTS:
        end_s = outcome.finished_s.max()
    shown = mine[(outcome.finished_s[mine] > start_s) & (outcome.scheduled_s[mine] <= end_s)]
    lanes = np.array(_lanes(outcome, shown.tolist()))
    scheduled, first_token, finished = (
        times[shown] for times in (outcome.scheduled_s, outcome.first_token_s, outcome.finished_s)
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


def _lanes(outcome: Outcome, admitted: list[int]) -> list[int]:
    """Give each request the lowest slot that is free."""
    free: list[int] = []
    busy: list[tuple[float, int]] = []
    lanes = []
    for index in admitted:
        while busy and busy[0][0] <= outcome.scheduled_s[index]:
            heappush(free, heappop(busy)[1])
        lanes.append(heappop(free) if free else len(busy))
        heappush(busy, (outcome.released_s[index], lanes[-1]))
    return lanes
