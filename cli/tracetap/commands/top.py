import time
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from tracetap.flags.sources import SourcesArgument, WhereFlag
from tracetap.output import JsonFlag, print_json, stdout
from tracetap_record.record import Record

if TYPE_CHECKING:
    from tracetap_analysis.activity import Activity, Losses

REFRESH_S = 1


def top(
    sources: SourcesArgument,
    where: WhereFlag = None,
    window: Annotated[float, typer.Option(min=1, metavar="SECONDS", help="How far back to look.")] = 60,
    json: JsonFlag = False,
) -> None:
    """Watch rates, latencies, cache hits, engine load, the slowest requests and losses.

    Outside a terminal, or with --json, it prints the last window of what is recorded, once.
    """
    from tracetap.views.dashboard import dashboard
    from tracetap_analysis.activity import Activity, Losses
    from tracetap_record.where import compile_where
    from tracetap_store.sources import read_source

    matches, activity, losses = compile_where(where or "true"), Activity(window), Losses(sources)
    if stdout.is_terminal and not json:
        return _watch(sources, matches, activity, losses)
    for source in sources:
        for record in filter(matches, read_source(source)):
            activity.add(record)
    losses.refresh()
    if json:
        print_json(
            {**asdict(activity.summary()), "lost": losses.totals(), "capture_off": losses.switched_off()}
        )
    else:
        print(dashboard(activity.summary(), losses, "", stdout.height).plain)


def _watch(
    sources: list[str], matches: Callable[[Record], bool], activity: "Activity", losses: "Losses"
) -> None:
    from rich.live import Live

    from tracetap.views.dashboard import dashboard
    from tracetap_store.follow import Notice, follow

    losses.keep_fresh()
    notice, drawn_s = "", 0.0
    with Live(console=stdout, screen=True, auto_refresh=False) as screen:
        for item in follow(sources, from_start=False):
            if isinstance(item, Notice):
                notice = item.text
            elif item is not None and matches(item):
                activity.add(item)
            if time.monotonic() - drawn_s >= REFRESH_S:
                summary = activity.summary(time.time())
                view = dashboard(summary, losses, f"Ctrl-C quits. {notice}", stdout.height)
                screen.update(view, refresh=True)
                drawn_s = time.monotonic()
