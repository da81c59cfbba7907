"""`tracetap stress`: fixed concurrencies over stratified pools.

A cycle is one pass through a pool. Every request opens with a salt of its own, so that none finds anything
in the cache: not from an earlier cycle, an earlier run, or another turn of its conversation.
"""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import cycle, islice, product
from pathlib import Path
from typing import Any

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_analysis.slo import Slo
from tracetap_analysis.stats import PERCENTILES, ratio
from tracetap_lab.replay import notes
from tracetap_lab.replay.experiment import Experiment, ReplayData, RunResult
from tracetap_lab.replay.models import requested_model
from tracetap_lab.replay.options import Pool, StressOptions
from tracetap_lab.replay.planning import Planner, TargetSet
from tracetap_lab.replay.pools import Pools, draw_pools
from tracetap_lab.replay.results import ReplayRecorder, Results
from tracetap_lab.replay.runner import IndependentRequests, open_runner
from tracetap_record.plurals import plural
from tracetap_record.progress import Progress, no_progress

REQUESTS_PER_SLOT = 5
_LATENCIES = {
    "ttft_ms": "Time to first token",
    "tpot_ms": "Inter-token time (per output token)",
    "e2e_ms": "Total time",
}


@dataclass(frozen=True, slots=True)
class _Level:
    pool: Pool
    concurrency: int
    results: Results

    def summary(self, gpus: int | None) -> dict[str, Any]:
        tally = self.results.overview.total
        return {
            "pool": self.pool,
            "concurrency": self.concurrency,
            "mean_in_flight": ratio(tally.busy_s, tally.duration_s),
            "out": str(self.results.folder),
            **tally.summary(gpus),
            **notes.fidelity_data(self.results),
        }


def stress(
    load: ReplayData,
    targets: Sequence[str],
    options: StressOptions | None = None,
    out: Path | None = None,
    progress: Progress = no_progress,
) -> RunResult:
    options = options or StressOptions()
    experiment = Experiment("stress", load, targets, options, out, progress)
    progress("Drawing the pools", 0, None)
    largest = _requests(options, max(options.concurrency))
    pools = draw_pools(load.records, options.pools, largest, options.seed, experiment.context_tokens)
    drawn = [request for requests in pools.requests.values() for request in requests]
    wanted = {requested_model(request.record) for request in drawn}
    generates = not options.completions and not all(request.has_text for request in drawn)
    target_set = TargetSet.prepare(
        experiment.targets, wanted, {one.api for one in wanted}, options.model, generates
    )
    recorder, folder, levels = ReplayRecorder(target_set), experiment.begin(target_set), []
    with open_runner(options.timeout) as runner:
        for (pool, requests), concurrency in product(pools.requests.items(), options.concurrency):
            if runner.is_interrupted or not requests:
                continue
            count, planner = _requests(options, concurrency), Planner(target_set, options)
            planned = (
                planner.plan(request, secrets.token_hex(8), keep_stops=pool == "tools" and request.has_text)
                for request in islice(cycle(requests), count)
            )
            show = _progress_of(progress, f"Pool {pool} at concurrency {concurrency}", count)
            with Results(recorder, folder / f"{pool}-{concurrency}", Slo.parse(options.slo), show) as results:
                runner.in_slots(IndependentRequests(planned), results.add, concurrency)
            experiment.describe_part(results, pools=[pool], concurrency=[concurrency])
            levels.append(_Level(pool, concurrency, results))
    parts = [level.results for level in levels]
    report = _report(f"Stress test with {load.name}", levels, pools, options)
    report.notes = [
        *notes.about_interruption(runner),
        *notes.about_results(parts, target_set),
        *_about_pools(pools),
        *notes.about_models(wanted, target_set, options),
    ]
    return experiment.end(report, parts, runner.is_interrupted, unfinished=runner.unfinished)


def _requests(options: StressOptions, concurrency: int) -> int:
    return max(concurrency, options.requests or REQUESTS_PER_SLOT * concurrency)


def _progress_of(progress: Progress, step: str, total: int) -> Callable[[int], None]:
    return lambda done: progress(step, done, total)


