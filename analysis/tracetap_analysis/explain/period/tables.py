"""The figures beside a period's verdict: for each replica, for each sender, and the worst requests."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tracetap_analysis.explain.period.changes import Comparison, Figures
from tracetap_analysis.explain.period.slowdown import PeriodTraffic
from tracetap_analysis.reports import Note, Table, percent
from tracetap_analysis.usage.periods import QUARTER_S
from tracetap_record.times import format_time, format_timestamp, parse_timestamp
from tracetap_store.reader import Requests
from tracetap_store.totals import UnrecordedUsage

MAX_SENDERS, MAX_WORST = 8, 5


def latencies(traffic: PeriodTraffic, by: str) -> list[Figures]:
    """For each value of the SQL `by`. Latencies and KV use are 90th percentiles."""
    figures = (
        f"quantile_cont({column}, 0.9) FILTER ({rows}) AS {prefix}{column}"
        for prefix, rows in (("", "in_window"), ("usual_", "is_usual"))
        for column in (traffic.wait, "tpot_ms", "kv_cache_usage")
    )
    return traffic.table.query(
        f"""SELECT {by} AS replica, count(*) FILTER (in_window) AS requests,
            count(*) FILTER (in_window AND is_slow) AS slow_requests,
            count(*) FILTER (in_window AND engine_failed) AS failed_requests, {", ".join(figures)}
        FROM marked WHERE selected AND (in_window OR is_usual) GROUP BY 1 ORDER BY 1"""
    )


def sender_rows(compared: Comparison, senders: Sequence[Figures]) -> list[dict[str, Any]]:
    def figures(one: Figures, prefix: str, seconds: float) -> dict[str, Any]:
        total_s = sum(other[f"{prefix}ran_s"] or 0 for other in senders)
        prompt, cached = one[f"{prefix}prompt_tokens"], one[f"{prefix}cached_tokens"]
        return {
            f"{prefix}share": (one[f"{prefix}ran_s"] or 0) / total_s if total_s and seconds else None,
            f"{prefix}requests_per_minute": 60 * one[f"{prefix}requests"] / seconds if seconds >= 1 else None,
            f"{prefix}prompt_tokens": prompt,
            f"{prefix}completion_tokens": one[f"{prefix}completion_tokens"],
            f"{prefix}cache_hit_ratio": min(1, cached / prompt) if prompt and cached is not None else None,
        }

    return [
        {"name": one["name"]} | figures(one, "", compared.window_s) | figures(one, "usual_", compared.usual_s)
        for one in senders[:MAX_SENDERS]
    ]


def worst_requests(traffic: PeriodTraffic, since_s: float, until_s: float) -> list[dict[str, Any]]:
    """The selected requests of the period that waited longest."""
    rows = traffic.table.query(
        f"""SELECT file, position, arrival_s, name, replica, ttft_ms, e2e_ms FROM marked
        WHERE selected AND arrival_s >= {since_s} AND arrival_s < {until_s}
            AND ({traffic.wait} IS NOT NULL OR engine_failed)
        ORDER BY is_slow DESC, {traffic.wait} DESC NULLS LAST, arrival_s LIMIT {MAX_WORST}"""
    )
    places = [(row.pop("file"), row.pop("position")) for row in rows]
    # The times let DuckDB skip most files.
    wanted = " OR ".join(f"timestamp = '{format_timestamp(row['arrival_s'])}'" for row in rows) or "false"
    found = traffic.table.stream(
        f"SELECT file, position, trace_id, request_id FROM all_records WHERE {wanted}"
    )
    ids = {(file, position): (trace_id, request_id) for file, position, trace_id, request_id in found}
    return [
        {
            "trace_id": ids[place][0],
            "request_id": ids[place][1],
            "timestamp": format_timestamp(row.pop("arrival_s")),
        }
        | row
        for place, row in zip(places, rows, strict=True)
    ]


def unrecorded_load(requests: Requests, by: str, window_s: tuple[float, float]) -> list[Note]:
    """A warning if requests that opted out or were taken for noise made much of the load."""

    def overlaps(period: str) -> bool:
        return window_s[0] - QUARTER_S < parse_timestamp(period) < window_s[1]

    def name(row: UnrecordedUsage) -> str:
        return f"{by} {row.labels[by]}" if by in row.labels else f"client {row.api_key_hash or '(none)'}"

    hidden_ms, all_ms = Counter[str](), 0
    for manifest in requests.reader.manifests():
        all_ms += sum(busy.request_ms for busy in manifest.busy if overlaps(busy.period))
        for row in manifest.unrecorded:
            # A sample represents the whole, so sampling hides nothing.
            if row.reason != "sampled_out" and overlaps(row.period):
                hidden_ms[name(row)] += row.request_ms
    if not all_ms or hidden_ms.total() < 0.2 * all_ms:
        return []
    text = (
        f"Requests that opted out or counted as noise took {hidden_ms.total() / all_ms:.0%} of all "
        f"request time around then, most of it from {hidden_ms.most_common(1)[0][0]}. "
        "They are not in these figures."
    )
    return [Note(text, "tracetap usage counts them.", "unrecorded_load", is_warning=True)]


def as_tables(data: dict[str, Any], wait: str) -> list[Table]:
    label = {"ttft_ms": "TTFT", "e2e_ms": "total time"}[wait]
    replicas = {
        "requests": ("requests", float),
        "slow_requests": ("slow", float),
        "failed_requests": ("failed", float),
        wait: (f"p90 {label} (ms)", float),
        "tpot_ms": ("p90 per token (ms)", float),
        "kv_cache_usage": ("p90 KV use (%)", percent),
    }
    senders = {
        "share": ("running time (%)", percent),
        "requests_per_minute": ("requests a minute", float),
        "prompt_tokens": ("mean prompt", float),
        "completion_tokens": ("mean reply", float),
        "cache_hit_ratio": ("cached (%)", percent),
    }
    worst = [
        [
            one["trace_id"] or one["request_id"],
            format_time(parse_timestamp(one["timestamp"]))[11:19],
            one["name"],
            one["replica"],
            one[wait],
        ]
        for one in data["worst"]
    ]
    tables = [
        _beside_usual("Replicas", "replica", "replica", data["replicas"], replicas),
        _beside_usual("Senders", data["by"], "name", data["groups"], senders),
        Table("Worst requests", ["trace id", "UTC", data["by"], "replica", f"{label} (ms)"], worst),
    ]
    return [table for table in tables if table.rows]


def _beside_usual(title: str, heading: str, key: str, rows: list[Figures], columns: dict[str, Any]) -> Table:
    """Each cell holds a figure, and the usual one in brackets. Columns without any value are left out."""

    def number(value: float | None, name: str) -> str:
        if value is None:
            return "-"
        value = columns[name][1](value)
        return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"

    def cell(row: Figures, name: str) -> str:
        usual = row.get(f"usual_{name}")
        return number(row[name], name) + ("" if usual is None else f" ({number(usual, name)})")

    known = [name for name in columns if any(row[name] is not None for row in rows)]
    return Table(
        f"{title} (usual in brackets)",
        [heading, *(columns[name][0] for name in known)],
        [[row[key], *(cell(row, name) for name in known)] for row in rows],
    )
