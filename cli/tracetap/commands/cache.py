from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, DataArgument, HubFlag
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show


def cache(
    data: DataArgument,
    capacity: Annotated[
        str | None,
        typer.Option(metavar="BLOCKS,...", help="Cache sizes to try. Default: a ladder of round ones."),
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
    from tracetap_store.data import describe, read

    check_outputs(html, figures)
    capacities = None if capacity is None else parse_capacities(capacity)
    with progress() as update:
        prompts = collect(read(data, hub), data)
        is_off = describe(data, hub).engine_settings.get("prefix_cache") is False
        report = cache_report(data, prompts, capacities, is_off, update)
    show(report, json, html, figures)