def _report(title: str, levels: Sequence[_Level], pools: Pools, options: StressOptions) -> Report:
    rows = [level.summary(options.gpus) for level in levels]
    throughput = {
        "pool": "pool",
        "concurrency": "concurrency",
        "mean in flight": "mean_in_flight",
        "requests": "requests",
        "failed": "failed",
        "requests/s": "requests_per_s",
        "output (tok/s)": "output_tokens_per_s",
        "goodput (tok/s)": "goodput_tokens_per_s",
    } | ({"per GPU": "goodput_tokens_per_s_per_gpu"} if options.gpus else {})
    body = [[*(row[key] for key in throughput.values()), percent(row["slo_attainment"])] for row in rows]
    caption = f"Goodput is output tokens a second of requests that met {options.slo} (ms)."
    tables = [Table("Throughput", [*throughput, "met SLO (%)"], body, caption)]
    ranks = [f"p{rank}" for rank in PERCENTILES]
    for key, name in _LATENCIES.items():
        body = [[row["pool"], row["concurrency"], *(row[key][rank] for rank in ranks)] for row in rows]
        tables.append(Table(f"{name} (ms)", ["pool", "concurrency", *ranks], body))
    sizes = {
        pool: {"requests": len(drawn), "rule": pools.rules[pool]} for pool, drawn in pools.requests.items()
    }
    tables.append(Table("Pools", ["pool", "requests", "rule"], [[k, *v.values()] for k, v in sizes.items()]))

    def highest(values: Any) -> float | None:
        return max((value for value in values if value is not None), default=None)

    headline: dict[str, object] = {
        "requests": sum(row["requests"] for row in rows),
        "best output (tokens/s)": highest(row["output_tokens_per_s"] for row in rows),
        "best goodput (tokens/s)": highest(row["goodput_tokens_per_s"] for row in rows),
        "p99 send lag (ms)": highest(row["send_lag_ms"]["p99"] for row in rows),
    }
    data = {"levels": rows, "pools": sizes, "flagged": pools.flagged, "past_context": pools.past_context}
    return Report(title, headline=headline, tables=tables, figures=_figures(rows), data=data)


def _figures(rows: Sequence[dict[str, Any]]) -> list[Figure]:
    ordered = sorted(rows, key=lambda row: row["concurrency"])
    by_pool = {row["pool"]: [other for other in ordered if other["pool"] == row["pool"]] for row in rows}

    def figure(name: str, title: str, unit: str, lines: dict[str, Any]) -> Figure:
        """One colour for each pool; its second line is dashed."""
        series = [
            Series(
                f"{pool}, {label}",
                [row["concurrency"] for row in own],
                [read(row) for row in own],
                dashed=bool(place),
                colour=colour,
            )
            for colour, (pool, own) in enumerate(by_pool.items())
            for place, (label, read) in enumerate(lines.items())
        ]
        return Figure(name, "lines", title, "concurrency", unit, series)

    rates = {
        "all": lambda row: row["output_tokens_per_s"],
        "goodput": lambda row: row["goodput_tokens_per_s"],
    }
    return [figure("throughput", "Output and goodput", "tokens a second", rates)] + [
        figure(key, title, "ms", {rank: lambda row, k=key, r=rank: row[k][r] for rank in ("p50", "p99")})
        for key, title in _LATENCIES.items()
    ]


def _about_pools(pools: Pools) -> list[Note]:
    empty = ", ".join(f"{pool} ({pools.rules[pool]})" for pool, drawn in pools.requests.items() if not drawn)
    textless = sum(not request.has_text for request in pools.requests.get("tools", ()))
    said = {
        "empty_pool": empty and f"The source has no requests for these pools: {empty}.",
        "flagged": pools.flagged
        and f"{plural(pools.flagged, 'flagged record is', 'flagged records are')} in no pool.",
        "past_context": pools.past_context
        and (
            f"{plural(pools.past_context, 'request is', 'requests are')} past the target's context, "
            "and in no pool."
        ),
        "generated": textless
        and f"Output lengths were forced for {plural(textless, 'tool request')} without text.",
    }
    return [Note(text, kind=kind) for kind, text in said.items() if text and isinstance(text, str)]
