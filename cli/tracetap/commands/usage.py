"""`tracetap usage`"""

from typing import Annotated, Any

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import CsvFlag, JsonFlag, print_csv, progress, remark, warn_of_missing
from tracetap.reporting import show
from tracetap_record.errors import TracetapError


def _price(help: str) -> Any:
    return typer.Option(metavar="PRICE", help=help, rich_help_panel="Prices")


@with_selection
def usage(
    sources: SourcesArgument,
    selection: Selection,
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Labels or columns to group by, such as team,model.",
            show_default="every label, or else the API key",
        ),
    ] = None,
    every: Annotated[
        str | None,
        typer.Option(metavar="PERIOD", help="Give totals for each hour, day, week or month (in UTC)."),
    ] = None,
    price_input: Annotated[float | None, _price("Price of a million prompt tokens.")] = None,
    price_cached: Annotated[
        float | None, _price("Price of a million cached prompt tokens, if it differs.")
    ] = None,
    price_output: Annotated[float | None, _price("Price of a million completion tokens.")] = None,
    price_replica_hour: Annotated[
        float | None, _price("Price of one replica for an hour, instead of prices for tokens.")
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    csv: CsvFlag = False,
) -> None:
    """Add up the requests, tokens, engine time and cost of each team or client.

    Example: tracetap usage captures --by team --every day --price-replica-hour 2.50
    """
    from tracetap_analysis.usage import Prices, total_usage, usage_report
    from tracetap_store.reader import open_requests

    if json and csv:
        raise TracetapError("Give --json or --csv, not both.")
    prices = Prices(price_input, price_cached, price_output, price_replica_hour)
    names = " ".join(by or ()).replace(",", " ").split()
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
        totals = total_usage(requests, names, every, prices, update)
    if not csv:
        show(usage_report(requests, totals), json)
        return
    warn_of_missing(requests)
    print_csv(totals.columns, totals.csv_rows())
    for note in totals.notes:
        remark(
            f"{'Warning' if note.is_warning else 'Note'}: {note.text}", "yellow" if note.is_warning else "dim"
        )
