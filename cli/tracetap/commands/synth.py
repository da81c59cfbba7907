from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag, check_records_out
from tracetap.flags.profile import ProfileFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.flags.units import seconds
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show


@with_selection
def synth(
    sources: SourcesArgument,
    selection: Selection,
    duration: Annotated[
        float,
        typer.Option(parser=seconds, metavar="TIME", help="The length of the load to generate, such as 4h."),
    ],
    out: Annotated[
        Path, typer.Option(metavar="FILE", dir_okay=False, help="The file to write the records to.")
    ],
    rate: Annotated[
        float | None,
        typer.Option(metavar="X", min=1e-6, max=1e9, help="Requests per second. Default: the source's rate."),
    ] = None,
    seed: Annotated[
        int, typer.Option(metavar="N", help="Random seed. The same seed gives the same file.")
    ] = 0,
    profile: ProfileFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Generate load like the source's, of any duration and rate, with none of its text or identifiers."""
    from tracetap_analysis.reports.missing import say_what_is_missing
    from tracetap_analysis.workload import load_workload
    from tracetap_lab.profile import load_profile
    from tracetap_lab.synth.run import synthesise
    from tracetap_store.reader import open_requests

    check_records_out(out, *sources)
    check_outputs(html, figures)
    engine = load_profile(profile)
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
        source = load_workload(requests, update)
        report = synthesise(source, requests.info, out, duration, rate, seed, engine, update)
    show(say_what_is_missing(report, requests), json, html, figures)
    remark(f"Wrote {out}")
