"""The arguments of the commands that read a SOURCE."""

from typing import Annotated

import typer

SourcesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE...", help="A capture folder, s3://BUCKET/PREFIX, or a sidecar's admin address."
    ),
]
WhereFlag = Annotated[
    str | None,
    typer.Option("--where", metavar="EXPR", help="Only records like 'ttft_ms > 500 and model == \"x\"'."),
]
