"""The manifest of an experiment's run: what is needed to judge it, and to repeat it."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import orjson
from pydantic import BaseModel, Field, ValidationError

from tracetap_capture.errors import TracetapError
from tracetap_exporters.jsonl import replacing
from tracetap_hub.provenance import Source

RUN_VERSION = 1
RUN_FILE = "run.json"


class Run(BaseModel):
    """It holds no clock time, so that a seeded run gives the same bytes. Unknown fields are ignored."""

    version: int = RUN_VERSION
    tracetap: str = Field(default_factory=lambda: version("tracetap"))
    command: str  # replay, stress, simulate...
    data: str  # the DATA argument
    data_hash: str | None = None
    data_sources: list[Source] = []  # Publishing asks whose load it was.
    seed: int | None = None
    settings: dict[str, Any] = {}  # the command's options
    engine: dict[str, Any] = {}  # name, version, and settings as in a segment's manifest
    model: str | None = None
    model_version: str | None = None
    outcome: dict[str, Any] = {}  # counts that the records cannot show, such as what was left out


def run_path(results: Path) -> Path:
    """Inside a folder of results, or beside a file of them."""
    return results / RUN_FILE if results.is_dir() else results.with_name(f"{results.name}.{RUN_FILE}")


def write_run(results: Path, run: Run) -> None:
    with replacing(run_path(results)) as file:
        file.write(run.model_dump_json(indent=2).encode() + b"\n")


def read_run(results: str | Path) -> Run | None:
    """The manifest of a run's results, or at that very path. None for DATA that no run made."""
    path = Path(results).absolute()
    path = path if path.name.endswith(RUN_FILE) else run_path(path)
    if not path.is_file():
        return None
    try:
        document = orjson.loads(path.read_text("utf-8-sig", "replace"))
        found = document.get("version") if isinstance(document, dict) else None
        if isinstance(found, int) and found > RUN_VERSION:
            raise TracetapError(f"{path} has version {found}; this tracetap reads {RUN_VERSION}. Upgrade it.")
        return Run.model_validate(document)
    except orjson.JSONDecodeError as error:
        raise TracetapError(f"{path}, line {error.lineno}: not JSON ({error.msg}).") from None
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "its top level"
        raise TracetapError(f"{path} is not a run's manifest: {where}: {fault['msg']}.") from None
