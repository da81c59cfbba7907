"""The screen of `tracetap top`."""

from rich.columns import Columns
from rich.console import Group
from rich.text import Text

from tracetap.output import printable, table
from tracetap.views.line import duration, heading, percent, request_line
from tracetap_exporters.activity import Summary

_SPARKS = " ▁▂▃▄▅▆▇█"
_LINES_ABOVE_SLOWEST = 20


def dashboard(summary: Summary, losses: dict[str, int], notice: str, height: int) -> Group:
    title = Text.assemble(("tracetap top", "bold"), (f"  last {summary.window_s:g} s  ", "dim"))
    peak = max(summary.history) or 1
    sparks = "".join(_SPARKS[-(-count * 8 // peak)] for count in summary.history)
    latencies = table(
        [
            f"latency ({summary.flagged} flagged left out)" if summary.flagged else "latency",
            "p50",
            "p90",
            "p99",
            "max",
        ],
        [
            [name.replace("_", "-"), *(duration(cuts.get(cut)) for cut in ("p50", "p90", "p99", "max"))]
            for name, cuts in summary.latency_ms.items()
        ],
    )
    engines = table(
        ["replica", "engine", "running", "waiting", "KV", "GPU"],
        [
            [
                e["replica"],
                e["engine"],
                e["running"],
                e["waiting"],
                percent(e["kv_cache_usage"]),
                percent(e["gpu_util"]),
            ]
            for e in summary.engines[:6]
        ],
    )
    slowest = [request_line(record) for record in summary.slowest[: max(3, height - _LINES_ABOVE_SLOWEST)]]
    lines = Text("\n", no_wrap=True, overflow="ellipsis")
    return Group(
        lines.join([title + Text(sparks, "cyan"), _rates(summary), _losses(losses)]),
        Columns([latencies, engines], padding=(0, 3)),
        lines.join([Text("slowest requests", "bold"), heading(), *slowest, Text(printable(notice), "dim")]),
    )


def _rates(summary: Summary) -> Text:
    figures = (
        (f"{summary.requests_per_s:,.1f}", "requests/s"),
        (f"{summary.prompt_tokens_per_s:,.0f}", "tokens in/s"),
        (f"{summary.completion_tokens_per_s:,.0f}", "tokens out/s"),
        (percent(summary.cache_hit_ratio), "cached"),
    )
    line = Text("   ").join(Text.assemble((figure, "bold"), " ", unit) for figure, unit in figures)
    return line.append(f"   {summary.failed:,} failed", "bold red" if summary.failed else None)


def _losses(losses: dict[str, int]) -> Text:
    if not losses:
        return Text("no lost captures reported", "green")
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(losses.items()))
    return Text(printable(f"lost captures: {reasons}"), "bold red")
