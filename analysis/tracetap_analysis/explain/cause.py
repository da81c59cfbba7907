"""The likeliest reason why one request was slow.

Each check estimates the time that one possible cause added. The cause that added the most is reported.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tracetap_analysis.explain.case import Case
from tracetap_analysis.explain.evidence import overlap_s
from tracetap_analysis.explain.wording import duration
from tracetap_record.fields import finish_reason, is_failure, lookup, server_metrics, timing, ttft_ms
from tracetap_record.plurals import plural

# A cause counts if it added at least this time and this share of the total. If it delayed the first token,
# half of the time to that token is enough, because that is the wait that users notice.
MIN_COST_MS = 25
MIN_SHARE_OF_TOTAL = 0.2
SLOWER = 1.5  # Prefill or decode is slow at this multiple of its usual time.
LARGER = 2  # A request is long at this multiple of the median time.


@dataclass(frozen=True, slots=True)
class Cause:
    kind: str
    sentence: str
    cost_ms: float | None = None
    delays_first_token: bool = False


def likeliest_cause(case: Case) -> Cause:
    found = [cause for check in _CHECKS if (cause := check(case)) and _matters(cause, case)]
    if found:
        return max(found, key=lambda cause: cause.cost_ms or 0)
    return _failure(case) or _missing_data(case) or _size(case)


def _matters(cause: Cause, case: Case) -> bool:
    needed_ms = MIN_SHARE_OF_TOTAL * (case.request.e2e_ms or 0)
    if cause.delays_first_token and (first_ms := ttft_ms(case.record)):
        needed_ms = min(needed_ms, first_ms / 2)
    return (cause.cost_ms or 0) >= max(MIN_COST_MS, needed_ms)


def _backlog(case: Case) -> Cause | None:
    queue_ms, usual_ms = case.request.queue_delay_ms, case.usual.queue_ms
    if not queue_ms:
        return None
    waited = f"{duration(queue_ms)}{_usually(usual_ms)}"
    # In a lasting overload a long queue is usual, but it is still the cause.
    cost_ms = queue_ms if queue_ms > (case.request.e2e_ms or 0) / 2 else queue_ms - (usual_ms or 0)
    metrics = server_metrics(case.record)
    ahead = max(case.in_flight, (metrics.get("running") or 0) + (metrics.get("waiting") or 0))
    if not ahead and (metrics.get("source") or {}).get("queue_delay_ms") == "derived":
        sentence = (
            f"The data cannot tell why {waited} passed before its prefill: no other request is known to have "
            "been ahead, so it may be model loading, tokenising or the network."
        )
        return Cause("unknown", sentence, cost_ms, delays_first_token=True)
    behind = f", behind {plural(ahead, 'request')}" if ahead else ""
    if count := _prefills_during(case, "queue", cost_ms):
        behind += f", with {plural(count, 'long prefill')} running"
    sentence = f"A backlog: it waited in the queue for {waited}{behind}{_whose_work(case, ahead)}."
    return Cause("backlog", sentence, cost_ms, delays_first_token=True)


def _whose_work(case: Case, requests_ahead: int) -> str:
    """Words on whose requests were ahead. No sender is named if most of those requests have no record."""
    if requests_ahead > 2 * case.in_flight + 1:
        return f", of which only {case.in_flight:,} had a record, so the data cannot tell whose they were"
    return case.ahead.clause() if case.ahead else ""


def _cache_miss(case: Case) -> Cause | None:
    request, previous = case.request, case.previous
    if not (previous and previous.missed_tokens and request.prefill_dur_ms and request.computed_tokens):
        return None
    cost_ms = request.prefill_dur_ms * previous.missed_tokens / request.computed_tokens
    if previous.shared_tokens is not None and previous.shared_tokens < previous.missed_tokens / 2:
        why = "its prompt opens differently from the previous turn's"
    elif previous.request.replica != request.replica:
        why = f"the previous turn went to another replica ({previous.request.replica})"
    elif previous.request.instance != request.instance:
        why = "the previous turn went through another sidecar, or came before a restart"
    else:
        why = f"the engine no longer held the previous turn, {duration(previous.idle_s * 1000)} later"
    sentence = f"A cache miss cost about {duration(cost_ms)} for {previous.missed_tokens:,} tokens: {why}."
    return Cause("cache_miss", sentence, cost_ms, delays_first_token=True)


def _slow_client(case: Case) -> Cause:
    sentence = (
        f"A slow client: the reply was held back for {duration(case.stall_ms)} until the client read it."
    )
    return Cause("slow_client", sentence, case.stall_ms)


def _slow_prefill(case: Case) -> Cause | None:
    if case.previous and case.previous.missed_tokens:
        return None
    return _slow_phase(case, "prefill", case.request.prefill_dur_ms, case.usual.prefill_ms)


def _slow_decode(case: Case) -> Cause | None:
    return _slow_phase(case, "decode", case.request.decode_dur_ms, case.usual.decode_ms)


def _slow_phase(case: Case, phase: str, took_ms: float | None, usual_ms: float | None) -> Cause | None:
    if took_ms is None or usual_ms is None or took_ms < SLOWER * usual_ms:
        return None
    cost_ms = took_ms - usual_ms - (case.stall_ms if phase == "decode" else 0)
    took = f"{phase} took {duration(took_ms)}{_usually(usual_ms)}"
    beside = max(case.in_flight, server_metrics(case.record).get("running") or 0)
    if count := _prefills_during(case, phase, cost_ms):
        kind, sentence = (
            "long_prefills",
            f"It shared the engine with {plural(count, 'long prefill')}: its {took}.",
        )
    elif beside:
        kind, sentence = (
            "busy_engine",
            f"A busy engine: its {took}, beside {plural(beside, 'other request')}.",
        )
    else:
        kind, sentence = "unknown", f"The data cannot tell why its {took}: no other load is recorded."
    return Cause(kind, sentence, cost_ms, delays_first_token=phase == "prefill")


def _outside(case: Case) -> Cause | None:
    request, usual_ms = case.request, case.usual.outside_ms
    outside_ms = request.outside_ms
    # A slow client also takes time to drain the buffers, which shows here and not as a stall.
    if outside_ms is None or case.stall_ms >= MIN_SHARE_OF_TOTAL * outside_ms:
        return None
    if (first_ms := timing(case.record).get("ttft_ms")) is not None:
        lag_ms = (request.e2e_ms or 0) - first_ms - (request.decode_dur_ms or 0)
        if lag_ms > outside_ms / 2:
            sentence = f"A slow client or network: the reply took {duration(lag_ms)} longer than its decode."
            return Cause("slow_client", sentence, lag_ms)
    sentence = (
        f"It spent {duration(outside_ms)}{_usually(usual_ms)} outside the engine's phases: "
        "the data cannot tell whether on a slow client, on the network or in tokenising."
    )
    return Cause("outside_engine", sentence, outside_ms - (usual_ms or 0))


_CHECKS: tuple[Callable[[Case], Cause | None], ...] = (
    _backlog,
    _cache_miss,
    _slow_client,
    _slow_prefill,
    _slow_decode,
    _outside,
)


def _failure(case: Case) -> Cause | None:
    if not is_failure(case.record):
        return None
    after = f" after {duration(case.request.e2e_ms)}" if case.request.e2e_ms is not None else ""
    if finish_reason(case.record) == "abort":
        return Cause(
            "abort", f"It was given up{after}, and the data cannot tell where the time went{_load(case)}."
        )
    kind = lookup(case.record, "error.kind") or "error"
    return Cause("error", f"It failed{after}: {kind}, status {case.record.get('status') or 'unknown'}.")


def _missing_data(case: Case) -> Cause | None:
    request, usual = case.request, case.usual
    if None in (request.queue_delay_ms, request.prefill_dur_ms, request.decode_dur_ms):
        lack = "this record lacks the engine's timings (tracetap doctor shows how to get them)"
        lack += _load(case)
    elif usual.total_ms is None or (usual.decode_ms is None and (request.completion_tokens or 0) > 1):
        lack = "there are too few other requests to say what is usual"
    else:
        return None
    return Cause("unknown", f"The data cannot tell: {lack}.")


def _load(case: Case) -> str:
    """What was ahead of a request whose queue time is not known."""
    waiting = server_metrics(case.record).get("waiting")
    if case.in_flight and case.ahead:
        return f"; it arrived behind {plural(case.in_flight, 'request')}{case.ahead.clause()}"
    return f"; the queue held {plural(waiting, 'request')} when it arrived" if waiting else ""


def _size(case: Case) -> Cause:
    """Nothing went wrong, as far as the data shows."""
    request, usual = case.request, case.usual
    if (request.e2e_ms or 0) < LARGER * (usual.total_ms or 0):
        sentence = "It was not slow at the sidecar: if it felt slow, look at the client and its network."
        return Cause("not_slow", sentence)
    prefill_ms, decode_ms = request.prefill_dur_ms or 0, request.decode_dur_ms or 0
    is_prompt = prefill_ms > decode_ms
    part, phase, took_ms = ("prompt", "prefill", prefill_ms) if is_prompt else ("answer", "decode", decode_ms)
    tokens = request.prompt_tokens if is_prompt else request.completion_tokens
    median = usual.prompt_tokens if is_prompt else usual.output_tokens
    if not (tokens and median and tokens >= SLOWER * median):
        return Cause("unknown", "The data cannot tell: it was slower than most, but no one phase stands out.")
    size = f"{tokens:,} tokens, against a median of {median:,.0f}"
    return Cause(f"long_{part}", f"A long {part}: {size}, took {duration(took_ms)} to {phase}.", took_ms)


def _prefills_during(case: Case, phase: str, cost_ms: float) -> int:
    """The long prefills that ran during a phase, if they can account for half of its cost."""
    interval = case.request.interval_s(phase)
    overlaps_s = [overlap_s(interval, long.request.interval_s("prefill")) for long in case.long_prefills]
    return sum(overlap > 0 for overlap in overlaps_s) if sum(overlaps_s) * 1000 >= cost_ms / 2 else 0


def _usually(usual_ms: float | None) -> str:
    return "" if usual_ms is None else f" (usually {duration(usual_ms)})"
