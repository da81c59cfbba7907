"""Whether a run's replies behave like the reference's, judged over matched pairs of requests.

Sampling makes single replies differ. So each check counts the pairs that got worse and those that got better.
If the server is unchanged, both are equally likely, and only a clear surplus is a regression.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import NormalDist
from typing import Literal, NamedTuple

from scipy.special import bdtr

from tracetap_analysis.compare.limits import Limits
from tracetap_analysis.compare.replies import ReplyFacts

LENGTH_FACTOR, LENGTH_SLACK_TOKENS = 1.5, 8
MIN_PROMPT_SHARE, PROMPT_SLACK_TOKENS = 0.8, 16
MAX_TOOLS_JUDGED = 10
# This many pairs that got worse, with none that got better, are a regression even if the interval is wide.
ONE_WAY_CHANGES = 5

type Verdict = Literal["ok", "unclear", "regression"]


class Pair(NamedTuple):
    reference: ReplyFacts
    run: ReplyFacts


@dataclass(frozen=True, slots=True)
class Check:
    key: str
    label: str  # what the check finds, such as "called a tool"
    holds: Callable[[ReplyFacts, ReplyFacts], bool | None]  # takes a reply and the other reply of its pair
    bad_change: Literal["more", "fewer", "either"] = "more"
    # Reasons, other than a changed server, why a pair may differ.
    noise: Literal["sampling", "load", "none"] = "sampling"
    is_about_calling: bool = False


@dataclass(slots=True)
class Rate:
    """One check over all the pairs to which it applies."""

    check: Check
    pairs: int = 0
    in_reference: int = 0
    in_run: int = 0
    gained: list[Pair] = field(default_factory=list)  # Pairs in which only the run's reply meets the check.
    lost: list[Pair] = field(default_factory=list)
    predictable: Counter[bool] = field(default_factory=Counter)  # such pairs, by whether it held at first
    low: float = 0.0
    high: float = 0.0
    verdict: Verdict = "ok"

    @property
    def change(self) -> float:
        return (self.in_run - self.in_reference) / self.pairs

    @property
    def is_worse_when_lost(self) -> bool:
        return self.check.bad_change == "fewer" or (self.check.bad_change == "either" and self.change < 0)

    @property
    def worse(self) -> list[Pair]:
        return self.lost if self.is_worse_when_lost else self.gained

    @property
    def better(self) -> list[Pair]:
        return self.gained if self.is_worse_when_lost else self.lost


def _shorter_prompt(one: ReplyFacts, other: ReplyFacts) -> bool | None:
    """Whether the prompt shrank. It compares tokens per byte if known, since placeholders change the size."""
    if one.has_failed or other.has_failed or not (one.prompt_tokens and other.prompt_tokens):
        return None
    scale = min(1, one.prompt_bytes / other.prompt_bytes) if one.prompt_bytes and other.prompt_bytes else 1
    expected = other.prompt_tokens * scale
    return one.prompt_tokens < min(MIN_PROMPT_SHARE * expected, expected - PROMPT_SLACK_TOKENS)


def _shorter_reply(one: ReplyFacts, other: ReplyFacts) -> bool | None:
    if one.output_tokens is None or other.output_tokens is None:
        return None
    return other.output_tokens > max(
        LENGTH_FACTOR * one.output_tokens, one.output_tokens + LENGTH_SLACK_TOKENS
    )


def _called(name: str | None, one: ReplyFacts, _: ReplyFacts) -> bool | None:
    if one.tools_called is None:
        return None
    return name in one.tools_called if name else bool(one.tools_called)


# These do not depend on what the model said, so they hold for a run with forced lengths too.
REQUEST_CHECKS = (
    Check("refused", "refused (status 4xx)", lambda one, _: one.is_refused, noise="none"),
    Check("failed", "failed otherwise", lambda one, _: one.has_failed and not one.is_refused, noise="load"),
    Check("shorter_prompt", "prompt had over 20% fewer tokens", _shorter_prompt, noise="load"),
)
_REPLY_CHECKS = (
    Check("bad_arguments", "tool arguments broke their schema", lambda one, _: one.has_bad_arguments),
    Check("bad_structure", "structured reply broke its schema", lambda one, _: one.has_bad_structure),
    Check("empty", "empty", lambda one, _: one.is_empty),
    Check("cut_off", "cut off", lambda one, _: one.is_cut_off),
    Check("looping", "looping", lambda one, _: one.is_looping),
    Check("shorter_reply", "much shorter than its pair", _shorter_reply, "either"),
)


def reply_checks(pairs: Sequence[Pair]) -> Iterator[Check]:
    yield Check("tool_called", "called a tool", partial(_called, None), "either", is_about_calling=True)
    names = Counter(name for pair in pairs for name in sorted(pair.reference.tools_called or ()))
    for name, _ in names.most_common(MAX_TOOLS_JUDGED):
        yield Check(f"tool_called:{name}", f"called {name}", partial(_called, name), "fewer")
    yield from _REPLY_CHECKS


def judge(pairs: Sequence[Pair], checks: Sequence[Check], limits: Limits) -> list[Rate]:
    rates = [rate for check in checks if (rate := _count(check, pairs)).pairs]
    # Every check in which some pair differs could raise a false alarm, so they share the 5% (Bonferroni).
    varying = sum(bool(rate.gained or rate.lost) for rate in rates)
    alpha = 0.05 / max(1, varying)
    z = NormalDist().inv_cdf(1 - alpha / 2)
    for rate in rates:
        rate.low, rate.high = _interval(len(rate.gained), len(rate.lost), rate.pairs, z)
        rate.verdict = _verdict(rate, limits, alpha)
    return rates


def judge_unmatched_failures(reference: Sequence[int], run: Sequence[int], limits: Limits) -> Verdict:
    """Compare failure rates when the sides have different requests, by Agresti and Caffo's interval."""
    shares = [((failed + 1) / (total + 2), total + 2) for failed, total in (reference, run)]
    margin = NormalDist().inv_cdf(0.975) * math.sqrt(sum(share * (1 - share) / n for share, n in shares))
    if run[0] / run[1] - reference[0] / reference[1] <= limits.new_failures:
        return "ok"
    return "regression" if shares[1][0] - shares[0][0] > margin else "unclear"


