from typing import Annotated

from tracetap.flags import load as flags
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import option
from tracetap.output import JsonFlag
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag


def stress(
    data: flags.LoadArgument = None,
    *,
    target: flags.TargetFlag,
    concurrency: Annotated[str | None, option("N,N...", "Requests to keep in flight.", "20,30,50")] = None,
    pools: Annotated[str | None, option("NAME,...", "Which pools to play.", "short,long,tools")] = None,
    requests: Annotated[int | None, option("N", "For each pool and concurrency.", "5 × concurrency")] = None,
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
    """Hold fixed concurrencies on a server, with DATA's short, long and tool-calling requests.

    Example: tracetap stress captures --target http://127.0.0.1:8000 --slo ttft=500,tpot=50
    """
    from tracetap_lab.replay.options import StressOptions
    from tracetap_lab.replay.stress import stress as run

    flags.run_load("stress", run, StressOptions, locals())
