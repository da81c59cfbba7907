"""A suite's fixed metrics, files of them, and the report that compares a run with such a file."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from tracetap_analysis.figures import Figure, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_store.documents import read_document, write_document

BASELINES_VERSION = 1
BUILT_IN = Path(__file__).with_name("baselines.json")
METRICS = {
    "requests": "requests",
    "failed": "failed",
    "ttft_ms.p50": "TTFT p50 (ms)",
    "ttft_ms.p95": "TTFT p95 (ms)",
    "tpot_ms.p50": "time per output token p50 (ms)",
    "tpot_ms.p95": "time per output token p95 (ms)",
    "e2e_ms.p50": "total time p50 (ms)",
    "e2e_ms.p95": "total time p95 (ms)",
    "output_tokens_per_s": "output tokens/s",
    "goodput_tokens_per_s": "goodput (tokens/s)",
    "slo_attainment": "share that met the SLO",
    "cache_hit_ratio": "cache hit ratio",
}


class Score(BaseModel):
    suite: str
    version: int
    subject: str
    speed: float
    slo: str
    metrics: dict[str, int | float | None]


class Baselines(BaseModel):
    version: int = BASELINES_VERSION
    scores: list[Score]

    def save(self, path: Path) -> None:
        write_document(path, self)

    def comparable_with(self, score: Score) -> Score | None:
        key = (score.suite, score.version, score.speed)
        return next((one for one in self.scores if (one.suite, one.version, one.speed) == key), None)


def read_baselines(path: Path | None) -> Baselines:
    return read_document(path or BUILT_IN, Baselines, BASELINES_VERSION)


def suite_report(scores: Sequence[Score], baselines: Baselines, notes: list[Note]) -> Report:
    pairs = [(score, baselines.comparable_with(score)) for score in scores]
    alone = [
        Note(f"There is no baseline for {score.suite} version {score.version} at speed {score.speed:g}.")
        for score, baseline in pairs
        if not baseline
    ]
    return Report(
        title="Standard workloads",
        notes=[*notes, *alone],
        tables=[_table(*pair) for pair in pairs],
        figures=[_figure(*pair) for pair in pairs],
        data={
            "suites": [score.model_dump() | {"baseline": base and base.model_dump()} for score, base in pairs]
        },
    )


def _table(score: Score, baseline: Score | None) -> Table:
    rows = []
    for name, label in METRICS.items():
        value, base = score.metrics[name], baseline.metrics.get(name) if baseline else None
        rows.append([label, value, base, percent(value / base - 1) if base and value is not None else None])
    title = f"{score.suite}, version {score.version}: {score.subject}"
    caption = f"SLO: {score.slo}." + (f" Baseline: {baseline.subject}." if baseline else "")
    return Table(title, ("metric", "this run", "baseline", "change (%)"), rows, caption)


def _figure(score: Score, baseline: Score | None) -> Figure:
    series = []
    for label, one in (("this run", score), ("baseline", baseline)):
        times = (
            {METRICS[n]: ms for n, ms in one.metrics.items() if "_ms." in n and n in METRICS and ms}
            if one
            else {}
        )
        series.append(Series(label, list(times), list(times.values())))
    return Figure(score.suite, "bars", f"Latency on {score.suite}", "ms", "", series, log_x=True)
