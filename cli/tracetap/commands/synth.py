from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, DataArgument, HubFlag, check_records_out
from tracetap.flags.profile import ProfileFlag
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show
from tracetap_record.errors import require_extra


def synth(
    data: DataArgument,
    duration: Annotated[
        float,
        typer.Option(min=0.001, max=1e9, metavar="SECONDS", help="How much load to make."),
    ],
    out: Annotated[Path, typer.Option(metavar="FILE", dir_okay=False, help="The records to write.")],
    rate: Annotated[
        float | None, typer.Option(min=1e-6, max=1e9, help="Requests a second. Default: DATA's own.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same bytes.")] = 0,
    profile: ProfileFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Generate load like DATA's, of any duration and rate, with none of its text or identifiers."""
    require_extra("data", "numpy", "scipy")
    from tracetap_analysis.workload import load_workload
    from tracetap_lab.profile import load_profile
    from tracetap_lab.synth.run import synthesise
    from tracetap_store.data import describe

    check_records_out(out, data)
    check_outputs(html, figures)
    engine = load_profile(profile)
    with progress() as update:
        source = load_workload(data, hub, update)
        report = synthesise(source, describe(data, hub), out, duration, rate, seed, engine, update)
    show(report, json, html, figures)
    remark(f"Wrote {out}")
