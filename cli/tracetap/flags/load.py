"""What `replay` and `stress` share. A flag that is None was not given, so `--repeat` can fill it in."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tracetap.flags.sources import SOURCES
from tracetap.flags.units import seconds
from tracetap.output import progress
from tracetap.reporting import check_outputs, show
from tracetap_record.errors import TracetapError

if TYPE_CHECKING:
    from tracetap_lab.replay.experiment import RunResult
    from tracetap_lab.replay.options import Options

INTERRUPTED = 130


def option(metavar: str, text: str, default: str | bool = False) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=default)


def duration_option(text: str, default: str | bool = False) -> Any:
    return typer.Option(metavar="DURATION", parser=seconds, help=text, show_default=default)


OptionalSources = Annotated[list[str] | None, SOURCES]
TargetFlag = Annotated[
    list[str],
    option(
        "URL", "The server to send to. May be repeated. Its API key is read from TRACETAP_TARGET_API_KEY."
    ),
]
OutFlag = Annotated[Path | None, option("DIR", "A new folder for the records.", "runs/COMMAND-TIME")]
RepeatFlag = Annotated[
    Path | None, option("DIR", "Take the sources and the settings from an earlier run's folder.")
]
ModelFlag = Annotated[str | None, option("NAME", "The model to ask for.", "as recorded, else the target's")]
SeedFlag = Annotated[int | None, option("N", "The seed for sampling and for generated prompts.", "0")]
GpusFlag = Annotated[
    int | None, typer.Option(metavar="N", min=1, help="The target's GPU count, to report goodput per GPU.")
]
TimeoutFlag = Annotated[float | None, duration_option("Give up on a request after this long.", "10m")]
ForceLengthsFlag = Annotated[
    bool | None,
    typer.Option(
        "--force-lengths/--no-force-lengths",
        help="Make each reply as long as recorded. Otherwise the client's own max_tokens is sent.",
        show_default="on",
    ),
]
CompletionsFlag = Annotated[
    bool | None,
    typer.Option("--completions", help="Send generated prompts to /v1/completions, for a base model."),
]


def run_load(
    name: str, run: Callable[..., "RunResult"], kind: "type[Options]", given: dict[str, Any]
) -> None:
    """Run a replay or a stress test. `given` holds the command's parameters by name."""
    from tracetap_lab.replay.experiment import ReplayData
    from tracetap_lab.replay.options import run_to_repeat

    repeated = run_to_repeat(given["repeat"], name) if given["repeat"] else None
    options = kind.parse({field: given[field] for field in kind.model_fields}, repeated)
    sources, selection, hub = given["sources"] or [], given["selection"], given["hub"]
    if not (sources or repeated):
        raise TracetapError(f"Name the records to send, or a run to --repeat. See: tracetap {name} --help")
    check_outputs(given["html"], given["figures"])
    with progress() as report_progress:
        if repeated:
            load = ReplayData.to_repeat(repeated, sources, hub, selection, report_progress)
        else:
            load = ReplayData.of(sources, hub, selection, report_progress)
        outcome = run(load, given["target"], options, given["out"], report_progress)
    show(outcome.report, given["json"], given["html"], given["figures"])
    if outcome.is_interrupted:
        raise typer.Exit(INTERRUPTED)
    if not outcome.succeeded:
        raise TracetapError(f"Every request failed. The report and {outcome.folder} show why.")
