from typing import Annotated

import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.profile import (
    UNCHECKED,
    AttainFlag,
    KvTokensFlag,
    PrefixCacheFlag,
    ProfilesFlag,
    SlotsFlag,
    TokenBudgetFlag,
    TransferFlag,
    split_profiles,
)
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import JsonFlag, progress
from tracetap.reporting import FiguresFlag, HtmlFlag, SloFlag, check_outputs, show
from tracetap_lab.step_cost import TRANSFER_MS


@with_selection
def size(
    sources: SourcesArgument,
    selection: Selection,
    profile: ProfilesFlag,
    slo: SloFlag = None,
    attain: AttainFlag = 95,
    growth: Annotated[
        float,
        typer.Option(min=0.01, max=1000, metavar="X", help="Size for this many times the recorded traffic."),
    ] = 1.0,
    price_per_gpu_hour: Annotated[
        float | None,
        typer.Option(min=0, max=1e9, metavar="X", help="Show costs at this price, in any currency."),
    ] = None,
    sizes: Annotated[
        str | None,
        typer.Option(
            metavar="T,...",
            help="Tensor-parallel sizes to try. Those without a profile are extrapolated, as in plan.",
            show_default="the profiles' own",
        ),
    ] = None,
    routing: Annotated[
        str | None,
        typer.Option(metavar="NAME,...", help="Try only these routings. The choices are those of simulate."),
    ] = None,
    max_gpus: Annotated[
        int, typer.Option(metavar="N", min=1, max=8192, help="Search up to this many GPUs.")
    ] = 1024,
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    prefix_cache: PrefixCacheFlag = None,
    transfer_ms: TransferFlag = TRANSFER_MS,
    cpu_cache_tokens: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="The size of each replica's second cache tier in CPU memory.",
            show_default="4 times its KV capacity",
            rich_help_panel=UNCHECKED,
        ),
    ] = None,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    html: HtmlFlag = None,
    figures: FiguresFlag = None,
) -> None:
    """Find the fewest GPUs at which this traffic meets an SLO.

    Example: tracetap size captures --profile mine.json --slo ttft=1000,tpot=50 --growth 3
    """
    from tracetap_analysis.reports.missing import say_what_is_missing
    from tracetap_analysis.slo import Slo
    from tracetap_analysis.workload import load_workload
    from tracetap_lab.plan.sizes import parse_sizes
    from tracetap_lab.simulate.routing import routing_named
    from tracetap_lab.size.report import size_report
    from tracetap_lab.size.study import SizeQuestion, find_size
    from tracetap_store.reader import open_requests

    check_outputs(html, figures)
    limits = {
        "slots": slots,
        "token_budget": token_budget,
        "kv_tokens": kv_tokens,
        "prefix_cache": prefix_cache,
    }
    sources, profiles = split_profiles(sources, profile, limits)
    objective, wanted = Slo.parse(slo), None if sizes is None else parse_sizes(sizes)
    routings = [routing_named(name) for name in routing.split(",")] if routing else []
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
        question = SizeQuestion(
            profiles,
            objective,
            attain=attain,
            growth=growth,
            sample_rate=requests.info.sample_rate,
            max_gpus=max_gpus,
            wanted_sizes=wanted,
            routings=routings,
            price_per_gpu_hour=price_per_gpu_hour,
            transfer_ms=transfer_ms,
            cpu_cache_tokens=cpu_cache_tokens,
        )
        sizing = find_size(load_workload(requests, update), question, update)
    arguments = [*sources, *_as_flags(selection), *(["--hub", str(hub)] if hub != DEFAULT_HUB else [])]
    show(say_what_is_missing(size_report(sizing, arguments), requests), json, html, figures)


def _as_flags(selection: Selection) -> list[str]:
    """The selection as command-line flags.

    API keys are never printed: `--key` reads them from stdin again.
    """
    given = {
        "--since": [selection.since],
        "--until": [selection.until],
        "--where": [selection.where],
        "--trace-id": selection.trace_ids,
        "--session": selection.sessions,
        "--user": selection.users,
    }
    words = [word for flag, values in given.items() for value in values if value for word in (flag, value)]
    return words + ["--key"] * bool(selection.api_keys)
