from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show


@with_selection
def cache(
    sources: SourcesArgument,
    selection: Selection,
    by: Annotated[
        str, typer.Option(metavar="NAME", help="Show hit ratios for each value of this label or column.")
    ] = "scenario",
    capacity: Annotated[
        str | None,
        typer.Option(
            metavar="BLOCKS,...",
            help="Cache sizes to try, in blocks. Default: round sizes, up to one that holds everything.",
        ),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Show what the prefix cache hit, what it could have hit, and why it did not."""
    from tracetap_analysis.cache.capacity import parse_capacities
    from tracetap_analysis.cache.prompts import collect
    from tracetap_analysis.cache.report import cache_report
    from tracetap_analysis.reports.missing import say_what_is_missing
    from tracetap_store.reader import open_requests

    check_outputs(html, figures)
    capacities = None if capacity is None else parse_capacities(capacity)
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
        prompts = collect(requests, by.strip().lower())
        is_off = requests.info.engine_settings.get("prefix_cache") is False
        report = cache_report(requests.name, prompts, capacities, is_off, update)
    show(say_what_is_missing(report, requests), json, html, figures)
