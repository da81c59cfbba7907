"""`tracetap top`"""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.flags.units import seconds
from tracetap.output import JsonFlag, print_json, progress, remark, stdout, warn_of_missing
from tracetap_record.errors import TracetapError

REFRESH_S = 1
DEFAULT_WINDOW_S = 60


@with_selection
def top(
    sources: SourcesArgument,
    selection: Selection,
    window: Annotated[
        float | None,
        typer.Option(
            parser=seconds,
            metavar="TIME",
            help="How far back to look, such as 90s or 15m.",
            show_default="1m, or all of --since",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Also show the load of each value of a label or column."),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
) -> None:
    """Watch rates, latencies, cache hits, engine load, the slowest requests and losses.

    Outside a terminal, or with --json, --since or --until, it sums up the stored records once.
    """
    from tracetap.views.dashboard import dashboard
    from tracetap_analysis.activity import stored_summary, switched_off
    from tracetap_store.follow_selection import can_grow
    from tracetap_store.reader import Reader

    if window is not None and window < 1:
        raise TracetapError("--window must be at least 1s.")
    is_past = selection.since or selection.until or not any(can_grow(source, hub) for source in sources)
    if stdout.is_terminal and not (json or is_past):
        return _watch(sources, selection, hub, window or DEFAULT_WINDOW_S, by)
    with progress() as update:
        reader = Reader(sources, hub, update)
        window_s = window or (None if selection.since else DEFAULT_WINDOW_S)
        summary, requests = stored_summary(reader, selection, window_s, by)
    missing, off = requests.missing, switched_off(sources)
    if json:
        warn_of_missing(requests)
        print_json({**asdict(summary), "lost": missing.lost, "missing": missing, "capture_off": off})
    else:
        for text in requests.remarks:
            remark(text, "dim")
        view = dashboard(summary, missing, off, f"up to {summary.until or '-'}", stdout.height)
        if stdout.is_terminal:
            stdout.print(view)
        else:
            print(view.plain)


def _watch(sources: list[str], selection: Selection, hub: Path, window_s: float, by: str | None) -> None:
    from rich.live import Live

    from tracetap.views.dashboard import dashboard
    from tracetap_analysis.activity import LiveActivity, LiveLosses
    from tracetap_store.follow import FollowNotice
    from tracetap_store.follow_selection import follow_selection

    activity, losses = LiveActivity(window_s, by), LiveLosses(sources, hub)
    notice, drawn_s = "", 0.0
    items = follow_selection(sources, selection, hub, from_start=False)
    with Live(console=stdout, screen=True, auto_refresh=False) as screen:
        for item in items:
            if isinstance(item, FollowNotice):
                notice = item.text
            elif item is not None:
                activity.add(item)
            if time.monotonic() - drawn_s >= REFRESH_S:
                summary, title = activity.summary(time.time()), f"Ctrl-C quits. {notice}"
                view = dashboard(summary, losses.missing, losses.switched_off, title, stdout.height)
                screen.update(view, refresh=True)
                drawn_s = time.monotonic()
