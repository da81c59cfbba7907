"""Flags that the commands which model an engine share."""

from typing import Annotated

import typer

SpeedFlag = Annotated[
    float,
    typer.Option(min=1e-6, max=1e6, help="Let requests arrive this many times faster."),
]
ProfileFlag = Annotated[
    str | None,
    typer.Option(
        "--profile",
        metavar="PROFILE",
        help="A file from `tracetap calibrate`, or a built-in profile's name. Default: llama-8b-pro6000.",
    ),
]
SlotsFlag = Annotated[int | None, typer.Option(min=1, help="Requests in one batch (vLLM: max_num_seqs).")]
TokenBudgetFlag = Annotated[
    int | None, typer.Option(min=1, help="Tokens in one step (vLLM: max_num_batched_tokens).")
]
KvTokensFlag = Annotated[int | None, typer.Option(min=2, help="Tokens that fit in KV memory.")]
PrefixCacheFlag = Annotated[
    bool | None,
    typer.Option("--prefix-cache/--no-prefix-cache", help="Reuse the KV state of shared prefixes."),
]
