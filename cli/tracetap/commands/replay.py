from typing import Annotated

import typer

from tracetap.flags import load as flags
from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.load import duration_option, option
from tracetap.flags.selection import Selection, with_selection
from tracetap.output import JsonFlag
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag


@with_selection
def replay(
    sources: flags.OptionalSources = None,
    *,
    selection: Selection,
    target: flags.TargetFlag,
    as_recorded: Annotated[
        bool | None,
        typer.Option(
            "--as-recorded", help="Check behaviour: send each request unchanged, and force no lengths."
        ),
    ] = None,
    speed: Annotated[
        float | None, option("X", "How much faster than recorded to send, such as 12.", "1")
    ] = None,
    sessions: Annotated[
        int | None, option("N", "Keep N sessions in flight, instead of starting each at its recorded time.")
    ] = None,
    session_header: Annotated[
        str | None, option("NAME", "The header that carries the session id.", "x-session-id")
    ] = None,
    warmup: Annotated[
        float | None, duration_option("Send light, uncounted load for this long before the replay.")
    ] = None,
    out: flags.OutFlag = None,
    start: Annotated[
        str | None, option("TIME", "Skip this much of the records, such as 2h, or begin at this time.")
    ] = None,
    duration: Annotated[
        float | None, duration_option("Replay this much of the records, in recorded time.")
    ] = None,
    sample: Annotated[float | None, option("SHARE", "Keep this share of the sessions, such as 0.1.")] = None,
    max_context: Annotated[
        int | None, option("TOKENS", "The most tokens in one request, prompt plus output.")
    ] = None,
    too_long: Annotated[
        str | None, option("drop|scale", "What to do with requests over --max-context.", "drop")
    ] = None,
    priority: Annotated[
        str | None, option("record|input|output", "Send recorded priorities, or put short requests first.")
    ] = None,
    cold: Annotated[bool | None, typer.Option("--cold", help="Avoid cache hits from earlier runs.")] = None,
    find_speed: Annotated[
        bool | None,
        typer.Option("--find-speed", help="Search for the highest speed that the target sustains."),
    ] = None,
    step_seconds: Annotated[
        float | None, duration_option("How long --find-speed tries each speed.", "20s")
    ] = None,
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
    """Send recorded requests to a server again, to reproduce their load or to check its behaviour.

    Example: tracetap replay captures --target localhost:8000 --as-recorded --out runs/candidate
    """
    from tracetap_lab.replay import arrivals, options

    flags.run_load("replay", arrivals.replay, options.ReplayOptions, locals())
