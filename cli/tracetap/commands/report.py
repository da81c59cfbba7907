from typing import Annotated

from tracetap.flags.data import DEFAULT_HUB, DataArgument, HubFlag
from tracetap.flags.load import GpusFlag, option
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show


def report(
    data: DataArgument,
    html: HtmlFlag = None,
    by: Annotated[
        str | None,
        option("NAME,...", "Group by scenario, client, replica, model_version, model, sdk or region."),
    ] = None,
    slo: SloFlag = None,
    gpus: GpusFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    figures: FiguresFlag = None,
) -> None:
    """Show DATA's load, lengths, latencies and where the time went.

    Example: tracetap report captures --html report.html
    """
    from tracetap_analysis.reports.dataset import report_on
    from tracetap_analysis.reports.overview import parse_groupings
    from tracetap_analysis.slo import Slo

    check_outputs(html, figures)
    with progress() as report_progress:
        result = report_on(data, hub, Slo.parse(slo), parse_groupings(by), gpus, report_progress)
    show(result, json, html, figures)
