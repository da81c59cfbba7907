from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag, check_out
from tracetap.flags.profile import KvTokensFlag, SlotsFlag, TokenBudgetFlag, gpu_memory_option, weights_option
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, check_outputs, show

_KV = "To estimate the KV capacity, if --kv-tokens is unknown"


@with_selection
def calibrate(
    sources: SourcesArgument,
    selection: Selection,
    out: Annotated[
        Path, typer.Option(metavar="PROFILE", dir_okay=False, help="The profile to write, as JSON.")
    ],
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    tensor_parallel: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="GPUs in one replica, if the data does not say.")
    ] = None,
    replicas: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            max=1024,
            help="Engines behind the captured address, if the records do not name them.",
            show_default="1, or what TTFT suggests",
        ),
    ] = None,
    routing: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="How requests were spread over the replicas. The choices are those of simulate.",
        ),
    ] = "least-loaded",
    model_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The model's Hugging Face config.json.", rich_help_panel=_KV),
    ] = None,
    gpu_gb: Annotated[float | None, gpu_memory_option(_KV)] = None,
    weights_gb: Annotated[float | None, weights_option(_KV)] = None,
    gpu_memory_utilization: Annotated[
        float,
        typer.Option(
            metavar="X",
            min=0.1,
            max=1,
            help="The share of GPU memory that the engine may use.",
            rich_help_panel=_KV,
        ),
    ] = 0.9,
    kv_bits: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=2,
            max=32,
            help="Bits in each KV cache value, such as 8 for FP8.",
            rich_help_panel=_KV,
        ),
    ] = 16,
    select: Annotated[
        str,
        typer.Option(
            metavar="TEXT",
            help="With a table of GPU measurements, fit only the set-ups whose name contains this.",
        ),
    ] = "",
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Fit a model of an engine to a capture's timings, or to a table of GPU measurements."""
    from tracetap_analysis.reports.missing import say_what_is_missing
    from tracetap_lab.calibrate.capture import calibrate_capture
    from tracetap_lab.calibrate.kv_capacity import read_model_memory
    from tracetap_lab.calibrate.observed import runs_of
    from tracetap_lab.calibrate.report import calibration_report
    from tracetap_lab.calibrate.table import calibrate_table, is_table
    from tracetap_lab.simulate.routing import routing_named
    from tracetap_store.reader import open_requests

    check_out(out, *sources)
    check_outputs(html, figures)
    limits = {"slots": slots, "token_budget": token_budget, "kv_tokens": kv_tokens}
    memory = None
    if model_config:
        memory = read_model_memory(model_config, gpu_gb, weights_gb, gpu_memory_utilization, kv_bits)
    if len(sources) == 1 and is_table(sources[0]):
        profiles, notes = calibrate_table(Path(sources[0]), limits, select, memory)
        report = calibration_report(sources[0], profiles, notes)
    else:
        with progress() as update:
            requests = open_requests(sources, selection, hub, update)
            profiles, notes = calibrate_capture(
                runs_of(requests, selection),
                requests.info,
                limits | {"tensor_parallel": tensor_parallel},
                update,
                replicas=replicas,
                routing=routing_named(routing),
                memory=memory,
            )
        report = say_what_is_missing(calibration_report(requests.name, profiles, notes), requests)
    profiles[0].but(others=profiles[1:]).save(out)
    show(report, json, html, figures)
    remark(f"Wrote {out}")
