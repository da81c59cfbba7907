"""The report's notes on every way in which a run differed from what was recorded."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tracetap_analysis.reports import Note
from tracetap_analysis.stats import ratio
from tracetap_analysis.tally import Tally
from tracetap_lab.replay.models import RequestedModel
from tracetap_lab.replay.options import Options, ReplayOptions
from tracetap_lab.replay.planning import TargetSet
from tracetap_lab.replay.results import CONTEXT_OVERFLOW, Results
from tracetap_lab.replay.runner import Runner
from tracetap_lab.replay.selection import ContextScaler, Survey
from tracetap_record.plurals import plural

# Send lag distorts a run when its p99 is over both of these.
MAX_LAG_MS, MAX_LAG_SHARE_OF_TTFT = 5, 0.05
MAX_PROMPT_ERROR = 0.03
MAX_HIT_RATIO_ERROR = 0.05
NAMED_IN_TEXT = 5
MESSAGE_CHARS = 160


def is_lag_too_high(tally: Tally, floor_ms: float = MAX_LAG_MS) -> bool:
    lag_ms, ttft_ms = tally.values["send_lag_ms"].at(99) or 0, tally.values["ttft_ms"].at(50) or 0
    return lag_ms > max(floor_ms, MAX_LAG_SHARE_OF_TTFT * (ttft_ms - lag_ms))


def fidelity_data(results: Results) -> dict[str, Any]:
    fidelity = results.fidelity
    return {
        "send_lag_ms": results.overview.total.values["send_lag_ms"].summary(),
        "turn_wait_ms": fidelity.turn_waits_ms.summary(),
        "unforced_outputs": fidelity.length_rules.total() - fidelity.length_rules["forced"],
        "tool_calls_off": fidelity.tool_calls_off,
        "translated": fidelity.translated.total(),
        "outputs_of_another_length": fidelity.other_output_length,
        "prompt_tokens_over_recorded": ratio(fidelity.got_prompt_tokens, fidelity.asked_prompt_tokens),
        "recorded_cache_hit_ratio": ratio(
            fidelity.recorded_cached_tokens, fidelity.recorded_cacheable_tokens
        ),
        "refused_for_context": fidelity.refused_for_context,
    }


def about_interruption(runner: Runner) -> list[Note]:
    text = (
        f"Interrupted. What had finished is kept; dropped in flight: {plural(runner.unfinished, 'request')}."
    )
    return [Note(text, kind="interrupted", is_warning=True)] if runner.is_interrupted else []


def about_results(
    parts: Sequence[Results], target_set: TargetSet, *, compare_cache: bool = False
) -> list[Note]:
    found = [*_failures(parts), *_timing(parts), *_changes(parts), *_lengths(parts, target_set)]
    return found + list(_cache(parts[0])) if compare_cache else found


def _named(ids: Sequence[str], count: int) -> str:
    return ", ".join(ids[:NAMED_IN_TEXT]) + (" and more, named in --json" if count > NAMED_IN_TEXT else "")


def _failures(parts: Sequence[Results]) -> Iterable[Note]:
    failures: Counter[str] = sum((part.overview.total.failures for part in parts), Counter())
    messages = {kind: text for part in parts for kind, text in part.fidelity.error_messages.items()}
    if too_long := failures.pop(CONTEXT_OVERFLOW, 0):
        ids = [name for part in parts for name in part.fidelity.refused_for_context]
        text = (
            f"The target refused {plural(too_long, 'request')} as too long for its context: "
            f"{_named(ids, too_long)}."
        )
        yield Note(text, "Use --max-context.", CONTEXT_OVERFLOW, is_warning=True)
    for kind, count in failures.most_common():
        message = messages.get(kind, "")[:MESSAGE_CHARS]
        text = f"{plural(count, 'request')} failed with {kind}. Nothing is retried."
        cure = "Lower the load, or raise --timeout." if kind == "timeout" else ""
        yield Note(f"{text} The first: {message}" if message else text, cure, "failures", is_warning=True)


def _timing(parts: Sequence[Results]) -> Iterable[Note]:
    tallies = [part.overview.total for part in parts]
    if lags_ms := [tally.values["send_lag_ms"].at(99) or 0 for tally in tallies if is_lag_too_high(tally)]:
        text = (
            f"Requests were sent late: the p99 send lag is {max(lags_ms):,.1f} ms, and latencies include it."
        )
        yield Note(text, "Give tracetap two idle cores, or lower the load.", "send_lag", is_warning=True)
    waits = [part.fidelity.turn_waits_ms for part in parts]
    if count := sum(wait.count for wait in waits):
        mean_ms, requests = sum(wait.total for wait in waits) / count, sum(t.requests for t in tallies)
        text = (
            f"{count:,} of {plural(requests, 'request')} waited for earlier replies, and so left "
            f"later than recorded, by {mean_ms:,.0f} ms on average. Their latency counts from then."
        )
        yield Note(text, kind="turns_waited")


def _changes(parts: Sequence[Results]) -> Iterable[Note]:
    if translated := sum((part.fidelity.translated for part in parts), Counter()):
        text = (
            f"{plural(translated.total(), 'request')} had to be translated from the recorded API "
            f"({', '.join(translated)}) to OpenAI's. Tools that a server runs itself were left out."
        )
        yield Note(text, kind="translated")
    if count := sum(part.fidelity.tool_calls_off for part in parts):
        text = (
            "The target cannot force a length while it parses tool calls, so tool_choice was none in "
            f"{plural(count, 'request')}."
        )
        yield Note(text, "To test tool calls, use --as-recorded.", "tool_calls_off")


def _lengths(parts: Sequence[Results], target_set: TargetSet) -> Iterable[Note]:
    def total(name: str) -> int:
        return sum(getattr(part.fidelity, name) for part in parts)

    engine = target_set.targets[0].engine
    name, other = engine.name if engine else "The target", total("other_output_length")
    count = f"{other:,} of {plural(total('counted'), 'reply', 'replies')} had another length than recorded"
    rules: Counter[str] = sum((part.fidelity.length_rules for part in parts), Counter())
    if rules["capped"] and not all(target.abilities.forces_length for target in target_set.targets):
        yield Note(f"{name} cannot force output lengths: {count}.", "", "lengths_not_forced", True)
    elif total("other_forced_length"):
        yield Note(f"Output lengths could not be forced: {count}.", "", "lengths_not_forced", True)
    elif rules["capped"]:
        text = (
            f"The output length was capped, not forced, for {plural(rules['capped'], 'request')}: {count}. "
            "A length cannot be forced with a schema, a grammar or a required tool, or in every API."
        )
        yield Note(text, "", "lengths_not_forced", bool(other))
    elif rules["free"]:
        yield Note(
            f"The output length was not forced for {plural(rules['free'], 'request')}.",
            kind="lengths_not_forced",
        )
    if not total("counted") and any(part.overview.total.values["ttft_ms"].count for part in parts):
        yield Note(
            f"{name} reports no token counts, so lengths cannot be checked.", "", "no_token_counts", True
        )
    error = (ratio(total("got_prompt_tokens"), total("asked_prompt_tokens")) or 1) - 1
    if abs(error) > MAX_PROMPT_ERROR:
        text = f"Prompts were {abs(error):.1%} {'longer' if error > 0 else 'shorter'} than recorded."
        causes = (
            "Possible causes: another tokenizer or chat template, placeholders, left-out media, or --cold."
        )
        yield Note(f"{text} {causes}", kind="prompt_lengths_differ")


def _cache(results: Results) -> Iterable[Note]:
    seen, recorded = (
        results.overview.total.cache_hit_ratio,
        fidelity_data(results)["recorded_cache_hit_ratio"],
    )
    if seen is not None and recorded is not None:
        text = f"The cache hit ratio was {seen:.1%}; in the original, {recorded:.1%}."
        differs = abs(seen - recorded) > MAX_HIT_RATIO_ERROR
        cure = "If the cache was warm, add --cold." if seen > recorded else "See why with: tracetap compare"
        yield Note(text, cure if differs else "", "cache_hit_ratio", is_warning=differs)


def about_selection(
    s: Survey, options: ReplayOptions, scaler: ContextScaler, context: int | None
) -> list[Note]:
    limit, whole = options.max_context, s.requests + s.sampled_out + s.dropped_too_long
    said = {
        "sampled": s.sampled_out
        and (f"--sample kept whole sessions with {whole - s.sampled_out:,} of {plural(whole, 'request')}."),
        "dropped": s.dropped_too_long
        and f"--max-context dropped {plural(s.dropped_too_long, 'request')} of over {limit:,} tokens.",
        "scaled": scaler.is_needed
        and f"--max-context scaled requests of over {scaler.context_tokens // 2:,} tokens, so that the "
        f"longest ({s.longest_tokens:,}) fits in {limit:,}. All prompts were generated.",
        "generated": s.without_text
        and f"{plural(s.without_text, 'request')} had no text, and got generated prompts.",
        "estimated": s.estimated_lengths
        and f"{plural(s.estimated_lengths, 'request')} had no token counts, so their lengths were estimated.",
        "media": s.with_media
        and f"{plural(s.with_media, 'request')} lost audio, files, or images whose size was not recorded.",
        "images": s.with_images
        and f"{plural(s.with_images, 'request')} got generated images of the recorded sizes.",
        "chained": s.chained
        and (
            f"{plural(s.chained, 'request')} continued a stored reply, and had the whole history sent "
            "instead."
        ),
        "no_schema": s.without_schema
        and (
            f"{plural(s.without_schema, 'request')} had no response schema recorded, and asked for any "
            "JSON object."
        ),
    }
    found = [Note(text, kind=kind) for kind, text in said.items() if isinstance(text, str)]
    if s.past_context:
        text = (
            f"{plural(s.past_context, 'request')} cannot fit in the target's context of {context:,} "
            f"tokens: {_named(s.past_context_ids, s.past_context)}."
        )
        found.append(Note(text, f"Use --max-context {context}.", "past_context", is_warning=True))
    return found


def about_models(wanted: Iterable[RequestedModel], target_set: TargetSet, options: Options) -> list[Note]:
    names = {options.model} if options.model else {one.name for one in wanted if one.name}
    replaced = sorted(names - set(target_set.model_names))
    text = f"Requests for {', '.join(replaced[:NAMED_IN_TEXT])} went to {', '.join(target_set.model_names)}."
    return [Note(text, kind="model_replaced")] if replaced else []
