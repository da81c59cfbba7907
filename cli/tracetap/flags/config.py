"""`--config`. It has its own module because importing the settings would slow down quick commands."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFlag = Annotated[
    Path | None,
    typer.Option("--config", envvar="TRACETAP_CONFIG", metavar="FILE", help="A YAML file of settings."),
]
