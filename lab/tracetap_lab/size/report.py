"""The tables and JSON of `tracetap size`."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent, short_name
from tracetap_lab.simulate.caveats import profile_caveats, unchecked_caveats
from tracetap_lab.simulate.extrapolation import range_text
from tracetap_lab.simulate.report import describe_replicas
from tracetap_lab.simulate.summary import run_spans_s, succeeded
from tracetap_lab.simulate.traffic import Traffic
from tracetap_lab.size.limits import CHANGES, Headroom
from tracetap_lab.size.search import Layout
from tracetap_lab.size.study import HOUR_S, Sizing
from tracetap_record.plurals import plural
from tracetap_record.rounding import rounded
from tracetap_record.times import format_timestamp

_PRICES = ("cost_per_hour", "cost_per_million_tokens", "cost_per_million_output_tokens")


def size_report(sizing: Sizing, data_arguments: Sequence[str]) -> Report:
    """`data_arguments` name the sources and selection as `replay` takes them."""
    question, workload = sizing.question, sizing.workload
    layouts = [_layout_json(sizing, layout) for layout in sizing.layouts]
    unchecked = {"split_pools": sizing.split_pools, "cpu_cache": sizing.cpu_cache}
    options = {
        name: one and _layout_json(sizing, one) | {"checked": False} for name, one in unchecked.items()
    }
    report = Report(
        title=f"GPUs needed for {short_name(workload.name)}",
        subtitle=f"{100 * question.attain:g}% of the requests must meet {question.slo}"
        + f", with {question.growth:g} times the traffic" * (question.growth != 1)
        + ".",
        caveats=list(_caveats(sizing)),
        notes=[*workload.notes(), *sizing.notes, *_notes(sizing)],
        data={
            "data": workload.name,
            "slo": asdict(question.slo),
            "attain": question.attain,
            "growth": question.growth,
            "simulated_requests": len(sizing.traffic.requests),
            "best": None,
            "runners_up": layouts[1:],
            "extrapolation": sizing.extrapolation and sizing.extrapolation.json(),
            **options,
            "hours": [_hour_json(sizing, *hour) for hour in sizing.hours],
            "replay": None,
        },
    )
    if not (headroom := sizing.headroom):
        report.headline = {"GPUs": "no layout meets the SLO"}
        return report
    best = layouts[0] | {
        "gpus_range": sizing.gpus_range or None,
        "limit": headroom.limit,
        "headroom": headroom.factor - 1,
        "limit_test": asdict(headroom),
    }
    report.data |= {"best": best, "replay": _replay_command(sizing, data_arguments)}
    report.headline = _headline(sizing, best, headroom) | {"confirm with": report.data["replay"]}
    report.tables = [table for table in _tables(sizing, headroom, report.data["hours"]) if table.rows]
    hours = [hour.start_s / HOUR_S for hour in sizing.hours]
    needed = Series(
        "replicas", [*hours, hours[-1] + 1], [hour.replicas for hour in (*sizing.hours, sizing.hours[-1])]
    )
    report.figures = [
        Figure("replicas-by-hour", "steps", "Replicas needed", "hours", "replicas", [needed], wide=True)
    ]
    return report


def _layout_json(sizing: Sizing, layout: Layout) -> dict[str, Any]:
    cluster, phases, price = layout.cluster, layout.phases, sizing.question.price_per_gpu_hour
    judged, gpu_hours = succeeded(sizing.traffic.requests), cluster.gpus * sizing.workload.span_s / HOUR_S
    # The GPUs run for the whole trace, quiet hours included, and serve all of its tokens.
    prompt, output = sizing.question.load_factor * sizing.recorded_tokens / 1e6
    costs = (cluster.gpus, gpu_hours / (prompt + output), gpu_hours / output)
    return {
        "gpus": cluster.gpus,
        "replicas": cluster.replicas,
        "prefill_replicas": cluster.prefill_replicas,
        "cpu_cache_tokens": cluster.cpu_cache_tokens,
        "tensor_parallel": cluster.profile.tensor_parallel,
        "routing": cluster.routing,
        "profile": cluster.profile.name,
        "met_slo": layout.met_slo,
        "ttft_p95_ms": float(np.percentile(phases.ttft_ms[judged], 95)),
        "tpot_p95_ms": float(np.percentile(phases.tpot_ms[judged], 95)),
        "cache_hit_ratio": float(phases.cached_tokens.sum() / phases.prompt_tokens.sum()),
        "gpu_hours_per_million_tokens": float(costs[1]),
        **{
            name: None if price is None else float(price * cost)
            for name, cost in zip(_PRICES, costs, strict=True)
        },
    }


def _hour_json(sizing: Sizing, start_s: float, requests: int, replicas: int | None) -> dict[str, Any]:
    return {
        "start": format_timestamp(sizing.workload.start_s + start_s),
        "recorded_requests": requests,
        "replicas": replicas,
        "gpus": replicas and replicas * sizing.layouts[0].cluster.profile.tensor_parallel,
    }


def _headline(sizing: Sizing, best: dict[str, Any], headroom: Headroom) -> dict[str, object]:
    gpus = f"{best['gpus']:,}"
    if sizing.gpus_range:
        low, high = sizing.gpus_range
        ends = f"{low:,} or more, perhaps no number is enough" if math.isinf(high) else f"{low:,} to {high:,}"
        gpus = f"{gpus} at both ends of the range" if low == high else f"{ends} (best estimate {gpus})"
    headline: dict[str, object] = {
        "GPUs": gpus,
        "layout": "{replicas} × TP{tensor_parallel}, {routing} routing ({profile})".format_map(best),
        "SLO met (%)": percent(best["met_slo"]),
        "limited by": headroom.limit or "nothing at this load",
        "headroom": f"{'over ' * (headroom.failing_factor is None)}{headroom.factor - 1:.0%} more traffic",
    }
    if sizing.question.price_per_gpu_hour is None:
        return headline | {"GPU-hours for a million tokens": best["gpu_hours_per_million_tokens"]}
    hourly, each, output = (range_text([best[name]]) for name in _PRICES)
    return headline | {
        "cost for a million tokens": f"{each} ({output} for output tokens alone; {hourly} an hour)"
    }


def _tables(sizing: Sizing, headroom: Headroom, hours: list[dict[str, Any]]) -> Iterator[Table]:
    has_several = len({profile.family or profile.name for profile in sizing.profiles}) > 1

    def row(layout: Layout) -> list[object]:
        facts, cluster = _layout_json(sizing, layout), layout.cluster
        name = f"{describe_replicas(cluster)} × TP{facts['tensor_parallel']}"
        name += f" + {cluster.cpu_cache_tokens:,} tokens in CPU" * bool(cluster.cpu_cache_tokens)
        name += f" {cluster.profile.name}" * (has_several or " as TP" in cluster.profile.name)
        figures = (percent(layout.met_slo), facts["ttft_p95_ms"], facts["tpot_p95_ms"])
        return [cluster.gpus, name, cluster.routing, *figures, percent(facts["cache_hit_ratio"])]

    columns = (
        "GPUs",
        "replicas",
        "routing",
        "SLO met (%)",
        "TTFT p95 (ms)",
        "per token p95 (ms)",
        "cache hits (%)",
    )
    yield Table("The best layout and the runners-up", columns, list(map(row, sizing.layouts)))
    yield Table(
        "Other designs, not checked against a real engine",
        columns,
        [row(layout) for layout in (sizing.split_pools, sizing.cpu_cache) if layout],
        "They use the best layout's size and routing, and are never chosen as the answer.",
    )
    if headroom.failing_factor:
        yield Table(
            f"What limits it, at {headroom.failing_factor:.2f} times the traffic",
            ("limit", "change", "SLO met (%)"),
            [
                ["-", "none", percent(headroom.met_slo)],
                *([name, CHANGES[name], percent(share)] for name, share in headroom.met_slo_with.items()),
            ],
            "In the stretch with the most misses. The change that helps most names the limit.",
        )
    yield Table(
        "Replicas needed, hour by hour",
        ("from (UTC)", "recorded requests", "replicas", "GPUs"),
        [
            [
                hour["start"][:16].replace("T", " "),
                hour["recorded_requests"],
                hour["replicas"] or "SLO missed",
                hour["gpus"],
            ]
            for hour in hours
        ],
        "Each hour starts with an empty cache. Hours without requests are left out.",
    )


def _caveats(sizing: Sizing) -> Iterator[Note]:
    question = sizing.question
    if not sizing.layouts:
        if sizing.best_possible < question.attain:
            text = (
                f"No number of GPUs meets the SLO: at most {sizing.best_possible:.0%} of the requests would."
            )
            yield Note(text, "Loosen --slo or --attain, or try a faster profile.", "slo_not_met", True)
        else:
            text = f"No layout of up to {plural(question.max_gpus, 'GPU')} meets the SLO."
            yield Note(text, "Loosen --slo or --attain, or raise --max-gpus.", "slo_not_met", True)
    if sizing.extrapolation:
        yield sizing.extrapolation.note(has_ranges=bool(sizing.layouts))
    used = [layout.cluster.profile for layout in sizing.layouts[:1]] or sizing.profiles
    yield from profile_caveats(used, sizing.traffic)


def _notes(sizing: Sizing) -> Iterator[Note]:
    question, recorded = sizing.question, Traffic.of(sizing.workload)
    if question.sample_rate < 1:
        text = f"The capture was sampled, so its load is multiplied by {rounded(1 / question.sample_rate)}."
        yield Note(text, kind="sampled", is_warning=True)
    if sizing.is_cut:
        text = f"The answer is for the data's busiest stretch, of {len(sizing.traffic.requests):,} requests."
        yield Note(text, kind="busiest_stretch")
    if failed := int((~succeeded(recorded.requests)).sum()):
        yield Note(f"Requests that failed in the data count as load, but not against the SLO: {failed:,}.")
    if not sizing.layouts:
        return
    best = sizing.layouts[0].cluster
    if (peak := max(hour.replicas or 0 for hour in sizing.hours)) > best.replicas:
        text = f"The SLO is met over the whole trace. To meet it in every hour takes {peak:,} replicas."
        yield Note(text, kind="peak_hour", is_warning=True)
    if not sizing.split_pools:
        yield Note("No layout with separate prefill and decode pools was found that meets the SLO.")
    if not sizing.cpu_cache and not any(request.blocks for request in recorded.requests):
        yield Note("A CPU cache tier was not tried, because the data has no prefix hashes.")
    yield from unchecked_caveats(*(one.cluster for one in (sizing.split_pools, sizing.cpu_cache) if one))


def _replay_command(sizing: Sizing, data_arguments: Sequence[str]) -> str:
    factor, words = sizing.question.load_factor, ["tracetap", "replay", *data_arguments, "--target", "URL"]
    if factor != 1:
        words += (
            ["--sessions", str(_runs_in_flight(sizing))]
            if sizing.traffic.waits
            else ["--speed", f"{factor:g}"]
        )
    return shlex.join(
        [*words, "--slo", str(sizing.question.slo), "--gpus", str(sizing.layouts[0].cluster.gpus)]
    )


def _runs_in_flight(sizing: Sizing) -> int:
    """The most agent runs that overlapped in the best layout's simulation."""
    starts_s, ends_s = map(np.sort, run_spans_s(sizing.traffic, sizing.layouts[0].phases, with_single=True))
    return int((np.arange(1, len(starts_s) + 1) - np.searchsorted(ends_s, starts_s)).max())
