from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.profile import (
    AttainFlag,
    KvTokensFlag,
    ProfilesFlag,
    SlotsFlag,
    TokenBudgetFlag,
    gpu_memory_option,
    split_profiles,
    weights_option,
)
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.flags.units import seconds
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show

_DERIVED = "Sizes without a profile"


@with_selection
def plan(
    sources: SourcesArgument,
    selection: Selection,
    gpus: Annotated[int, typer.Option(metavar="N", min=1, max=1024, help="How many GPUs are available.")],
    profile: ProfilesFlag,
    slo: SloFlag = None,
    attain: AttainFlag = 95,
    overlay: Annotated[
        str | None, typer.Option(metavar="SOURCE", help="A second workload, drawn over the first.")
    ] = None,
    axis: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="The plots' unit of load: prefill (tokens/s per GPU), requests or utilisation.",
        ),
    ] = "prefill",
    sizes: Annotated[
        str | None,
        typer.Option(
            metavar="T,...",
            help="Tensor-parallel sizes to compare. Default: 1,2,4,8 and those of the profiles.",
        ),
    ] = None,
    requests: Annotated[
        int, typer.Option(metavar="N", min=20, help="Simulate this many requests at each load.")
    ] = 4000,
    window: Annotated[
        float | None,
        typer.Option(
            parser=seconds,
            metavar="TIME",
            help="Also find the best size for each period of this length. Default: a sixth of the data.",
        ),
    ] = None,
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    speedup: Annotated[
        float,
        typer.Option(
            metavar="X",
            min=1,
            max=2,
            help="How much faster computation gets each time the GPU count doubles.",
            rich_help_panel=_DERIVED,
        ),
    ] = 1.8,
    token_comm: Annotated[
        float,
        typer.Option(
            metavar="X",
            min=0,
            max=10,
            help="Communication that each doubling adds, as a share of one GPU's time for a token.",
            rich_help_panel=_DERIVED,
        ),
    ] = 0.03,
    step_comm: Annotated[
        float,
        typer.Option(
            metavar="X",
            min=0,
            max=10,
            help="Communication that each doubling adds, as a share of one GPU's base time for a step.",
            rich_help_panel=_DERIVED,
        ),
    ] = 0.15,
    weights_gb: Annotated[float | None, weights_option(_DERIVED)] = None,
    gpu_gb: Annotated[float | None, gpu_memory_option(_DERIVED)] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Find the best tensor-parallel size for a GPU budget, and the load at which it changes."""
    from tracetap_analysis.reports.missing import say_what_is_missing
    from tracetap_analysis.slo import Slo
    from tracetap_analysis.workload import load_workload
    from tracetap_lab.plan.figures import axis_named
    from tracetap_lab.plan.report import plan_report
    from tracetap_lab.plan.sizes import Scaling, parse_sizes
    from tracetap_lab.plan.study import PlanQuestion, make_plan
    from tracetap_store.reader import open_requests

    check_outputs(html, figures)
    changes = {"slots": slots, "token_budget": token_budget, "weights_gb": weights_gb, "gpu_gb": gpu_gb}
    sources, profiles = split_profiles(sources, profile, changes | {"kv_tokens": kv_tokens})
    scaling, wanted = Scaling(speedup, token_comm, step_comm), None if sizes is None else parse_sizes(sizes)
    question, chosen_axis = (
        PlanQuestion(gpus, profiles, Slo.parse(slo), scaling, wanted, requests, window, attain),
        axis_named(axis),
    )
    with progress() as update:
        opened = [open_requests(sources, selection, hub, update)]
        opened += [open_requests(overlay, hub=hub, progress=update)] if overlay else []
        found = make_plan([load_workload(one, update) for one in opened], question, update)
    report = plan_report(found, chosen_axis)
    for one, side in reversed(list(zip(opened, ("", "overlay"), strict=False))):
        say_what_is_missing(report, one, side)
    report.caveats.sort(key=lambda note: note.kind not in ("missing", "slo_not_met"))
    show(report, json, html, figures)
