"""The arguments of every command that reads DATA."""

from pathlib import Path
from typing import Annotated

import typer

from tracetap_hub.folder import DEFAULT_HUB

__all__ = ["DEFAULT_HUB", "DataArgument", "HubFlag"]

DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A dataset's name in the hub, a capture folder, a file of records or a public trace.",
        show_default=False,
    ),
]
HubFlag = Annotated[
    Path, typer.Option("--hub", envvar="TRACETAP_HUB", metavar="DIR", help="The hub's folder.")
]
