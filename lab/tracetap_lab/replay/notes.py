"""Everything in which a run departed from its load, said in the report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from tracetap_analysis.reports import Note
from tracetap_analysis.stats import ratio
from tracetap_analysis.tally import Tally
from tracetap_lab.replay.jobs import Fleet
from tracetap_lab.replay.models import Wanted
from tracetap_lab.replay.options import Options, ReplayOptions
from tracetap_lab.replay.results import CONTEXT_OVERFLOW, Results
from tracetap_lab.replay.runner import Runner
from tracetap_lab.replay.selection import Squeeze, Survey

# Lag spoils a run when its p99 passes both of these.
MAX_LAG_MS, MAX_LAG_SHARE_OF_TTFT = 5, 0.05
MAX_PROMPT_ERROR = 0.03
MAX_HIT_RATIO_ERROR = 0.05
NAMED_IN_TEXT = 5
MESSAGE_CHARS = 160


def lag_spoils(tally: Tally, floor_ms: float = MAX_LAG_MS) -> bool:
    lag_ms, ttft_ms = tally.values["send_lag_ms"].at(99) or 0, tally.values["ttft_ms"].at(50) or 0
    return lag_ms > max(floor_ms, MAX_LAG_SHARE_OF_TTFT * (ttft_ms - lag_ms))


def fidelity_data(results: Results) -> dict[str, Any]:
    fidelity = results.fidelity
    return {
        "send_lag_ms": results.overview.total.values["send_lag_ms"].summary(),
        "turn_wait_ms": fidelity.turn_waits_ms.summary(),
        "unforced_outputs": fidelity.unforced,
        "outputs_of_another_length": fidelity.other_output_length,
        "prompt_tokens_over_recorded": ratio(fidelity.got_prompt_tokens, fidelity.asked_prompt_tokens),
        "recorded_cache_hit_ratio": ratio(
            fidelity.recorded_cached_tokens, fidelity.recorded_cacheable_tokens
        ),
        "refused_for_context": fidelity.refused_for_context,
    }


def about_interruption(runner: Runner) -> list[Note]:
    text = f"Interrupted. What had finished is kept; {runner.unfinished:,} requests in flight were dropped."
    return [Note(text, kind="interrupted", is_warning=True)] if runner.is_interrupted else []


def about_results(parts: Sequence[Results], fleet: Fleet, *, compare_cache: bool = False) -> list[Note]:
    found = [*_failures(parts), *_timing(parts), *_lengths(parts, fleet)]
    return found + list(_cache(parts[0])) if compare_cache else found


def _named(ids: Sequence[str], count: int) -> str:
    return ", ".join(ids[:NAMED_IN_TEXT]) + (" and more, named in --json" if count > NAMED_IN_TEXT else "")


def _failures(parts: Sequence[Results]) -> Iterable[Note]:
    failures: Counter[str] = sum((part.overview.total.failures for part in parts), Counter())
    messages = {kind: text for part in parts for kind, text in part.fidelity.error_messages.items()}
    if too_long := failures.pop(CONTEXT_OVERFLOW, 0):
        ids = [name for part in parts for name in part.fidelity.refused_for_context]
        text = f"The target refused {too_long:,} prompts as past its context: {_named(ids, too_long)}."
        yield Note(text, "Use --max-context.", CONTEXT_OVERFLOW, is_warning=True)
    for kind, count in failures.most_common():
        message = messages.get(kind, "")[:MESSAGE_CHARS]
        text = f"{count:,} requests failed with {kind}, and were not retried."
        cure = "Lower the load, or raise --timeout." if kind == "timeout" else ""
        yield Note(f"{text} The first: {message}" if message else text, cure, "failures", is_warning=True)


def _timing(parts: Sequence[Results]) -> Iterable[Note]:
    tallies = [part.overview.total for part in parts]
    if lags_ms := [tally.values["send_lag_ms"].at(99) or 0 for tally in tallies if lag_spoils(tally)]:
        text = f"Send lag spoils this run: its p99 is {max(lags_ms):,.1f} ms, and latencies include it."
        yield Note(text, "Give the generator two idle cores, or lower the load.", "send_lag", is_warning=True)
    waits = [part.fidelity.turn_waits_ms for part in parts]
    if count := sum(wait.count for wait in waits):
        mean_ms, requests = sum(wait.total for wait in waits) / count, sum(t.requests for t in tallies)
        text = (
            f"{count:,} of {requests:,} requests were put off, by {mean_ms:,.0f} ms on average, until the "
            "turn before them had its reply. Their latency counts from then."
        )
        yield Note(text, kind="turns_waited")


def _lengths(parts: Sequence[Results], fleet: Fleet) -> Iterable[Note]:
    def total(name: str) -> int:
        return sum(getattr(part.fidelity, name) for part in parts)

    engine = fleet.targets[0].engine
    name, other = engine.name if engine else "The target", total("other_output_length")
    count = f"{other:,} of {total('counted'):,} replies had another length than recorded"
    if not all(target.abilities.forces_length for target in fleet.targets):
        yield Note(f"{name} cannot force output lengths: {count}.", "", "lengths_not_forced", True)
    elif other:
        yield Note(f"Output lengths could not be forced: {count}.", "", "lengths_not_forced", True)
    elif total("unforced"):
        text = f"Output lengths were not forced for {total('unforced'):,} requests, which stop by themselves."
        yield Note(text, kind="lengths_not_forced")
    if not total("counted") and any(part.overview.total.values["ttft_ms"].count for part in parts):
        yield Note(
            f"{name} reports no token counts, so lengths cannot be checked.", "", "no_token_counts", True
        )
    error = (ratio(total("got_prompt_tokens"), total("asked_prompt_tokens")) or 1) - 1
    if abs(error) > MAX_PROMPT_ERROR:
        text = f"Prompts were {abs(error):.1%} {'longer' if error > 0 else 'shorter'} than recorded."
        causes = "Causes: another tokenizer or chat template, placeholders, left-out media, or salt."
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


def about_selection(s: Survey, options: ReplayOptions, squeeze: Squeeze, context: int | None) -> list[Note]:
    limit, whole = options.max_context, s.requests + s.sampled_out + s.dropped_too_long
    said = {
        "sampled": s.sampled_out
        and f"--sample kept whole sessions with {whole - s.sampled_out:,} of {whole:,} requests.",
        "dropped": s.dropped_too_long
        and f"--max-context dropped {s.dropped_too_long:,} requests of over {limit:,} tokens.",
        "scaled": squeeze.is_needed
        and f"--max-context scaled requests of over {squeeze.context_tokens // 2:,} tokens, so that the "
        f"longest ({s.longest_tokens:,}) fits in {limit:,}. All prompts were generated.",
        "generated": s.without_text
        and f"{s.without_text:,} requests have no text, and got generated prompts.",
        "estimated": s.estimated_lengths
        and f"{s.estimated_lengths:,} records lack a token count; their lengths are estimates.",
        "media": s.with_media
        and f"{s.with_media:,} requests were sent without their images, audio or files.",
    }
    found = [Note(text, kind=kind) for kind, text in said.items() if isinstance(text, str)]
    if s.past_context:
        text = (
            f"{s.past_context:,} requests with their output are past the target's context of {context:,} "
            f"tokens: {_named(s.past_context_ids, s.past_context)}."
        )
        found.append(Note(text, f"Use --max-context {context}.", "past_context", is_warning=True))
    return found


def about_models(wanted: Iterable[Wanted], fleet: Fleet, options: Options) -> list[Note]:
    names = {options.model} if options.model else {one.name for one in wanted if one.name}
    replaced = sorted(names - set(fleet.model_names))
    text = f"Requests for {', '.join(replaced[:NAMED_IN_TEXT])} went to {', '.join(fleet.model_names)}."
    return [Note(text, kind="model_replaced")] if replaced else []
