"""What any set of records amounts to: `tracetap report`, and the body of a replay's report."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_analysis.reports.timeline import Timeline
from tracetap_analysis.slo import Slo
from tracetap_analysis.tally import LATENCIES, Measured, Tally
from tracetap_record import fields
from tracetap_record.errors import TracetapError
from tracetap_record.lengths import INPUT_EDGES_TOKENS
from tracetap_record.record import Record

# For each grouping, the fields that name a record's group: the first that it has.
GROUPINGS = {
    "scenario": ("scenario",),
    "client": ("client.api_key_hash", "client.user_hash", "client.sdk_version"),
    "replica": ("engine.replica",),
    "model_version": ("model_version",),
    "model": ("model",),
    "sdk": ("client.sdk_version",),
    "region": ("client.region",),
}
DEFAULT_GROUPINGS = ("scenario", "client", "replica", "model_version")
MAX_GROUPS, OTHER_GROUPS = 1000, "(others)"
GROUPS_SHOWN, BARS_SHOWN = 12, 8
GROUP_KEPT_VALUES = 10_000
_SIZES = ("under 256", "256 to 1k", "1k to 4k", "4k to 16k", "over 16k")
_PHASES = {"queue": "queue_delay_ms", "prefill": "prefill_dur_ms", "decode": "decode_dur_ms"}
_STATISTICS = ("count", "mean", "p50", "p90", "p95", "p99", "max")


def parse_groupings(text: str | None) -> Sequence[str]:
    names = (text or "").lower().replace("-", "_").replace(",", " ").split()
    if unknown := [name for name in names if name not in GROUPINGS]:
        raise TracetapError(f"Cannot group by '{unknown[0]}'. --by takes: {', '.join(GROUPINGS)}.")
    return names or DEFAULT_GROUPINGS


class Overview:
    def __init__(self, slo: Slo, groupings: Sequence[str] = DEFAULT_GROUPINGS) -> None:
        self.total, self.timeline = Tally(slo), Timeline()
        self._groups: dict[str, dict[str, Tally]] = {name: {} for name in groupings}
        self._kinds: dict[str, Tally] = {}  # by scenario and prompt length, where the queue time is known
        self._flags: Counter[str] = Counter()

    def add(self, record: Record) -> None:
        request = Measured(record)
        self.total.add(request)
        self.timeline.add(request)
        self._flags.update(record.get("flags") or ())
        for name, groups in self._groups.items():
            if label := next(filter(None, (fields.lookup(record, path) for path in GROUPINGS[name])), None):
                self._group(groups, str(label)).add(request)
        if "queue_delay_ms" in request.values:
            size = _SIZES[bisect_right(INPUT_EDGES_TOKENS, request.values.get("prompt_tokens", 0))]
            size = size if "prompt_tokens" in request.values else "unknown length"
            self._group(self._kinds, ", ".join(filter(None, (record.get("scenario"), size)))).add(request)

    def _group(self, groups: dict[str, Tally], label: str) -> Tally:
        label = label if label in groups or len(groups) < MAX_GROUPS else OTHER_GROUPS
        if label not in groups:
            groups[label] = Tally(self.total.slo, GROUP_KEPT_VALUES)
        return groups[label]

    def report(self, title: str, gpus: int | None = None) -> Report:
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
        kinds = _sorted(self._kinds, "queue_delay_ms")
        return Report(
            title,
            headline={label: value for label, value in headline.items() if value is not None},
            notes=list(self._notes()),
            tables=[table for table in self._tables(kinds) if table.rows],
            figures=[*self.timeline.figures(), *(f for f in self._figures(kinds) if any(f.drawn()))],
            data=summary
            | {"arrivals_per_s": total.arrivals_per_s, "flags": dict(self._flags)}
            | {"groups": {name: self._summaries(groups) for name, groups in self._groups.items()}}
            | {"queue_by_kind": {label: t.values["queue_delay_ms"].summary() for label, t in kinds.items()}},
        )

    def _summaries(self, groups: dict[str, Tally]) -> dict[str, object]:
        return {label: t.summary(duration_s=self.total.duration_s) for label, t in _sorted(groups).items()}

    def _notes(self) -> Iterable[Note]:
        total = self.total
        if total.flagged:
            text = f"{total.flagged:,} flagged records count as load, but are left out of the latencies."
            yield Note(text, kind="flagged")
        for flag, text in (
            ("simulated_engine", "were answered by a simulated engine, whose timings come from a model."),
            ("simulated_arrival", "have simulated arrival times."),
        ):
            if self._flags[flag]:
                yield Note(f"{self._flags[flag]:,} requests {text}", kind=flag)

    def _tables(self, kinds: dict[str, Tally]) -> Iterable[Table]:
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
            if len(groups) > 1 or (groups and tuple(self._groups) != DEFAULT_GROUPINGS):
                yield _group_table(name.replace("_", " "), groups, total)
        queues = {label: tally.values["queue_delay_ms"] for label, tally in kinds.items()}
        rows = [[label, queue.count, queue.mean, queue.at(95)] for label, queue in queues.items()]
        yield Table(
            "Longest queues",
            ["kind, prompt tokens", "requests", "mean (ms)", "p95 (ms)"],
            rows[:GROUPS_SHOWN],
        )
        endings = _endings(total)
        rows = [[name, count, percent(count / total.requests)] for name, count in endings.items()]
        yield Table("How requests ended", ["finish reason", "requests", "share (%)"], rows)

    def _figures(self, kinds: dict[str, Tally]) -> Iterable[Figure]:
        values, endings = self.total.values, _endings(self.total)
        lengths = [Series(name, values[f"{name}_tokens"].kept) for name in ("prompt", "output")]
        yield Figure("lengths", "histogram", "Lengths", "tokens", "requests", lengths, log_x=True)
        names = {"first token": "ttft_ms", "per output token": "tpot_ms", "total": "e2e_ms"}
        times = [Series(name, values[key].kept) for name, key in names.items()]
        yield Figure("latency", "cdf", "Latency", "ms", "share of requests", times, log_x=True)
        groups = next((groups for groups in self._groups.values() if len(groups) > 1), {})
        shown = dict(list(({"all": self.total} | _sorted(groups)).items())[:BARS_SHOWN])
        phases = [
            Series(name, list(shown), [tally.values[key].mean for tally in shown.values()])
            for name, key in _PHASES.items()
            if values[key].count
        ]
        caption = "The engine's own figures."
        yield Figure("phases", "bars", "Where the time went", "mean (ms)", "", phases, caption, stacked=True)
        queues = {f"{k} ({t.requests:,})": t.values["queue_delay_ms"].mean for k, t in kinds.items()}
        waits = [Series("mean", list(queues)[:BARS_SHOWN], list(queues.values())[:BARS_SHOWN])]
        caption = "By scenario and prompt tokens; in brackets, how many."
        yield Figure("queues", "bars", "Which requests queue longest", "mean queue (ms)", "", waits, caption)
        counts = [Series("requests", list(endings), list(endings.values()))]
        yield Figure("finish-reasons", "bars", "Finish reasons", "requests", "", counts)


def _sorted(groups: dict[str, Tally], by: str | None = None) -> dict[str, Tally]:
    """The highest mean of a value first, or else the most requests."""
    return dict(sorted(groups.items(), key=lambda g: -(g[1].values[by].mean or 0) if by else -g[1].requests))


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
        for label, t in list(_sorted(groups).items())[:GROUPS_SHOWN]
    ]
    remarks = []
    if len(groups) > GROUPS_SHOWN:
        remarks.append(f"The {GROUPS_SHOWN} largest of {len(groups):,}; --json has all.")
    if nameless := total.requests - sum(tally.requests for tally in groups.values()):
        remarks.append(f"{nameless:,} requests name no {name}.")
    return Table(f"By {name}", [*columns, "mean queue (ms)", "cache hits (%)"], rows, " ".join(remarks))
