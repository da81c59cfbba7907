from typing import Annotated

import typer

from tracetap.flags import load as flags
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import option
from tracetap.output import JsonFlag
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag


def replay(
    data: flags.LoadArgument = None,
    *,
    target: flags.TargetFlag,
    speed: Annotated[float | None, option("X", "12 plays six hours in thirty minutes.", "1")] = None,
    warmup: Annotated[float | None, option("SECONDS", "Light load first, left out of the results.")] = None,
    out: flags.OutFlag = None,
    start: Annotated[str | None, option("SECONDS|TIME", "Begin this far into DATA, or at this time.")] = None,
    duration: Annotated[float | None, option("SECONDS", "Play this much of DATA, on its own clock.")] = None,
    sample: Annotated[float | None, option("SHARE", "Keep this share of the sessions, such as 0.1.")] = None,
    max_context: Annotated[int | None, option("TOKENS", "Limit each request, prompt plus output.")] = None,
    too_long: Annotated[str | None, option("drop|scale", "What --max-context does.", "drop")] = None,
    priority: Annotated[
        str | None, option("record|input|output", "Send recorded priorities, or put short requests first.")
    ] = None,
    cold: Annotated[
        bool | None, typer.Option("--cold", help="Salt the prompts, so that earlier runs give no cache hits.")
    ] = None,
    find_speed: Annotated[
        bool | None, typer.Option("--find-speed", help="Step up to the highest speed that is sustained.")
    ] = None,
    step_seconds: Annotated[float | None, option("SECONDS", "Length of a --find-speed step.", "20")] = None,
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
    """Play DATA at a server, each request at its own arrival time.

    Example: tracetap replay captures --target http://127.0.0.1:8000 --speed 12 --warmup 30
    """
    from tracetap_lab.replay import arrivals, options

    flags.run_load("replay", arrivals.replay, options.ReplayOptions, locals())
