"""Matching a run's requests to the reference's, judging the run, and describing the result."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tracetap_analysis.compare.behaviour import (
    REQUEST_CHECKS,
    Pair,
    judge,
    judge_unmatched_failures,
    reply_checks,
    worst_pairs,
)
from tracetap_analysis.compare.latency import slowdowns
from tracetap_analysis.compare.limits import Limits
from tracetap_analysis.compare.replies import ReplyFacts
from tracetap_analysis.compare.sides import MAX_PAIRED, Side
from tracetap_analysis.reports import Note, Table, percent
from tracetap_record.record import Record
from tracetap_record.transcript import turn_text

WORST_PAIRS = 10
SHOWN_CHARS = 1200
_REPLAY_AS_RECORDED = "To judge behaviour, replay a capture that has text with --as-recorded."


class Judgement:
    def __init__(self, reference: Side, run: Side, pairs: list[Pair], limits: Limits) -> None:
        self._reference, self._run, self._limits = reference, run, limits
        self._in_order = sorted((reference, run), key=lambda side: side.label)
        self.pairs = pairs
        self.not_judged = self._why_not_judged()
        checks = [*REQUEST_CHECKS, *(() if self.not_judged else reply_checks(pairs))]
        self.rates = judge(pairs, checks, limits)
        self.worst = worst_pairs(self.rates, WORST_PAIRS)
        self.slowdowns = list(slowdowns(reference, run, pairs, limits.slowdown))

    def _why_not_judged(self) -> str | None:
        for side in (self._run, self._reference):
            if reason := side.why_replies_are_not_comparable:
                return f"{side.label} {reason}"
        return None if self.pairs else "no request of one side is a replay of a request of the other"

    def _found(self, verdict: str) -> tuple[list[str], list[str]]:
        """The checks of behaviour and latency that have this verdict."""
        labels = self._reference.label, self._run.label
        behaviour = [
            f"{rate.check.label}: {rate.in_reference:,} of {rate.pairs:,} in {labels[0]}, "
            f"{rate.in_run:,} in {labels[1]}"
            for rate in self.rates
            if rate.verdict == verdict
        ]
        failures = [
            (side.total.failures.total(), side.total.requests) for side in (self._reference, self._run)
        ]
        if not self.pairs and judge_unmatched_failures(failures[0], failures[1], self._limits) == verdict:
            shares = (
                f"{n:,} of {total:,} in {label}" for (n, total), label in zip(failures, labels, strict=True)
            )
            behaviour.append(f"failed: {', '.join(shares)}")
        return behaviour, [f"{s.label} {s.change.value:+.0%}" for s in self.slowdowns if s.verdict == verdict]

    @property
    def obstacle(self) -> str | None:
        """Why the check cannot pass although it found no regression."""
        if unfinished := [side.label for side in self._in_order if side.was_interrupted]:
            return f"{unfinished[0]} was interrupted before its end. Run it again."
        are_both_load = all(side.why_replies_are_not_comparable for side in self._in_order)
        if self.not_judged and not (are_both_load or self._limits.latency_only):
            fix = f"{_REPLAY_AS_RECORDED} Or add --latency-only."
            return f"behaviour was not judged, because {self.not_judged}. {fix}"
        if self.not_judged and not self.slowdowns:
            return "there are neither replies nor latencies to compare."
        return None

    def headline(self) -> dict[str, object]:
        def word(place: int, otherwise: str) -> str:
            if self._found("regression")[place]:
                return "regression"
            return "unclear" if self._found("unclear")[place] else otherwise

        return {
            "behaviour": word(0, "not judged" if self.not_judged else "no regression"),
            "latency": word(1, "no regression" if self.slowdowns else "not judged"),
            "matched requests": len(self.pairs),
        }

    def notes(self) -> Iterator[Note]:
        if self.not_judged:
            text = f"Behaviour cannot be judged: {self.not_judged}."
            yield Note(text, _REPLAY_AS_RECORDED, "behaviour_not_judged", is_warning=True)
        behaviour, latency = self._found("regression")
        if behaviour:
            text = f"Behaviour regressed. {'; '.join(behaviour)}."
            yield Note(text, "Speed figures mean little until this is fixed.", "behaviour_regression", True)
        if latency:
            yield Note(f"{self._run.label} is slower: {', '.join(latency)}.", "", "latency_regression", True)
        if unclear := [text for part in self._found("unclear") for text in part]:
            text = f"Past the limit, but chance could explain it: {'; '.join(unclear)}."
            yield Note(text, "Replay more requests to be sure.", "unclear")
        if self.pairs and max(side.total.requests for side in self._in_order) > MAX_PAIRED:
            yield Note(
                f"Only the first {MAX_PAIRED:,} requests of each side were matched.", kind="first_pairs"
            )

    def tables(self, with_texts: bool) -> Iterator[Table]:
        a, b = (side.label for side in (self._reference, self._run))
        if self.rates:
            rows = [
                [
                    *(rate.check.label, rate.pairs, rate.in_reference, rate.in_run),
                    f"{percent(rate.change):+.1f} ({percent(rate.low):+.1f} to {percent(rate.high):+.1f})",
                    rate.verdict,
                ]
                for rate in self.rates
            ]
            title = "Requests (replies were not judged)" if self.not_judged else "Behaviour"
            columns = ["", "of", a, b, "change in points (95% interval)", "verdict"]
            yield Table(title, columns, rows, is_leading=True)
        if not self.not_judged:
            rows = [[name, *counts] for name, counts in self._endings().items()]
            yield Table("How the matched requests ended", ["", a, b], rows, is_leading=True)
        if self.worst:
            rows = [[*map(_name, pair), self._changes(changes)] for pair, changes in self.worst]
            yield Table("Worst pairs", [f"trace id in {a}", f"in {b}", "what changed"], rows, is_leading=True)
        if self.worst and with_texts:
            columns = ["trace id and last message", f"reply in {a}", f"reply in {b}"]
            yield Table("Worst pairs, side by side", columns, self._texts(), is_leading=True, is_prose=True)
        if self.slowdowns:
            rows = [[s.label, s.change.spell(100), s.verdict] for s in self.slowdowns]
            caption = f"A regression is an interval wholly above +{self._limits.slowdown:.0%}."
            yield Table("Latency", ["", f"change in {b} (%)", "verdict"], rows, caption)

    def _changes(self, changes: list[tuple[bool, str]]) -> str:
        sides = {True: self._run.label, False: self._reference.label}
        return "; ".join(f"only {sides[is_in_run]}: {label}" for is_in_run, label in changes)

    def _endings(self) -> dict[str, list[int]]:
        counts = [
            Counter(
                name
                for one in side
                for name in (f"status {one.status or 'none'}", f"finish reason {one.finish_reason or 'none'}")
            )
            for side in zip(*self.pairs, strict=True)
        ]
        names = sorted({name for count in counts for name in count}, key=lambda name: (name[0] != "s", name))
        endings = {name: [count[name] for count in counts] for name in names}
        if answered := [pair for pair in self.pairs if all(one.output_tokens is not None for one in pair)]:
            totals = (sum(one.output_tokens or 0 for one in side) for side in zip(*answered, strict=True))
            endings["mean output tokens"] = [round(total / len(answered)) for total in totals]
        return endings

    def _texts(self) -> list[list[str]]:
        before = self._reference.records_with_ids({pair.reference.request_id for pair, _ in self.worst})
        after = self._run.records_with_ids({pair.run.request_id for pair, _ in self.worst})
        rows = []
        for pair, _ in self.worst:
            records = before.get(pair.reference.request_id), after.get(pair.run.request_id)
            messages = (records[0].get("messages") if records[0] else None) or []
            asked = "".join(map(turn_text, messages[-1:]))
            rows.append([f"{_name(pair.reference)}\n\n{_shortened(asked)}", *map(_reply_text, records)])
        return rows

    def json(self) -> dict[str, Any]:
        rates = {
            rate.check.key: {"pairs": rate.pairs, "reference": rate.in_reference, "run": rate.in_run}
            | {"change": rate.change, "low": rate.low, "high": rate.high, "verdict": rate.verdict}
            for rate in self.rates
        }
        worst = [
            {
                "trace_id": _name(pair.reference),
                "run_trace_id": _name(pair.run),
                "changes": self._changes(why),
            }
            for pair, why in self.worst
        ]
        regressions = [text for part in self._found("regression") for text in part]
        return {
            "reference": self._reference.label.lower(),
            "behaviour": {
                "is_judged": not self.not_judged,
                "why_not": self.not_judged,
                "pairs": len(self.pairs),
            }
            | {"rates": rates, "endings": {} if self.not_judged else self._endings(), "worst_pairs": worst},
            "latency": {s.key: s.change.json() | {"verdict": s.verdict} for s in self.slowdowns},
            "check": {"passed": not (regressions or self.obstacle), "regressions": regressions}
            | {"obstacle": self.obstacle, "limits": asdict(self._limits)},
        }


def match_requests(reference: Side, run: Side) -> list[Pair]:
    """Pair two requests if one replays the other, or both replay the same original."""
    by_id = {facts.replay_of: facts for facts in reference.replies if facts.replay_of}
    by_id |= {facts.request_id: facts for facts in reference.replies}
    pairs = []
    for facts in run.replies:
        if match := by_id.get(facts.replay_of or "") or by_id.get(facts.request_id):
            pairs.append(Pair(match, facts))
    return pairs


def _name(facts: ReplyFacts) -> str:
    return facts.trace_id or facts.request_id


def _reply_text(record: Record | None) -> str:
    if not record:
        return ""
    reply, error = record.get("completion") or {}, record.get("error") or {}
    ending = f"status {record.get('status') or 'none'}, finish reason {reply.get('finish_reason') or 'none'}"
    reasoning = reply.get("reasoning") and f"(reasoning) {reply.get('reasoning')}"
    return f"{ending}\n\n{_shortened(error.get('message') or turn_text(reply).strip() or reasoning or '')}"


def _shortened(text: str) -> str:
    half = SHOWN_CHARS // 2
    return text if len(text) <= SHOWN_CHARS else f"{text[:half]}\n[…]\n{text[-half:]}"