def _count(check: Check, pairs: Sequence[Pair]) -> Rate:
    rate = Rate(check)
    for pair in pairs:
        before, after = check.holds(pair.reference, pair.run), check.holds(pair.run, pair.reference)
        if before is None or after is None:
            continue
        rate.pairs += 1
        rate.in_reference += before
        rate.in_run += after
        rate.predictable[before] += _is_predictable(check, pair)
        if before != after:
            (rate.gained if after else rate.lost).append(pair)
    return rate


def _is_predictable(check: Check, pair: Pair) -> bool:
    return pair.run.is_predictable or (check.is_about_calling and pair.run.must_call_tool)


def _interval(gained: int, lost: int, pairs: int, z: float) -> tuple[float, float]:
    """Bonett and Price's adjusted Wald interval for the difference of two paired shares."""
    up, down = (gained + 1) / (pairs + 2), (lost + 1) / (pairs + 2)
    margin, change = z * math.sqrt((up + down - (up - down) ** 2) / (pairs + 2)), (gained - lost) / pairs
    return min(change, max(-1, up - down - margin)), max(change, min(1, up - down + margin))


def _verdict(rate: Rate, limits: Limits, alpha: float) -> Verdict:
    worse, better, noise = len(rate.worse), len(rate.better), rate.check.noise
    limit = limits.behaviour_change if noise == "sampling" else limits.new_failures
    if noise == "none":
        return "regression" if worse > limits.new_refusals * rate.pairs else "ok"
    if worse - better <= limit * rate.pairs:
        return "ok"
    # The interval alone is too narrow for a handful of changes, so the exact sign test must agree.
    if (rate.low > 0 or rate.high < 0) and 2 * bdtr(better, worse + better, 0.5) <= alpha:
        return "regression"
    is_loss = rate.check.bad_change != "either" or (rate.check.is_about_calling and rate.is_worse_when_lost)
    if not better and ((is_loss and worse >= ONE_WAY_CHANGES) or noise == "load"):
        return "regression"
    # With few pairs an interval shows nothing. Still, sampling does not explain a change in every pair, or
    # in most of those that were decoded greedily.
    certain = sum(_is_predictable(rate.check, pair) for pair in rate.worse)
    is_mostly_certain = certain >= 2 and certain > rate.predictable[rate.is_worse_when_lost] / 2
    return "regression" if not better and (worse == rate.pairs >= 2 or is_mostly_certain) else "unclear"


def worst_pairs(rates: Sequence[Rate], count: int) -> list[tuple[Pair, list[tuple[bool, str]]]]:
    """The pairs that got worse the most. A change is whether a check holds in the run, and its label."""
    found: dict[str, tuple[Pair, list[tuple[bool, str]]]] = {}
    weights: Counter[str] = Counter()
    for place, rate in enumerate(rates):
        weight = {"regression": 10_000, "unclear": 100, "ok": 0}[rate.verdict] + len(rates) - place
        for pair in rate.worse:
            change = not rate.is_worse_when_lost, rate.check.label
            found.setdefault(pair.run.request_id, (pair, []))[1].append(change)
            weights[pair.run.request_id] += weight
    return [found[request_id] for request_id, _ in weights.most_common(count)]
