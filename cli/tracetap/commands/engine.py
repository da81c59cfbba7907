from typing import Annotated

import typer

from tracetap.flags.profile import KvTokensFlag, PrefixCacheFlag, ProfileFlag, SlotsFlag, TokenBudgetFlag


def engine(
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The address to serve on. Port 0 picks a free port.")
    ] = "127.0.0.1:8000",
    profile: ProfileFlag = None,
    slots: SlotsFlag = None,
    token_budget: TokenBudgetFlag = None,
    kv_tokens: KvTokensFlag = None,
    prefix_cache: PrefixCacheFlag = None,
    policy: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help=(
                "Scheduling policy, as in simulate. The default acts as FCFS until a request sends a "
                "priority."
            ),
        ),
    ] = "priority",
    speed: Annotated[
        float,
        typer.Option(metavar="X", min=0.001, max=1e6, help="Run this many times faster than the profile."),
    ] = 1.0,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Accept only this model name.")] = None,
    max_model_len: Annotated[
        int, typer.Option(metavar="N", min=2, help="The most tokens in a prompt and its reply together.")
    ] = 131_072,
    reply_metrics: Annotated[bool, typer.Option(help="Put each request's timings in its reply.")] = True,
    otlp_endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Send each request's span to this OTLP/HTTP endpoint.")
    ] = None,
) -> None:
    """Serve a simulated OpenAI-compatible engine that needs no model and no GPU."""
    from tracetap_lab.engine import EngineOptions, serve
    from tracetap_lab.profile import load_profile
    from tracetap_lab.scheduler.policies import load_policy

    chosen = load_profile(profile).but(
        slots=slots, token_budget=token_budget, kv_tokens=kv_tokens, prefix_cache=prefix_cache
    )
    options = EngineOptions(
        chosen, load_policy(policy), speed, model, max_model_len, reply_metrics, otlp_endpoint
    )
    serve(listen, options, lambda url: print(f"Simulated engine ({chosen.name}) at {url}", flush=True))
