"""The summary of any set of records: `tracetap report`, and the body of a replay's report."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from tracetap_analysis.aggregates import distribution_sql, unpack_distribution
from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_analysis.reports.timeline import timeline_figures
from tracetap_analysis.slo import Slo
from tracetap_analysis.tally import COLUMNS, LATENCIES, VALUES, Tally, known, sample, tallies_by, tally_of
from tracetap_record.columns import sql_text
from tracetap_record.lengths import INPUT_EDGES_TOKENS
from tracetap_record.row import PHASE_FIELDS
from tracetap_store.table import RowTable, at_once

DEFAULT_GROUPINGS = ("scenario", "client", "replica", "model_version")
MAX_DEFAULT_LABELS = 4
MAX_GROUPS, OTHER_GROUPS = 1000, "(others)"
GROUPS_SHOWN, BARS_SHOWN = 12, 8
_SIZES = ("under 256", "256 to 1k", "1k to 4k", "4k to 16k", "over 16k")
_STATISTICS = ("count", "mean", "p50", "p90", "p95", "p99", "max")


_DESCRIPTIVE_FLAGS = {
    "simulated_engine": "Requests answered by a simulated engine, whose timings come from a model",
    "simulated_arrival": "Requests with simulated arrival times",
}


class Overview:
    def __init__(self, table: RowTable, slo: Slo, by: Sequence[str] = (), *, with_json: bool = True) -> None:
        """`by` names the columns or labels to group by. The default is those with more than one value.

        Only the JSON shows every percentile of every group, so without it the summary is quicker.
        """
        self._table, self._slo, self._is_asked = table, slo, bool(by)
        self._ranked = VALUES if with_json else ("ttft_ms",)
        labels = [f"labels.{label}" for label in list(table.labels)[:MAX_DEFAULT_LABELS]]
        self._groupings = {name.removeprefix("labels."): name for name in by or (*labels, *DEFAULT_GROUPINGS)}
        groups = [
            f"{table.column(name)}::VARCHAR AS group_{n}" for n, name in enumerate(self._groupings.values())
        ]
        table.define(
            "overview", f"SELECT {', '.join([*COLUMNS, 'flags', 'scenario', *groups])} FROM requests"
        )
        self.total: Tally
        self.total, self._queues, *found, flags = at_once(
            partial(tally_of, table, slo, "overview"),
            self._queue_times,
            *(partial(self._tallies, f"group_{number}") for number in range(len(groups))),
            partial(table.value, "SELECT histogram(flag) FROM (SELECT unnest(flags) AS flag FROM overview)"),
        )
        self.flags: dict[str, int] = flags or {}
        self._groups: dict[str, dict[str, Tally]] = {
            name: {label: tally or self.total for label, tally in tallies.items()}
            for name, tallies in zip(self._groupings, found, strict=True)
        }

    def ttft_by_arrival(self) -> list[tuple[float, float]]:
        """Seconds from the first arrival, and TTFT."""
        timed = (one for one in self._sample if one["ttft_ms"] is not None)
        return [(one["at_s"] - self.total.first_s, one["ttft_ms"]) for one in timed]

    @cached_property
    def _sample(self) -> list[dict[str, Any]]:
        return sample(self._table, VALUES | {"at_s": "arrival_s"}, "overview")

    def _tallies(self, group: str) -> Mapping[str, Tally | None]:
        """None stands for the total, if one group holds every request."""
        found = self._table.query(
            f"SELECT {group} AS label FROM overview GROUP BY 1"
            f" ORDER BY count(*) DESC, 1 LIMIT {MAX_GROUPS + 2}"
        )
        largest = [one["label"] for one in found if one["label"] is not None]
        if len(found) <= 1:
            return dict.fromkeys(largest)
        if len(largest) > MAX_GROUPS:
            named = ", ".join(map(sql_text, largest[:MAX_GROUPS]))
            group = f"CASE WHEN {group} NOT IN ({named}) THEN '{OTHER_GROUPS}' ELSE {group} END"
        return tallies_by(self._table, self._slo, group, "overview", self._ranked)

    def _queue_times(self) -> dict[str, dict[str, Any]]:
        """Queue times by scenario and prompt length, the longest first."""
        edges = zip(INPUT_EDGES_TOKENS, _SIZES, strict=False)
        sizes = " ".join(f"WHEN prompt_tokens < {edge} THEN '{size}'" for edge, size in edges)
        size = f"CASE WHEN prompt_tokens IS NULL THEN 'unknown length' {sizes} ELSE '{_SIZES[-1]}' END"
        queue = VALUES["queue_delay_ms"]
        found = self._table.query(
            f"SELECT concat_ws(', ', scenario, {size}) AS kind, {distribution_sql(queue)} AS queue"
            " FROM overview"
            f" WHERE {queue} IS NOT NULL GROUP BY 1 ORDER BY avg({queue}) DESC, 1 LIMIT {MAX_GROUPS}"
        )
        return {one["kind"]: unpack_distribution(one["queue"]) for one in found}

    def report(self, title: str, gpus: int | None = None, *, with_figures: bool = True) -> Report:
        total, summary = self.total, self.total.summary(gpus)
        headline = {
            "requests": total.requests,
            "failed": summary["failed"] or None,
            "arrivals/s": total.arrivals_per_s,
            "p95 TTFT (ms)": summary["ttft_ms"]["p95"],
            "output (tokens/s)": summary["output_tokens_per_s"],
            "goodput (tokens/s)": summary["goodput_tokens_per_s"],
            "goodput per GPU": summary["goodput_tokens_per_s_per_gpu"],
            "met the SLO (%)": percent(total.slo_attainment),
            "cache hits (%)": percent(total.cache_hit_ratio),
        }
        return Report(
            title,
            headline={label: value for label, value in headline.items() if value is not None},
            notes=list(self._notes()),
            tables=[table for table in self._tables() if table.rows],
            figures=[figure for figure in self._figures() if any(figure.drawn())] if with_figures else [],
            data=summary
            | {"arrivals_per_s": total.arrivals_per_s, "flags": self.flags}
            | {"groups": {name: self._summaries(groups) for name, groups in self._groups.items()}}
            | {"queue_by_kind": self._queues},
        )

    def _summaries(self, groups: dict[str, Tally]) -> dict[str, object]:
        return {label: tally.summary(duration_s=self.total.duration_s) for label, tally in groups.items()}

    def _notes(self) -> Iterable[Note]:
        total = self.total
        if total.abandoned:
            text = f"Requests given up before any output: {total.abandoned:,}. Each counts in TTFT and total"
            yield Note(
                f"{text} time with its wait, so the true figures are at least these.", kind="abandoned"
            )
        if left_out := total.flagged - total.abandoned:
            text = f"Flagged records that count as load, but are left out of the latencies: {left_out:,}."
            yield Note(text, kind="flagged")
        for flag, text in _DESCRIPTIVE_FLAGS.items():
            if flag in self.flags:
                yield Note(f"{text}: {self.flags[flag]:,}.", kind=flag)

    def _tables(self) -> Iterable[Table]:
        total = self.total
        names = {"prompt_tokens": "prompt tokens", "output_tokens": "output tokens"}
        names |= {key: f"{name} (ms)" for key, name in (LATENCIES | {"send_lag_ms": "send lag"}).items()}
        summaries = {name: total.values[key].summary() for key, name in names.items()}
        rows = [[name, *(s[key] for key in _STATISTICS)] for name, s in summaries.items() if s["count"]]
        caption = f"Goodput is output tokens a second of requests that met {total.slo} (ms)."
        yield Table(
            "Lengths and times", ["", *_STATISTICS], rows, caption * (total.slo_attainment is not None)
        )
        for name, groups in self._groups.items():
            if len(groups) > 1 or (groups and self._is_asked):
                yield _group_table(name.replace("_", " "), groups, total)
        rows = [[kind, queue["count"], queue["mean"], queue["p95"]] for kind, queue in self._queues.items()]
        yield Table(
            "Longest queues",
            ["kind, prompt tokens", "requests", "mean (ms)", "p95 (ms)"],
            rows[:GROUPS_SHOWN],
        )
        endings = _endings(total)
        rows = [[name, count, percent(count / total.requests)] for name, count in endings.items()]
        yield Table("How requests ended", ["finish reason", "requests", "share (%)"], rows)

    def _figures(self) -> Iterable[Figure]:
        yield from timeline_figures(self._table, self.total, "overview")
        values, endings = self.total.values, _endings(self.total)
        lengths = [Series(name, known(self._sample, f"{name}_tokens")) for name in ("prompt", "output")]
        yield Figure("lengths", "histogram", "Lengths", "tokens", "requests", lengths, log_x=True)
        names = {"first token": "ttft_ms", "per output token": "tpot_ms", "total": "e2e_ms"}
        times = [Series(name, known(self._sample, key)) for name, key in names.items()]
        yield Figure("latency", "cdf", "Latency", "ms", "share of requests", times, log_x=True)
        groups = next((groups for groups in self._groups.values() if len(groups) > 1), {})
        shown = dict(list(({"all": self.total} | groups).items())[:BARS_SHOWN])
        phases = [
            Series(name, list(shown), [tally.values[key].mean for tally in shown.values()])
            for name, key in PHASE_FIELDS.items()
            if values[key].count
        ]
        caption = "The engine's own figures."
        yield Figure("phases", "bars", "Where the time went", "mean (ms)", "", phases, caption, stacked=True)
        queues = {f"{kind} ({queue['count']:,})": queue["mean"] for kind, queue in self._queues.items()}
        waits = [Series("mean", list(queues)[:BARS_SHOWN], list(queues.values())[:BARS_SHOWN])]
        caption = "By scenario and prompt tokens; in brackets, how many."
        yield Figure("queues", "bars", "Which requests queue longest", "mean queue (ms)", "", waits, caption)
        counts = [Series("requests", list(endings), list(endings.values()))]
        yield Figure("finish-reasons", "bars", "Finish reasons", "requests", "", counts)


def _endings(total: Tally) -> dict[str, int]:
    """Finish reasons, with failures split by their kind. Empty for a trace that records none."""
    known = {name: n for name, n in total.finishes.most_common() if name not in ("error", "abort")}
    endings = known | dict(total.failures.most_common())
    return {} if set(endings) == {"unknown"} else endings


def _group_table(name: str, groups: dict[str, Tally], total: Tally) -> Table:
    columns = [name, "requests", "failed", "mean prompt", "mean output", "p50 TTFT (ms)", "p95 TTFT (ms)"]
    rows = [
        [
            *(label, t.requests, t.failures.total()),
            *(t.values["prompt_tokens"].mean, t.values["output_tokens"].mean),
            *(t.values["ttft_ms"].at(50), t.values["ttft_ms"].at(95), t.values["queue_delay_ms"].mean),
            percent(t.cache_hit_ratio),
        ]
        for label, t in list(groups.items())[:GROUPS_SHOWN]
    ]
    remarks = []
    if len(groups) > GROUPS_SHOWN:
        remarks.append(f"The {GROUPS_SHOWN} largest of {len(groups):,}; --json has all.")
    if nameless := total.requests - sum(tally.requests for tally in groups.values()):
        remarks.append(f"Requests with no {name}: {nameless:,}.")
    return Table(f"By {name}", [*columns, "mean queue (ms)", "cache hits (%)"], rows, " ".join(remarks))
