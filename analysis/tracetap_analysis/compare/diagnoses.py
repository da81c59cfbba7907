"""The usual reasons why a run differs from its reference, each with its fix."""

from collections.abc import Callable

from tracetap_analysis.compare.intervals import mean, rank
from tracetap_analysis.compare.sides import Side
from tracetap_analysis.reports import Note
from tracetap_analysis.stats import ratio
from tracetap_record.plurals import plural
from tracetap_record.rounding import rounded

MIN_QUEUE_MS, LOW_QUEUE_SHARE = 10, 1 / 3
RATE_TOLERANCE = 0.1
HIT_RATIO_TOLERANCE = 0.05
TTFT_TOLERANCE = 0.15
TOKEN_TOLERANCE, TOKEN_SLACK = 0.03, 1.5  # a share, and tokens for each request
TIMEOUT_SHARE, EMPTY_SHARE = 0.01, 0.05
CACHE_SETTINGS = ("prefix_cache", "block_size", "kv_tokens")
_OVERLOAD_KINDS = ("timeout", "http_408", "http_429", "http_503", "http_504")


def diagnose(reference: Side, run: Side) -> list[Note]:
    found = ((kind, check(reference, run)) for kind, check in _CHECKS.items())
    return [Note(*finding, kind, is_warning=True) for kind, finding in found if finding]


def _low_queueing(reference: Side, run: Side) -> tuple[str, str] | None:
    usual, seen = (side.estimate("queue_delay_ms", mean) for side in (reference, run))
    if usual.value is None or seen.value is None or not (seen - usual).excludes_zero:
        return None
    if usual.value < MIN_QUEUE_MS or seen.value > LOW_QUEUE_SHARE * usual.value:
        return None
    text = (
        f"Queueing in {run.label} is far below {reference.label}'s: "
        f"{seen.value:,.1f} ms on average, against {usual.value:,.1f}."
    )
    load = ratio(run.total.arrivals_per_s or 0, reference.total.arrivals_per_s) or 1
    fix_hints = []
    if abs(load - 1) > RATE_TOLERANCE:
        text += f" Its requests arrived at {rounded(load)} times the rate, which distorts queueing."
        fix_hints.append("replay at --speed 1 without --sample")
    if reference.info.sample_rate < 1:
        text += f" The capture holds only {reference.info.sample_rate:.0%} of the load that made its queues."
        fix_hints.append(f"make up for the sampling with --speed {1 / reference.info.sample_rate:.4g}")
    if not run.settings.get("warmup"):
        text += " It had no warm-up, so it met an idle engine." if run.run else ""
        fix_hints.append("add --warmup 30")
    slots = [max(side.engine_values("slots"), default=0) for side in (reference, run)]
    if all(slots) and slots[0] != slots[1]:
        text += f" Its engine had {plural(slots[1], 'slot')}, against {slots[0]}."
    fix_hints.append("check that the target has no more slots or GPUs than production")
    return text, f"To match it, {'; '.join(fix_hints)}."


def _hit_gap(reference: Side, run: Side) -> float | None:
    usual, seen = reference.total.cache_hit_ratio, run.total.cache_hit_ratio
    return None if usual is None or seen is None else seen - usual


def _hit_ratios(reference: Side, run: Side) -> str:
    return ", ".join(f"{side.total.cache_hit_ratio:.0%} in {side.label}" for side in (reference, run))


def _ttft_by_cache(reference: Side, run: Side) -> tuple[str, str] | None:
    gap = _hit_gap(reference, run) or 0
    if abs(gap) <= HIT_RATIO_TOLERANCE:
        return None
    for name, statistic in (("Median", rank(50)), ("Mean", mean)):
        usual, seen = (side.estimate("ttft_ms", statistic) for side in (reference, run))
        change = seen - usual
        is_large = abs(change.value or 0) > TTFT_TOLERANCE * (usual.value or 0)
        if change.excludes_zero and is_large and (change.value or 0) * gap < 0:  # more hits, less time
            text = (
                f"{name} TTFT is {usual.value:,.0f} ms in {reference.label} and {seen.value:,.0f} in "
                f"{run.label}, which the difference in cache hits may explain: {_hit_ratios(reference, run)}."
            )
            fix = "start cold (--cold)" if gap > 0 else "turn prefix caching on and replay whole sessions"
            return text, f"Compare the cached and uncached rows separately, or {fix}."
    return None


