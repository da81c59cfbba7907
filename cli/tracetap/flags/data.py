"""`--hub`, and the checks of an `--out` file."""

from pathlib import Path
from typing import Annotated

import typer

from tracetap_record.errors import TracetapError
from tracetap_store.hub_folder import DEFAULT_HUB

__all__ = ["DEFAULT_HUB", "HubFlag", "check_out", "check_records_out"]

HubFlag = Annotated[
    Path, typer.Option("--hub", envvar="TRACETAP_HUB", metavar="DIR", help="The hub's folder.")
]


def check_records_out(out: Path | None, *sources: str) -> None:
    check_out(out, *sources)
    if out and out.suffix.lower() in (".csv", ".tsv", ".parquet", ".html"):
        raise TracetapError(
            f"--out writes records as JSON lines, so name it {out.stem}.jsonl or {out.stem}.jsonl.zst. "
            "For other formats, see: tracetap hub export"
        )


def check_out(out: Path | None, *sources: str) -> None:
    if out and out.exists() and any(Path(source).exists() and out.samefile(source) for source in sources):
        raise TracetapError(f"--out {out} would overwrite the source. Name another file.")
