from pathlib import Path
from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, DataArgument, HubFlag, check_records_out
from tracetap.flags.profile import (
    KvTokensFlag,
    PrefixCacheFlag,
    ProfileFlag,
    SlotsFlag,
    SpeedFlag,
    TokenBudgetFlag,
)
from tracetap.output import JsonFlag, progress, remark
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show
from tracetap_record.errors import require_extra


def simulate(
    data: DataArgument,
    profile: ProfileFlag = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME,...",
            help="Any of static, fcfs, sjf, sjf-prompt, priority and FILE.py:CLASS.",
            show_default="fcfs",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the results as records.")
    ] = None,
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    prefix_cache: PrefixCacheFlag = None,
    replicas: Annotated[int, typer.Option(min=1, max=1024, help="Engines behind one router.")] = 1,
    routing: Annotated[str, typer.Option(help="session, least-loaded, round-robin or random.")] = "session",
    speed: SpeedFlag = 1.0,
    ageing: Annotated[
        float,
        typer.Option(min=0, max=1e9, metavar="SECONDS", help="The wait that is worth one level of priority."),
    ] = 10.0,
    seed: Annotated[int, typer.Option(help="For random routing.")] = 0,
    slo: SloFlag = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Play DATA's arrivals and lengths through a model of an engine, under one or more policies."""
    require_extra("data", "numpy")
    from tracetap_analysis.slo import Slo
    from tracetap_analysis.workload import faster, load_workload
    from tracetap_lab.profile import load_profile
    from tracetap_lab.scheduler.policies import load_policies
    from tracetap_lab.simulate import experiment
    from tracetap_lab.simulate.cluster import Cluster
    from tracetap_lab.simulate.report import simulation_report
    from tracetap_store.data import describe

    check_records_out(out, data)
    check_outputs(html, figures)
    chosen = load_profile(profile).but(
        slots=slots, token_budget=token_budget, kv_tokens=kv_tokens, prefix_cache=prefix_cache
    )
    cluster = Cluster(chosen, replicas=replicas, routing=routing, seed=seed)
    policies, limits = load_policies(policy or ["fcfs"], ageing), Slo.parse(slo)
    with progress() as update:
        workload = load_workload(data, hub, update)
        if speed != 1:
            workload.requests = faster(workload.requests, speed)
        simulation = experiment.simulate(workload, cluster, policies, limits, update)
        if out:
            simulation.save(out, describe(data, hub), speed)
    show(simulation_report(simulation), json, html, figures)
    if out:
        remark(f"Wrote {out}")
