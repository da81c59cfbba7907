"""Why a period was slow: when, on which replicas, what changed, and the worst requests."""

from typing import Any

from tracetap_analysis.explain.period import changes, tables
from tracetap_analysis.explain.period.changes import Change, Comparison, Figures
from tracetap_analysis.explain.period.slowdown import MIN_SLOW_IN_BUCKET, PeriodTraffic, Slowdown
from tracetap_analysis.explain.period.verdict import UNCLEAR, verdict
from tracetap_analysis.explain.senders import Senders
from tracetap_analysis.explain.wording import duration
from tracetap_analysis.reports import Note, Report, short_name
from tracetap_analysis.reports.missing import say_what_is_missing
from tracetap_analysis.surroundings import announce, with_surroundings
from tracetap_record.plurals import plural
from tracetap_record.progress import Progress, no_progress
from tracetap_record.times import format_time, format_timestamp
from tracetap_store.reader import Requests
from tracetap_store.table import at_once

BEFORE_S, AFTER_S = 3600, 600  # Requests this close to the period help to show what is usual.
LASTING_QUEUE_MS = 1000
_NO_LIMIT_S = 1e12


def explain_period(requests: Requests, by: str | None = None, progress: Progress = no_progress) -> Report:
    """Explain the selection's period, or all of the sources if it has none.

    The other selection flags choose whose latencies count. The load always comes from every request.
    """
    announce("Comparing the period with the usual", requests, progress)
    if not requests.query("SELECT 1 FROM requests LIMIT 1"):
        raise requests.nothing_found()
    given = requests.filter.period
    since_s = -_NO_LIMIT_S if given.since_s is None else given.since_s
    until_s = _NO_LIMIT_S if given.until_s is None else given.until_s
    everything, selected = with_surroundings(requests, BEFORE_S, AFTER_S)
    senders = Senders.of(everything, by)
    traffic = PeriodTraffic(everything, senders.sql, selected, since_s - BEFORE_S, until_s + AFTER_S)
    knows_usual = traffic.set_limits()
    slowdown = traffic.find_slowdown(since_s, until_s) if knows_usual else None
    first_s, last_s = slowdown.window_s if slowdown else (since_s, until_s)
    window_s = (max(first_s, traffic.first_s), min(last_s, traffic.last_s + traffic.bucket_s / 10))
    compared = Comparison(everything, senders, window_s[1] - window_s[0], traffic.mark(window_s))
    replicas, everywhere, worst, calm = at_once(
        lambda: tables.latencies(traffic, "replica"),
        lambda: compared.figures_by("name"),
        lambda: tables.worst_requests(traffic, since_s, until_s),
        lambda: slowdown or _without_slowdown(traffic, knows_usual),
    )
    data: dict[str, Any] = {"by": senders.by, "slow": None, "changes": []}
    if slowdown:
        slow = _slow_replicas(replicas)
        found = _changes(compared, slowdown, slow, everywhere) if compared.usual_s else []
        data["slow"] = _describe(traffic, slowdown, slow, len(replicas), since_s)
        data["changes"] = [{"kind": one.kind, "name": one.name, "sentence": _sentence(one)} for one in found]
        data["cause"] = verdict(found, _why_unknown(compared, len(slow) < len(replicas)))
    else:
        data["cause"] = {"name": None} | calm
    data |= {"replicas": replicas, "groups": tables.sender_rows(compared, everywhere), "worst": worst}
    report = Report(
        f"Latency of {short_name(requests.name)}",
        " ".join(part["sentence"] for part in (data["slow"], data["cause"]) if part),
        tables=tables.as_tables(data, traffic.wait),
        data=data,
        caveats=tables.unrecorded_load(requests, senders.by, window_s),
    )
    if slowdown and slowdown.others:
        text = f"The period has {plural(slowdown.others, 'smaller slowdown')} too."
        report.notes.append(Note(text, "Narrow it with --since and --until to see one.", "other_slowdowns"))
    return say_what_is_missing(report, requests)


def _slow_replicas(replicas: list[Figures]) -> list[Figures]:
    """The replicas whose share of slow requests is at least a third of the worst replica's."""
    some = [one for one in replicas if one["slow_requests"] >= MIN_SLOW_IN_BUCKET]
    worst = max(one["slow_requests"] / one["requests"] for one in some)
    return [one for one in some if one["slow_requests"] / one["requests"] >= worst / 3]


