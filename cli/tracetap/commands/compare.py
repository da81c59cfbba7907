from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import GpusFlag
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show
from tracetap_record.errors import require_extra


def compare(
    a: Annotated[str, typer.Argument(metavar="DATA", help="A: the reference, such as the capture.")],
    b: Annotated[str, typer.Argument(metavar="DATA", help="B: the run to judge, such as its replay.")],
    slo: SloFlag = None,
    gpus: GpusFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Set two runs, or a run and its original, side by side, and explain how they differ.

    Example: tracetap compare captures runs/replay-20260302-094107
    """
    require_extra("data", "numpy")
    from tracetap_analysis.compare import compare as compare_data
    from tracetap_analysis.slo import Slo

    check_outputs(html, figures)
    with progress() as report_progress:
        result = compare_data(a, b, hub, Slo.parse(slo), gpus, report_progress)
    show(result, json, html, figures)
