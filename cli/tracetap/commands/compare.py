from typing import Annotated, Any

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import GpusFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show

REGRESSION, NOT_JUDGED = 1, 3


def _percent(text: str | float) -> float:
    try:
        if 0 <= (value := float(str(text).strip().removesuffix("%"))) < 1e9:
            return value
    except ValueError:
        pass
    raise typer.BadParameter("it should be a percentage from 0 up, such as 25")


def _limit(text: str) -> Any:
    return typer.Option(metavar="PERCENT", parser=_percent, help=text, rich_help_panel="Limits")


@with_selection
def compare(
    a: Annotated[str, typer.Argument(metavar="A", help="The reference, such as the capture.")],
    b: Annotated[str, typer.Argument(metavar="B", help="The run to judge, such as its replay.")],
    selection: Selection,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 on a regression, or with 3 if B cannot be judged.")
    ] = False,
    latency_only: Annotated[
        bool, typer.Option("--latency-only", help="Let --check pass when the replies cannot be judged.")
    ] = False,
    max_slowdown: Annotated[float, _limit("How much a latency may rise, in percent.")] = 25,
    max_behaviour_change: Annotated[
        float, _limit("The percentage of replies that may newly fail any one check of behaviour.")
    ] = 2,
    max_new_failures: Annotated[
        float, _limit("The percentage of requests that may newly fail or time out.")
    ] = 1,
    max_new_refusals: Annotated[
        float, _limit("The percentage of requests that may newly get a 4xx status.")
    ] = 0,
    slo: SloFlag = None,
    gpus: GpusFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Compare a run with its original or with another run: first behaviour, then speed.

    The selection applies to both sides. When a run is compared with a capture, only --where applies to the
    run.

    Example: tracetap compare captures runs/candidate --check
    """
    from tracetap_analysis.compare import compare as compare_data
    from tracetap_analysis.compare.limits import Limits
    from tracetap_analysis.slo import Slo

    check_outputs(html, figures)
    limits = Limits(
        new_refusals=max_new_refusals / 100,
        new_failures=max_new_failures / 100,
        behaviour_change=max_behaviour_change / 100,
        slowdown=max_slowdown / 100,
        latency_only=latency_only,
    )
    with progress() as update:
        result = compare_data(
            a, b, hub, Slo.parse(slo), gpus, update, limits=limits, with_texts=bool(html), selection=selection
        )
    show(result, json, html, figures)
    if check:
        _exit_with_verdict(result.data["check"], result.data["behaviour"]["is_judged"])


def _exit_with_verdict(verdict: dict[str, Any], is_behaviour_judged: bool) -> None:
    if verdict["regressions"]:
        remark(f"Check failed: {'; '.join(verdict['regressions'])}.", "red")
        raise typer.Exit(REGRESSION)
    if verdict["obstacle"]:
        remark(f"The check cannot pass: {verdict['obstacle']}", "red")
        raise typer.Exit(NOT_JUDGED)
    remark("Check passed." if is_behaviour_judged else "Check passed, on errors and latency only.", "green")
