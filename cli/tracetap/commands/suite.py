from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.profile import ProfileFlag, SpeedFlag
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show
from tracetap_record.errors import TracetapError


def suite(
    name: Annotated[
        str, typer.Argument(metavar="chat|code|long|all", show_default=False, help="The workload to run.")
    ],
    target: Annotated[
        str | None, typer.Option(metavar="URL", help="A server to run on. Default: the simulator.")
    ] = None,
    profile: ProfileFlag = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model to ask the target for.")
    ] = None,
    speed: SpeedFlag = 1.0,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Keep the run's records in this folder."),
    ] = None,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Compare with this file instead of the built-in baselines."),
    ] = None,
    save_baseline: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Write this run's metrics as a baseline."),
    ] = None,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Run a standard one-minute workload on the simulator or a server, and compare it with a baseline."""
    from tracetap.flags.load import INTERRUPTED
    from tracetap_lab.profile import load_profile
    from tracetap_lab.suite.baselines import Baselines, read_baselines, suite_report
    from tracetap_lab.suite.run import on_simulator, on_target
    from tracetap_lab.suite.workloads import suites_named

    if target and profile:
        raise TracetapError("--profile is for the simulator, and --target for a server. Give one of them.")
    check_outputs(html, figures)
    suites, baselines, results = suites_named(name), read_baselines(baseline), []
    with progress() as update:
        for one in suites:
            if target:
                results.append(on_target(one, target, model, speed, out, update))
            else:
                results.append(on_simulator(one, load_profile(profile), speed, out))
            if results[-1].is_interrupted:
                break
    scores = [result.score for result in results]
    show(
        suite_report(scores, baselines, [note for result in results for note in result.notes]),
        json,
        html,
        figures,
    )
    if results[-1].is_interrupted:
        raise typer.Exit(INTERRUPTED)
    if any(score.metrics["failed"] == score.metrics["requests"] for score in scores):
        raise TracetapError("Every request of a suite failed. The warnings give the reason.")
    if save_baseline:
        Baselines(scores=scores).save(save_baseline)
        remark(f"Wrote {save_baseline}")