def _length_pairs(reference: Side, run: Side) -> list[tuple[str, float, float]]:
    """Mean lengths on each side: of the matched requests if the run names its originals, or else of all."""
    if common := reference.lengths.keys() & run.lengths.keys():
        return [
            (
                name,
                *(sum(side.lengths[id_][place] for id_ in common) / len(common) for side in (reference, run)),
            )  # type: ignore[misc]
            for place, name in enumerate(("prompt", "output"))
        ]
    pairs = []
    for name in ("prompt", "output"):
        usual, seen = (side.estimate(f"{name}_tokens", mean) for side in (reference, run))
        # When the sides have different requests, chance alone makes their means differ.
        is_sure = reference.total.requests == run.total.requests or (seen - usual).excludes_zero
        if usual.value and seen.value is not None and is_sure:
            pairs.append((name, usual.value, seen.value))
    return pairs


def _token_counts(reference: Side, run: Side) -> tuple[str, str] | None:
    differing = {
        name: f"{name}s have {usual:,.1f} tokens in {reference.label} and {seen:,.1f} in {run.label}"
        for name, usual, seen in _length_pairs(reference, run)
        if abs(seen - usual) > max(TOKEN_SLACK, TOKEN_TOLERANCE * usual)
    }
    if not differing:
        return None
    text = f"Token counts differ: on average, {'; '.join(differing.values())}."
    if run.settings.get("max_context") != reference.settings.get("max_context"):
        return f"{text} --max-context differs.", "Replay both with the same --max-context."
    versions = [", ".join(sorted(side.model_versions)) for side in (reference, run)]
    if all(versions) and versions[0] != versions[1]:
        text += f" So does the model version: {versions[0]} against {versions[1]}."
    fix = "Serve the same model version, tokenizer and chat template"
    return text, fix + (", on an engine that can force output lengths." if "output" in differing else ".")


def _unstable_hit_rate(reference: Side, run: Side) -> tuple[str, str] | None:
    differing, is_mixed = [], False
    for setting in CACHE_SETTINGS:
        values = {side.label: side.engine_values(setting) for side in (reference, run)}
        if len(set().union(*values.values())) > 1:
            said = (
                f"{' and '.join(sorted(map(str, found)))} in {side}"
                for side, found in values.items()
                if found
            )
            differing.append(f"{setting} is {', '.join(said)}")
            is_mixed = is_mixed or any(len(found) > 1 for found in values.values())
    gap = _hit_gap(reference, run)
    # An engine with its cache off may report no hits at all, so an unknown gap counts.
    if not differing or (gap is not None and abs(gap) <= HIT_RATIO_TOLERANCE and not is_mixed):
        return None
    ratios = "" if gap is None else f" ({_hit_ratios(reference, run)})"
    text = f"The cache hit rate is unstable{ratios}, and the manifests' cache settings differ: "
    return f"{text}{'; '.join(differing)}.", "Start every engine with the same cache settings."


def _timeouts(reference: Side, run: Side) -> tuple[str, str] | None:
    for side in (run, reference):
        count = sum(side.total.failures[kind] for kind in _OVERLOAD_KINDS)
        if count > 1 and count >= TIMEOUT_SHARE * side.total.requests:
            text = (
                f"{count:,} of {side.label}'s {plural(side.total.requests, 'request')} timed out or "
                "were turned away: the load is past the engine's capacity, and its latencies leave out "
                "the worst."
            )
            return text, "Lower --speed or use --sample; replay --find-speed finds the limit."
    return None


def _empty_outputs(reference: Side, run: Side) -> tuple[str, str] | None:
    for side in (run, reference):
        if side.empty_outputs > 1 and side.empty_outputs >= EMPTY_SHARE * side.total.requests:
            text = (
                f"{side.empty_outputs:,} of {side.label}'s "
                f"{plural(side.total.requests, 'reply', 'replies')} came back empty, so the engine did "
                "less work than it seems."
            )
            return text, "Check its chat template, stop sequences and max_tokens, and force output lengths."
    return None


_CHECKS: dict[str, Callable[[Side, Side], tuple[str, str] | None]] = {
    "low_queueing": _low_queueing,
    "ttft_by_cache": _ttft_by_cache,
    "token_counts": _token_counts,
    "unstable_hit_rate": _unstable_hit_rate,
    "timeouts": _timeouts,
    "empty_outputs": _empty_outputs,
}
