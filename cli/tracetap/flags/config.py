"""`--config`. It stands apart from the settings, whose imports would take half of a hub query's time."""

from pathlib import Path
from typing import Annotated

import typer

ConfigFlag = Annotated[
    Path | None,
    typer.Option("--config", envvar="TRACETAP_CONFIG", metavar="FILE", help="Settings in YAML."),
]
