"""The highest speed that a target sustains: double it until it fails, then bisect."""

import math
import statistics
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from tracetap_analysis.figures import Figure, Mark, Series
from tracetap_analysis.reports import Note, Report, Table, percent
from tracetap_lab.replay.notes import is_lag_too_high
from tracetap_lab.replay.results import CONTEXT_OVERFLOW, Results

MIN_ATTAINMENT = 0.9
MAX_FAILED_SHARE = 0.01
# A queue is growing if the last third of a step waits this much longer than the first.
GROWTH_FACTOR, GROWTH_MS = 2, 250
MAX_STRETCH, STRETCH_SLACK_S = 1.25, 1  # Turns that wait for their replies slow the load down.
PRECISION = 1.12  # between the highest speed that held and the lowest that did not
MAX_HALVINGS = 3
SHORTEST_LOAD_S = 1  # A load that takes less is a burst, and says nothing about a lasting rate.
GENERATOR = "the generator lagged"


class Step:
    def __init__(self, speed: float, played_s: float, results: Results) -> None:
        self.speed, self.played_s, self.results = speed, played_s, results
        self.tally = results.overview.total

    @cached_property
    def fault(self) -> str | None:
        """Why the speed was not sustained. A prompt that is too long at any speed does not count."""
        tally = self.tally
        too_long = tally.failures[CONTEXT_OVERFLOW]
        fitting = max(1, tally.requests - too_long)
        if tally.failures.total() - too_long > MAX_FAILED_SHARE * fitting:
            return "requests failed"
        if tally.slo_attainment is not None and tally.met_slo < MIN_ATTAINMENT * (tally.judged - too_long):
            return "missed the SLO"
        if _is_growing(self.results.overview.ttft_by_arrival()):
            return "the queue kept growing"
        if tally.last_arrival_s - tally.first_s > MAX_STRETCH * self.played_s / self.speed + STRETCH_SLACK_S:
            return "turns fell behind"
        return GENERATOR if is_lag_too_high(tally, floor_ms=GROWTH_MS) else None

    @property
    def is_sustained(self) -> bool:
        return self.fault is None


def _is_growing(points: Sequence[tuple[float, float]]) -> bool:
    if not (third := len(points) // 3):
        return False
    first, last = (statistics.median(ms for _, ms in part) for part in (points[:third], points[-third:]))
    return last > GROWTH_FACTOR * first + GROWTH_MS


def next_speed(steps: Sequence[Step], span_s: float) -> float | None:
    held = max((step.speed for step in steps if step.is_sustained), default=None)
    failed = min((step.speed for step in steps if not step.is_sustained), default=None)
    if held and failed:
        return math.sqrt(held * failed) if failed / held > PRECISION else None
    if held:
        return 2 * held if span_s / held > SHORTEST_LOAD_S else None
    return failed / 2 if failed and len(steps) <= MAX_HALVINGS else None


def speed_report(title: str, steps: Sequence[Step], span_s: float) -> Report:
    ordered = sorted(steps, key=lambda step: step.speed)
    best = next((step for step in reversed(ordered) if step.is_sustained), None)
    limit = next((step for step in ordered if not step.is_sustained), None)
    summaries: list[dict[str, Any]] = [
        {"speed": step.speed, "is_sustained": step.is_sustained, "fault": step.fault}
        | {"out": str(step.results.folder), "arrivals_per_s": step.tally.arrivals_per_s}
        | {"send_lag_ms": step.tally.values["send_lag_ms"].summary()}
        | step.tally.summary()
        for step in ordered
    ]
    columns = ["speed", "requests", "arrivals/s", "goodput (tok/s)", "met SLO (%)", "p95 TTFT (ms)"]
    rows = [
        [
            *(s["speed"], s["requests"], s["arrivals_per_s"], s["goodput_tokens_per_s"]),
            *(percent(s["slo_attainment"]), s["ttft_ms"]["p95"], s["send_lag_ms"]["p99"]),
            s["fault"] or "sustained",
        ]
        for s in summaries
    ]
    speeds, marks = [s["speed"] for s in summaries], [Mark(f"{best.speed:g}×", x=best.speed)] if best else []
    ttfts = [Series(rank, speeds, [s["ttft_ms"][rank] for s in summaries]) for rank in ("p50", "p95")]
    rates = [
        Series(name, speeds, [s[key] for s in summaries])
        for name, key in (("all output", "output_tokens_per_s"), ("goodput", "goodput_tokens_per_s"))
    ]
    return Report(
        title,
        headline={
            "highest sustained speed": best and best.speed,
            "arrivals a second at it": best and best.tally.arrivals_per_s,
        },
        notes=_verdict(best, limit, span_s),
        tables=[Table("Steps", [*columns, "p99 send lag (ms)", "verdict"], rows)],
        figures=[
            Figure("ttft", "lines", "Time to first token", "speed", "ms", ttfts, "", True, True, marks=marks),
            Figure("goodput", "lines", "Output", "speed", "tokens a second", rates, log_x=True, marks=marks),
        ],
        data={"highest_speed": best and best.speed, "steps": summaries},
    )


def _verdict(best: Step | None, limit: Step | None, span_s: float) -> list[Note]:
    if not best:
        cause = f"At {limit.speed:g}×, {limit.fault}." if limit else ""
        cure = "Start lower with --speed, or loosen --slo."
        return [Note(f"No speed was sustained. {cause}", cure, "no_speed", is_warning=True)]
    found = []
    if not limit or limit.fault == GENERATOR:
        cause = GENERATOR if limit else "the search ended first"
        text = f"The target's limit was not reached: {cause}. It sustains at least {best.speed:g}×."
        found.append(
            Note(text, "A longer load or a faster machine would show more.", "limit_not_reached", True)
        )
    if best.played_s < 0.99 * span_s:
        text = (
            f"That step played the first {best.played_s:,.0f} s of {span_s:,.0f}; later peaks may be higher."
        )
        found.append(Note(text, f"Confirm with: --speed {best.speed:g}", "part_played"))
    return found