def _changes(
    compared: Comparison, slowdown: Slowdown, slow: list[Figures], everywhere: list[Figures]
) -> list[Change]:
    replicas = compared.figures_by("replica")
    found = list(changes.gone_replicas(compared, replicas, slowdown.window_s[0]))
    # A burst on one replica of many hardly shows in the total. But when a replica is gone, all others get
    # more requests.
    is_local = not found and len(slow) < len(replicas)
    senders = compared.figures_by("name", [one["replica"] for one in slow]) if is_local else everywhere
    found += changes.rate_changes(compared, senders, everywhere)
    bursts = [one.name for one in found if one.kind == "client_rate" and one.name]
    return [
        *found,
        *changes.length_changes(compared, senders, bursts),
        *changes.kv_change(slow),
        *changes.cache_change(compared, senders),
    ]


def _describe(
    traffic: PeriodTraffic, slowdown: Slowdown, slow: list[Figures], replicas: int, since_s: float
) -> dict[str, Any]:
    [overall] = tables.latencies(traffic, "'all'")
    symptoms = [
        f"p90 {label} {duration(now)}" + ("" if usual is None else f" (usually {duration(usual)})")
        for label, column in (("TTFT", "ttft_ms"), ("total time", "e2e_ms"), ("time per token", "tpot_ms"))
        for worst in [max(slow, key=lambda one: one.get(column) or 0)]
        for now, usual in [(worst.get(column), overall.get(f"usual_{column}"))]
        if now is not None and (column == traffic.wait if usual is None else now >= 1.5 * usual)
    ]
    if overall["failed_requests"]:
        symptoms.append(f"{plural(overall['failed_requests'], 'request')} failed")
    names = [one["replica"] for one in slow]
    where = f"all {replicas} replicas" if len(names) == replicas > 1 else ", ".join(names)
    began, ended = format_time(slowdown.since_s), format_time(slowdown.until_s)
    sentence = (
        f"It was slow from {began[:-4]}{' (before this period)' * (slowdown.since_s < since_s)} to "
        f"{ended.removeprefix(began[:11])} on {where}" + f"; at worst, {', '.join(symptoms)}" * bool(symptoms)
    )
    return {
        "since": format_timestamp(slowdown.since_s),
        "until": format_timestamp(slowdown.until_s),
        "since_s": slowdown.since_s,
        "until_s": slowdown.until_s,
        "slow_requests": slowdown.slow_requests,
        "replicas": names,
        "sentence": f"{sentence}.",
    }


def _why_unknown(compared: Comparison, is_local: bool) -> str:
    if not compared.usual_s:
        return "there are too few requests outside the slowdown to compare with"
    same = "the recorded request rates, lengths, cache hits and KV use do not account for it"
    return same + ", so look at the slow replicas' hosts" * is_local


def _without_slowdown(traffic: PeriodTraffic, knows_usual: bool) -> dict[str, str]:
    [period] = traffic.table.query(
        f"SELECT count(*) AS requests, median(queue_ms) AS queue_ms, median({traffic.wait}) AS wait_ms,"
        " count_if(is_slow) AS slow, avg((engine_failed OR abandoned)::INTEGER) AS failures"
        " FROM marked WHERE selected AND in_window"
    )
    if period["failures"] >= 0.5:
        problem = f"{period['failures']:.0%} of the requests failed or were given up, from start to end"
    elif (period["queue_ms"] or 0) >= max(LASTING_QUEUE_MS, (period["wait_ms"] or 0) / 2):
        problem = (
            f"the median wait in the queue was {duration(period['queue_ms'])}, with no calmer time to compare"
        )
    elif not traffic.has_timings:
        problem = "these records have no timings"
    elif not knows_usual:
        problem = "there are too few requests to say what is usual"
    else:
        few = f" Scattered slow or failed requests: {period['slow']:,} of {period['requests']:,}."
        return {
            "kind": "not_slow",
            "sentence": "No slowdown was found in this period." + few * bool(period["slow"]),
        }
    return {"kind": "unknown", "sentence": f"{UNCLEAR}: {problem}."}


def _sentence(change: Change) -> str:
    return f"{change.clause[0].upper()}{change.clause[1:]}."
