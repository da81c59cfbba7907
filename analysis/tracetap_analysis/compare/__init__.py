"""`tracetap compare`: how two sets of records differ in behaviour and in speed, and why."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from tracetap_analysis.compare.diagnoses import diagnose
from tracetap_analysis.compare.intervals import IntervalEstimate, mean, rank
from tracetap_analysis.compare.limits import Limits
from tracetap_analysis.compare.sides import MIN_CACHED_SHARE, SPLITS, Side
from tracetap_analysis.compare.verdict import Judgement, match_requests
from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_analysis.reports.missing import say_what_is_missing
from tracetap_analysis.slo import Slo
from tracetap_record.progress import Progress, no_progress
from tracetap_record.selection import Selection
from tracetap_store.reader import EVERYTHING, open_requests
from tracetap_store.runs import read_run

_STATISTICS = {"mean": mean, "p50": rank(50), "p95": rank(95), "p99": rank(99)}
_MEASURES = {
    "ttft_ms": ("TTFT (ms)", ("p50", "p95", "p99")),
    "tpot_ms": ("time per output token (ms)", ("p50", "p95")),
    "e2e_ms": ("total time (ms)", ("p50", "p95")),
    "queue_delay_ms": ("queue (ms)", ("mean",)),
    "prefill_dur_ms": ("prefill (ms)", ("mean",)),
    "decode_dur_ms": ("decode (ms)", ("mean",)),
    "prompt_tokens": ("prompt tokens", ("mean",)),
    "output_tokens": ("output tokens", ("mean",)),
}
_CAPTIONS = {
    "all": "In brackets: 95% confidence intervals. A * marks a difference whose interval leaves out 0.",
    "cached": f"At least {MIN_CACHED_SHARE:.0%} of the prompt came from the cache.",
}


@dataclass(frozen=True, slots=True)
class _Row:
    key: str
    label: str
    a: IntervalEstimate
    b: IntervalEstimate
    scale: int = 1

    def cells(self) -> list[str | None]:
        difference = self.b - self.a
        is_relative = self.a.value and self.b.value is not None
        change = f"{(difference.value or 0) / (self.a.value or 1):+.0%}" if is_relative else ""
        marked = change + " *" * difference.excludes_zero
        return [self.label, *(one.spell(self.scale) for one in (self.a, self.b, difference)), marked]

    def json(self) -> dict[str, Any]:
        difference = self.b - self.a
        sides = {"a": self.a.json(), "b": self.b.json(), "difference": difference.json()}
        return sides | {"is_significant": difference.excludes_zero}


def compare(
    data_a: str,
    data_b: str,
    hub: Path,
    slo: Slo,
    gpus: int | None = None,
    progress: Progress = no_progress,
    *,
    limits: Limits | None = None,
    with_texts: bool = False,
    selection: Selection = EVERYTHING,
) -> Report:
    """With `with_texts`, the report quotes the replies of the worst pairs."""
    runs = {"A": read_run(data_a), "B": read_run(data_b)}

    def side_of(label: str, data: str) -> Side:
        # A run has its own times and ids, so when it is compared with a capture, only --where applies to it.
        is_the_run = runs[label] and not all(runs.values())
        chosen = replace(EVERYTHING, where=selection.where) if is_the_run else selection
        return Side(label, open_requests(data, chosen, hub, progress), runs[label], slo, progress)

    a, b = side_of("A", data_a), side_of("B", data_b)
    rows = {split: _rows(a, b, split) for split in SPLITS}
    # A is the reference, unless it is plainly a run and B is not.
    is_swapped = (a.run or a.is_replay) and not (b.run or b.is_replay)
    reference, run = (b, a) if is_swapped else (a, b)
    pairs = match_requests(reference, run)
    judgement = Judgement(reference, run, pairs, limits or Limits())
    findings = diagnose(reference, run)
    tables = [*judgement.tables(with_texts), _totals(a, b, gpus)]
    for split in (split for split in SPLITS if all(side.counts[split] for side in (a, b))):
        columns = ["", *(f"{s.label} (n = {s.counts[split]:,})" for s in (a, b)), "B − A", "change"]
        cells = [row.cells() for row in rows[split]]
        tables.append(Table(f"{split.title()} requests", columns, cells, _CAPTIONS.get(split, "")))
    report = Report(
        "Comparison",
        f"A: {a.info.name} · B: {b.info.name}",
        headline=judgement.headline(),
        notes=[
            *judgement.notes(),
            *(findings or [Note("None of the known causes of a misleading run was found.")]),
            *_gaps(a, b),
        ],
        tables=tables,
        figures=[figure for figure in _figures(a, b, rows) if any(figure.drawn())],
        facts={side.label: side.info.content_hash for side in (a, b)},
        data=judgement.json()
        | {side.label.lower(): {"data": side.info.name, **side.total.summary(gpus)} for side in (a, b)}
        | {"splits": {split: _split_json(a, b, split, rows[split]) for split in SPLITS}}
        | {"diagnoses": [asdict(finding) for finding in findings]},
    )
    for side in (b, a):
        say_what_is_missing(report, side.requests, side.label)
    return report


def _rows(a: Side, b: Side, split: str) -> list[_Row]:
    rows = [
        _Row(f"{key}.{name}", f"{name} {label}", *(s.estimate(key, _STATISTICS[name], split) for s in (a, b)))  # type: ignore[arg-type]
        for key, (label, names) in _MEASURES.items()
        for name in names
    ]
    if split == "all":
        rows.append(_Row("cache_hit_ratio", "cache hits (%)", a.hit_ratio, b.hit_ratio, scale=100))
    return [row for row in rows if row.a.value is not None or row.b.value is not None]


def _split_json(a: Side, b: Side, split: str, rows: list[_Row]) -> dict[str, Any]:
    counts = {"a": a.counts[split], "b": b.counts[split]}
    return {"requests": counts, **{row.key: row.json() for row in rows}}


def _totals(a: Side, b: Side, gpus: int | None) -> Table:
    def column(side: Side) -> dict[str, object]:
        summary = side.total.summary(gpus)
        return {
            "requests": summary["requests"],
            "errors and aborts": summary["failed"],
            "left out of latencies": summary["flagged"],
            "duration (s)": summary["duration_s"],
            "arrivals a second": side.total.arrivals_per_s,
            "output (tokens/s)": summary["output_tokens_per_s"],
            "goodput (tokens/s)": summary["goodput_tokens_per_s"],
            "goodput per GPU": summary["goodput_tokens_per_s_per_gpu"],
            "met the SLO (%)": percent(summary["slo_attainment"]),
        }

    left, right = column(a), column(b)
    rows = [[name, left[name], right[name]] for name in left if (left[name], right[name]) != (None, None)]
    return Table("Totals", ["", "A", "B"], rows, f"The SLO is {a.total.slo} (ms).")


def _gaps(a: Side, b: Side) -> list[Note]:
    """Say what could not be compared, so that its absence is not mistaken for agreement."""
    lacks = {"queue times": "queue_delay_ms", "TTFT": "ttft_ms"}
    found = []
    for side in (a, b):
        missing = [name for name, key in lacks.items() if not side.total.values[key].count]
        missing += ["cached-token counts"] * (side.total.cache_hit_ratio is None)
        if missing:
            found.append(
                Note(f"{side.label} has no {', '.join(missing)}: those were not compared.", kind="unknown")
            )
    return found


def _figures(a: Side, b: Side, rows: dict[str, list[_Row]]) -> list[Figure]:
    def spread(key: str, title: str) -> Figure:
        series = [Series(side.label, side.values(key)) for side in (a, b)]
        return Figure(key, "cdf", title, "ms", "share of requests", series, log_x=True)

    def bars(name: str, title: str, chosen: dict[str, _Row]) -> Figure:
        series = []
        for label in "ab":
            known = {k: one for k, row in chosen.items() if (one := getattr(row, label)).value is not None}
            values, lows, highs = (
                [getattr(e, part) or e.value for e in known.values()] for part in ("value", "low", "high")
            )
            series.append(Series(label.upper(), list(known), values, lows, highs, colour="ab".index(label)))
        return Figure(name, "bars", title, "ms", "", series, "Whiskers are 95% confidence intervals.")

    medians = {split: row for split in SPLITS for row in rows[split] if row.key == "ttft_ms.p50"}
    phases = {row.key.partition("_")[0]: row for row in rows["all"] if row.key.endswith("_ms.mean")}
    return [
        spread("ttft_ms", "Time to first token"),
        spread("e2e_ms", "Total time"),
        bars("ttft-by-cache", "Median time to first token, by cache hit", medians),
        bars("phases", "Where the time went, on average", phases),
    ]
