from typing import Annotated

from tracetap.flags import load as flags
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import option
from tracetap.flags.selection import Selection, with_selection
from tracetap.output import JsonFlag
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag


@with_selection
def stress(
    sources: flags.OptionalSources = None,
    *,
    selection: Selection,
    target: flags.TargetFlag,
    concurrency: Annotated[str | None, option("N,N...", "Requests to keep in flight.", "20,30,50")] = None,
    pools: Annotated[
        str | None, option("NAME,...", "Which pools to draw requests from.", "short,long,tools")
    ] = None,
    requests: Annotated[
        int | None, option("N", "Requests to send for each pool and concurrency.", "5 × concurrency")
    ] = None,
    out: flags.OutFlag = None,
    model: flags.ModelFlag = None,
    slo: SloFlag = None,
    gpus: flags.GpusFlag = None,
    timeout: flags.TimeoutFlag = None,
    force_lengths: flags.ForceLengthsFlag = None,
    completions: flags.CompletionsFlag = None,
    seed: flags.SeedFlag = None,
    repeat: flags.RepeatFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Keep a fixed number of requests in flight, drawn from pools of short, long and tool-calling requests.

    Example: tracetap stress captures --target localhost:8000 --slo ttft=500,tpot=50
    """
    from tracetap_lab.replay.options import StressOptions
    from tracetap_lab.replay.stress import stress as run

    flags.run_load("stress", run, StressOptions, locals())
