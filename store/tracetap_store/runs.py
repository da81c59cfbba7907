"""The manifest of an experiment's run: what is needed to judge it, and to repeat it."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from tracetap_store.documents import read_document, write_document
from tracetap_store.provenance import Source

RUN_VERSION = 1
RUN_FILE = "run.json"


class RunManifest(BaseModel, defer_build=True):
    """A run's manifest. It holds no clock time, so a seeded run gives the same bytes."""

    version: int = RUN_VERSION
    tracetap: str = Field(default_factory=lambda: version("tracetap"))
    command: str  # replay, stress, simulate...
    data: str  # the sources, as given on the command line
    data_hash: str | None = None
    data_sources: list[Source] = []  # Publishing needs to know whose load was played.
    seed: int | None = None
    settings: dict[str, Any] = {}  # the command's options
    engine: dict[str, Any] = {}  # name, version, and settings as in a segment's manifest
    model: str | None = None
    model_version: str | None = None
    outcome: dict[str, Any] = {}  # counts that the records cannot show, such as what was left out


def run_path(results: Path) -> Path:
    """The manifest's path: inside a folder of results, or beside a file of them."""
    return results / RUN_FILE if results.is_dir() else results.with_name(f"{results.name}.{RUN_FILE}")


def write_run(results: Path, run: RunManifest) -> None:
    write_document(run_path(results), run)


def read_run(results: str | Path) -> RunManifest | None:
    """The manifest that belongs to a run's results, or the one at this path. None if no run made them."""
    path = Path(results).absolute()
    path = path if path.name.endswith(RUN_FILE) else run_path(path)
    return read_document(path, RunManifest, RUN_VERSION) if path.is_file() else None
