from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag, check_records_out
from tracetap.flags.profile import (
    UNCHECKED,
    KvTokensFlag,
    PrefixCacheFlag,
    ProfileFlag,
    SlotsFlag,
    SpeedFlag,
    TokenBudgetFlag,
    TransferFlag,
)
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.flags.units import seconds
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show
from tracetap_lab.scheduler.policies import POLICIES, load_policies
from tracetap_lab.simulate.routing import ROUTINGS, routing_named
from tracetap_lab.step_cost import TRANSFER_MS


@with_selection
def simulate(
    sources: SourcesArgument,
    selection: Selection,
    profile: ProfileFlag = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help=f"Scheduling policies to compare: {', '.join(POLICIES)} or FILE.py:CLASS.",
            show_default="fcfs",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Write the results to this file, as records."),
    ] = None,
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    prefix_cache: PrefixCacheFlag = None,
    replicas: Annotated[
        int, typer.Option(metavar="N", min=1, max=1024, help="How many engines are behind the router.")
    ] = 1,
    routing: Annotated[
        str, typer.Option(metavar="NAME", help=f"How a request's replica is chosen: {', '.join(ROUTINGS)}.")
    ] = "session",
    speed: SpeedFlag = 1.0,
    sessions: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Keep N agent runs in flight, in place of their recorded start times."
        ),
    ] = None,
    prefill_replicas: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            max=1024,
            help="Add this many replicas that only prefill. The --replicas then only decode.",
            rich_help_panel=UNCHECKED,
        ),
    ] = 0,
    cpu_cache_tokens: Annotated[
        int,
        typer.Option(
            metavar="N",
            min=0,
            help="Give each replica a second cache tier of this size in CPU memory.",
            rich_help_panel=UNCHECKED,
        ),
    ] = 0,
    transfer_ms: TransferFlag = TRANSFER_MS,
    ageing: Annotated[
        float,
        typer.Option(
            parser=seconds,
            metavar="TIME",
            help="A request gains one level of priority each time it has waited this long.",
        ),
    ] = 10.0,
    seed: Annotated[int, typer.Option(metavar="N", help="Random seed for --routing random.")] = 0,
    slo: SloFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Play recorded arrivals and lengths through a model of an engine, under one or more policies."""
    from tracetap_analysis.reports.missing import say_what_is_missing
    from tracetap_analysis.slo import Slo
    from tracetap_analysis.workload import load_workload
    from tracetap_lab.profile import load_profile
    from tracetap_lab.simulate import experiment
    from tracetap_lab.simulate.cluster import Cluster
    from tracetap_lab.simulate.report import simulation_report
    from tracetap_store.reader import open_requests

    check_records_out(out, *sources)
    check_outputs(html, figures)
    chosen = load_profile(profile).but(
        slots=slots, token_budget=token_budget, kv_tokens=kv_tokens, prefix_cache=prefix_cache
    )
    cluster = Cluster(
        chosen,
        replicas=replicas,
        routing=routing_named(routing),
        seed=seed,
        prefill_replicas=prefill_replicas,
        cpu_cache_tokens=cpu_cache_tokens,
        transfer_ms=transfer_ms,
    )
    policies, limits = load_policies(policy or ["fcfs"], ageing), Slo.parse(slo)
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
        workload = load_workload(requests, update)
        simulation = experiment.simulate(
            workload, cluster, policies, limits, update, speed=speed, sessions=sessions
        )
        if out:
            simulation.save(out, requests.info)
    show(say_what_is_missing(simulation_report(simulation), requests), json, html, figures)
    if out:
        remark(f"Wrote {out}")
