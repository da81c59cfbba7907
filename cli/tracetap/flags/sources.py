"""The SOURCE arguments of the commands that read records."""

from typing import Annotated

import typer

SOURCES = typer.Argument(
    metavar="SOURCE...",
    help="A capture folder, a file of records, a public trace, s3://BUCKET/PREFIX, a sidecar's admin "
    "address, or a dataset's name in the hub.",
)
SourcesArgument = Annotated[list[str], SOURCES]
