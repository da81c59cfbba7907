"""The flags that describe an engine, shared by the commands that model one."""

from typing import Annotated

import typer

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
