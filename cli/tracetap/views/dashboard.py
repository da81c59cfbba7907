"""The screen of `tracetap top`."""

from collections.abc import Iterable, Iterator

from rich.text import Text

from tracetap.output import cell, printable
from tracetap.views.line import duration, heading, percent, request_line
from tracetap_analysis.activity import ActivitySummary
from tracetap_store.missing import Missing

_SPARKS = " ▁▂▃▄▅▆▇█"
_CUTS = ("p50", "p90", "p99", "max")
_LABELS = {
    "ttft_ms": "ttft",
    "queue_delay_ms": "queue",
    "prefill_dur_ms": "prefill",
    "decode_dur_ms": "decode",
    "itl_p50_ms": "inter-token",
    "e2e_ms": "total",
}
_MAX_REPLICAS = _MAX_GROUPS = 8


def dashboard(
    summary: ActivitySummary, missing: Missing, switched_off: list[str], notice: str, height: int
) -> Text:
    peak = max(summary.history) or 1
    sparks = Text("".join(_SPARKS[-(-count * 8 // peak)] for count in summary.history), "cyan")
    title = Text.assemble(
        ("tracetap top", "bold"), (f"  last {summary.window_s:,.0f} s  {printable(notice)}", "dim")
    )
    lines = [title, *_missing(missing), Text("requests ", "dim") + sparks, _rates(summary)]
    lines += [Text(printable(f"capture is off on {off}"), "bold yellow") for off in switched_off]
    lines += [Text(), *_latencies(summary), Text(), *_engines(summary), Text(), *_groups(summary)]
    lines += [Text("slowest requests", "bold"), heading(next(iter(summary.slowest), None))]
    lines += map(request_line, summary.slowest[: max(0, height - len(lines))])
    return Text("\n", no_wrap=True, overflow="crop").join(lines)


def _row(name: str, cells: Iterable[object], style: str = "") -> Text:
    return Text(f"{printable(name)[-24:]:<24}" + "".join(f"{cell(value):>10}" for value in cells), style)


def _latencies(summary: ActivitySummary) -> Iterator[Text]:
    yield _row("latency", _CUTS, "bold") + Text(
        f"  {summary.flagged} flagged left out" if summary.flagged else "", "dim"
    )
    for name, cuts in summary.latencies.items():
        yield _row(_LABELS[name], (duration(cuts.get(cut)) for cut in _CUTS))


def _engines(summary: ActivitySummary) -> Iterator[Text]:
    yield _row("replica", ("engine", "running", "waiting", "KV", "GPU"), "bold")
    for one in summary.engines[:_MAX_REPLICAS]:
        load = (one["running"], one["waiting"], percent(one["kv_cache_usage"]), percent(one["gpu_util"]))
        yield _row(one["replica"], (one["engine"], *load))
    if (more := len(summary.engines) - _MAX_REPLICAS) > 0:
        yield Text(f"and {more} more", "dim")


def _rates(summary: ActivitySummary) -> Text:
    figures = (
        (f"{summary.requests_per_s:,.1f}", "requests/s"),
        (f"{summary.prompt_tokens_per_s:,.0f}", "tokens in/s"),
        (f"{summary.output_tokens_per_s:,.0f}", "tokens out/s"),
        (percent(summary.cache_hit_ratio), "cached"),
    )
    line = Text("   ").join(Text.assemble((figure, "bold"), " ", unit) for figure, unit in figures)
    return line.append(f"   {summary.failed:,} failed", "bold red" if summary.failed else None)


def _groups(summary: ActivitySummary) -> Iterator[Text]:
    if summary.by:
        yield _row(summary.by, ("requests", "failed", "in/s", "out/s", "p99 ttft"), "bold")
        for one in summary.groups[:_MAX_GROUPS]:
            load = (one["requests"], one["failed"], one["prompt_tokens_per_s"], one["output_tokens_per_s"])
            yield _row(one["name"] or "-", (*load, duration(one["ttft_p99_ms"])))
        yield Text("and more" * (len(summary.groups) > _MAX_GROUPS), "dim")


def _missing(missing: Missing) -> list[Text]:
    style = "bold red" if missing.lost or missing.damage else "yellow"
    lines = [Text(printable(sentence), style) for sentence in missing.sentences()]
    return lines or [Text("no lost captures reported", "green")]
