from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, DataArgument, HubFlag, check_out
from tracetap.flags.profile import KvTokensFlag, SlotsFlag, TokenBudgetFlag
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show
from tracetap_record.errors import require_extra


def calibrate(
    data: DataArgument,
    out: Annotated[
        Path, typer.Option(metavar="PROFILE", dir_okay=False, help="The profile to write, as JSON.")
    ],
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    tensor_parallel: Annotated[
        int | None, typer.Option(min=1, help="GPUs of one replica, where the data does not say.")
    ] = None,
    select: Annotated[
        str, typer.Option(metavar="TEXT", help="Of a table, fit only set-ups with this in their name.")
    ] = "",
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Fit a model of an engine to a capture's timings, or to a table of GPU measurements."""
    require_extra("data", "numpy", "scipy")
    from tracetap_lab.calibrate.capture import calibrate_capture
    from tracetap_lab.calibrate.report import calibration_report
    from tracetap_lab.calibrate.table import calibrate_table, is_table
    from tracetap_store.data import describe, read

    check_out(out, data)
    check_outputs(html, figures)
    limits = {"slots": slots, "token_budget": token_budget, "kv_tokens": kv_tokens}
    if is_table(data):
        profiles, notes = calibrate_table(Path(data), limits, select)
    else:
        with progress() as update:
            limits["tensor_parallel"] = tensor_parallel
            profiles, notes = calibrate_capture(read(data, hub), describe(data, hub), limits, update)
    profiles[0].but(others=profiles[1:]).save(out)
    show(calibration_report(data, profiles, notes), json, html, figures)
    remark(f"Wrote {out}")
