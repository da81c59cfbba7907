"""`tracetap explain`"""

from dataclasses import replace
from typing import Annotated, Any

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SOURCES
from tracetap.output import JsonFlag, cell, print_json, print_table, printable, progress, warn_of_missing
from tracetap.reporting import show
from tracetap.views.line import percent

BAR_CELLS = 30


@with_selection
def explain(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[TRACE_ID] SOURCE...",
            help="The x-trace-id, its first 8 characters or a request id; leave it out to explain a period. "
            f"Then the sources. {SOURCES.help}",
        ),
    ],
    selection: Selection,
    around: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Look only 30 minutes either side of this time: 2026-03-02T09:41Z, 09:41 (UTC), 20m (ago). "
            "A date means that whole day.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The label or column that identifies who sent a request.",
            show_default="team, else the first label, else the client",
        ),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Say why one request, or a period, was slow.

    Example: tracetap explain 7d1c0e5a9b3f4c2d8e6a1b0f3c5d7e92 captures

    Example: tracetap explain captures --since 14:10 --until 14:20
    """
    from tracetap_analysis.explain import search
    from tracetap_analysis.explain.case import gather
    from tracetap_analysis.explain.period import explain_period
    from tracetap_analysis.explain.summary import summarise
    from tracetap_store.reader import Reader

    trace_id, sources = search.split_arguments(arguments, hub)
    if trace_id is None and len(selection.trace_ids) == 1:
        trace_id = selection.trace_ids[0]
    with progress() as update:
        reader = Reader(sources, hub, update)
        if trace_id is not None:  # Selecting by the id lets the reader skip most tables.
            selection = replace(selection, trace_ids=selection.trace_ids or [trace_id])
        requests = reader.select(search.around(selection, around, reader.clock) if around else selection)
        summary = (
            explain_period(requests, by, update)
            if trace_id is None
            else summarise(gather(trace_id, requests, by))
        )
    if not isinstance(summary, dict):
        show(summary, json)
        return
    warn_of_missing(requests)
    if json:
        print_json(summary)
        return
    _print_request(summary)
    _print_timeline(summary)
    _print_cache(summary)
    _print_load(summary)
    _print_ahead(summary)
    print()
    _say(summary["cause"]["sentence"])


def _say(text: str) -> None:
    print(printable(text))


def _time(ms: float | None) -> str:
    from tracetap_analysis.explain.wording import duration

    return "-" if ms is None else duration(ms)


def _print_request(summary: dict[str, Any]) -> None:
    _say(f"Request  {summary['request_id']} at {summary['timestamp']}")
    if summary["requests_in_trace"] > 1:
        others = ", ".join(f"{o['request_id']} ({_time(o['e2e_ms'])})" for o in summary["others_in_trace"])
        _say(f"Trace    the slowest of {summary['requests_in_trace']} requests; next: {others}")
    _say(f"Replica  {summary['replica'] or summary['instance'] or 'unknown'}, model {cell(summary['model'])}")
    who = [*(f"{name}={value}" for name, value in summary["labels"].items()), summary["client"]]
    _say(f"Client   {' '.join(filter(None, who)) or 'unknown'}")
    parts = dict.fromkeys((summary["status"], summary["finish_reason"], *summary["flags"]))
    outcome = ", ".join(str(part) for part in parts if part)
    _say(
        f"Tokens   {cell(summary['prompt_tokens'])} in, {cell(summary['completion_tokens'])} out ({outcome})"
    )
    stall = (
        f", held back by the client {_time(summary['client_stall_ms'])}" if summary["client_stall_ms"] else ""
    )
    _say(f"Time     {_time(summary['e2e_ms'])}, first token {_time(summary['ttft_ms'])}{stall}")


def _print_timeline(summary: dict[str, Any]) -> None:
    total_ms = sum(phase["ms"] or 0 for phase in summary["timeline"]) or 1
    rows, start_ms = [], 0
    for phase in summary["timeline"]:
        end_ms = start_ms + (phase["ms"] or 0)
        first, last = (round(BAR_CELLS * ms / total_ms) for ms in (start_ms, end_ms))
        bar = "." * first + "#" * (last - first) + "." * (BAR_CELLS - last)
        rows.append((phase["phase"], bar, _time(phase["ms"]), _time(phase["usual_ms"]), phase["source"]))
        start_ms = end_ms
    print_table(
        ("phase", "timeline", "took", f"usual (of {summary['usual_from_requests']:,})", "source"), rows
    )


def _cached(request: dict[str, Any]) -> str:
    if request["cached_tokens"] is None:
        return "cached tokens not reported"
    return f"{request['cached_tokens']:,} of {cell(request['prompt_tokens'])} tokens cached"


def _print_cache(summary: dict[str, Any]) -> None:
    previous = summary["previous_turn"]
    _say(f"Cache    {_cached(summary)}{'' if previous else '; no previous turn found'}")
    if previous:
        shared = (
            "" if previous["shared_tokens"] is None else f"; about {previous['shared_tokens']:,} in common"
        )
        where = f"{_time(previous['idle_ms'])} earlier on {previous['replica'] or 'an unnamed replica'}"
        _say(f"         previous turn, {where}: {_cached(previous)}{shared}")


def _print_load(summary: dict[str, Any]) -> None:
    load = summary["load"]
    parts = [f"{load['in_flight']:,} other recorded in flight"]
    parts += [f"{load[name]:,} {name}" for name in ("running", "waiting") if load[name] is not None]
    shares = (("KV cache", load["kv_cache_usage"]), ("GPU", load["gpu_util"]))
    parts += [f"{name} {share:.0%}" for name, share in shares if share is not None]
    _say(f"Load     at arrival: {', '.join(parts)}")
    _say(f"Overlap  long prefills: {summary['long_prefill_count'] or 'none'}")
    for long in summary["long_prefills"]:
        took = f"prefill {_time(long['prefill_ms'])}, {_time(long['overlap_ms'])} of it meanwhile"
        _say(
            f"         {long['trace_id'] or long['request_id']}: {cell(long['prompt_tokens'])} tokens, {took}"
        )


def _print_ahead(summary: dict[str, Any]) -> None:
    if not (ahead := summary["ahead"]):
        return
    _say(f"Ahead    what ran while it waited {_time(ahead['wait_ms'])}")
    rows = [
        (one["name"], one["requests"], *(percent(one[name]) for name in ("share", "usual_share")))
        for one in ahead["groups"]
    ]
    print_table((ahead["by"], "requests", "share of the wait", "usual share"), rows)
