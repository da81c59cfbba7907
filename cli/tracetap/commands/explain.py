"""`tracetap explain`"""

from dataclasses import replace
from typing import Annotated, Any

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import JsonFlag, cell, print_json, print_table, printable, progress, warn_of_missing

BAR_CELLS = 30


@with_selection
def explain(
    trace_id: Annotated[
        str, typer.Argument(metavar="TRACE_ID", help="The x-trace-id or its start, or a request id.")
    ],
    sources: SourcesArgument,
    selection: Selection,
    around: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="About when it arrived, to search 30 minutes either side: 2026-03-02T09:41Z, 09:41 (UTC), "
            "20m (ago), or a date.",
        ),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Say why one request was slow.

    Example: tracetap explain 7d1c0e5a9b3f4c2d8e6a1b0f3c5d7e92 captures --around 09:41
    """
    from tracetap_analysis.explain import search
    from tracetap_analysis.explain.case import gather
    from tracetap_analysis.explain.summary import summarise
    from tracetap_store.reader import Reader

    with progress() as update:
        reader = Reader(sources, hub, update)
        selection = replace(selection, trace_ids=selection.trace_ids or [trace_id])  # It skips most tables.
        requests = reader.select(search.around(selection, around, reader.clock) if around else selection)
        summary = summarise(gather(trace_id, requests))
    warn_of_missing(requests)
    if json:
        print_json(summary)
        return
    _print_request(summary)
    _print_timeline(summary)
    _print_cache(summary)
    _print_load(summary)
    print()
    _say(summary["cause"]["sentence"])


def _say(text: str) -> None:
    print(printable(text))


def _time(ms: float | None) -> str:
    from tracetap_analysis.explain.cause import duration

    return "-" if ms is None else duration(ms)


def _print_request(summary: dict[str, Any]) -> None:
    _say(f"Request  {summary['request_id']} at {summary['timestamp']}")
    if summary["requests_in_trace"] > 1:
        others = ", ".join(f"{o['request_id']} ({_time(o['e2e_ms'])})" for o in summary["others_in_trace"])
        _say(f"Trace    the slowest of {summary['requests_in_trace']} requests; next: {others}")
    _say(f"Replica  {summary['replica'] or summary['instance'] or 'unknown'}, model {cell(summary['model'])}")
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
