from typing import Annotated

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import GpusFlag, option
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show


@with_selection
def report(
    sources: SourcesArgument,
    selection: Selection,
    html: HtmlFlag = None,
    by: Annotated[
        str | None,
        option("NAME,...", "Add a table for each of these labels or columns, such as team, model or client."),
    ] = None,
    slo: SloFlag = None,
    gpus: GpusFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    figures: FiguresFlag = None,
) -> None:
    """Show the load, lengths and latencies of requests, and where the time went.

    Example: tracetap report captures --html report.html
    """
    from tracetap_analysis.reports.dataset import report_on
    from tracetap_analysis.slo import Slo
    from tracetap_store.reader import open_requests

    check_outputs(html, figures)
    objective, groupings = Slo.parse(slo), (by or "").lower().replace("-", "_").replace(",", " ").split()
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
    found = report_on(
        requests, objective, groupings, gpus, with_figures=bool(html or figures), with_json=json
    )
    show(found, json, html, figures)
