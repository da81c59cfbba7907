"""What replay and stress share: the requests, the targets, and the run's folder with its manifest."""

import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tracetap_analysis.reports import Report, short_name
from tracetap_analysis.reports.missing import say_what_is_missing
from tracetap_lab.replay.options import Options
from tracetap_lab.replay.planning import TargetSet
from tracetap_lab.replay.results import Results
from tracetap_lab.replay.selection import Records
from tracetap_lab.replay.target import Target, inspect_target
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_record.selection import Selection
from tracetap_record.times import format_timestamp
from tracetap_store.data_info import DataInfo
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.reader import EVERYTHING, Requests, Sources, open_requests
from tracetap_store.runs import RunManifest, write_run

RUNS_FOLDER = Path("runs")


@dataclass(frozen=True, slots=True)
class ReplayData:
    """The requests to send, ready to be read as often as needed."""

    sources: Sequence[str]  # as a command line names them
    info: DataInfo
    records: Records
    hub: Path = DEFAULT_HUB
    requests: Requests | None = None  # None for a load that is generated, not stored

    @property
    def name(self) -> str:
        return short_name(self.info.name)

    @property
    def selected(self) -> dict[str, str | None] | None:
        """What `--repeat` needs of a selection. Ids, keys and `--where` are private, and are not stored."""
        if not self.requests or not self.requests.filter.conditions:
            return None
        since, until = (
            None if at_s is None else format_timestamp(at_s) for at_s in self.requests.filter.period
        )
        ids = "SELECT md5(string_agg(request_id, ' ' ORDER BY request_id)) FROM requests"
        return {"since": since, "until": until, "ids_hash": self.requests.value(ids)}

    @staticmethod
    def of(
        sources: Sources,
        hub: Path = DEFAULT_HUB,
        selection: Selection = EVERYTHING,
        progress: Progress = no_progress,
    ) -> "ReplayData":
        names = [str(sources)] if isinstance(sources, str | Path) else list(map(str, sources))
        requests = open_requests(names, selection, hub, progress)
        if not requests.count():
            raise requests.nothing_found()
        return ReplayData(names, requests.info, requests.records, hub, requests)

    @staticmethod
    def to_repeat(
        run: RunManifest, sources: Sequence[str], hub: Path, selection: Selection, progress: Progress
    ) -> "ReplayData":
        """The requests that an earlier run sent. `sources` may name a new place for them."""
        selected = run.outcome.get("selected") or {}
        selection = replace(
            selection,
            since=selection.since or selected.get("since"),
            until=selection.until or selected.get("until"),
        )
        load = ReplayData.of(sources or run.outcome.get("sources") or run.data, hub, selection, progress)
        if run.data_hash != load.info.content_hash:
            raise TracetapError(
                f"{', '.join(load.sources)} is not the data that this run played. Name that, or leave out "
                "--repeat. To keep a live capture from changing, add it to the hub."
            )
        if selected.get("ids_hash") != (load.selected or {}).get("ids_hash"):
            raise TracetapError(
                "That run selected other requests. Give the same --where, --trace-id, --session, --user "
                "and --key again, since a run does not store them."
            )
        return load


@dataclass(frozen=True, slots=True)
class RunResult:
    folder: Path  # a folder of records, with run.json in it
    report: Report
    is_interrupted: bool
    succeeded: int  # requests


class Experiment:
    def __init__(
        self,
        command: str,
        load: ReplayData,
        urls: Sequence[str],
        options: Options,
        out: Path | None,
        progress: Progress = no_progress,
    ) -> None:
        if not urls:
            raise TracetapError("Name the server with --target URL. There is no default.")
        if out and out.exists() and (not out.is_dir() or any(out.iterdir())):
            raise TracetapError(f"--out {out} is not an empty folder, and runs must not mix. Name a new one.")
        self.command, self.load, self.options, self.progress = command, load, options, progress
        self.targets: list[Target] = [inspect_target(url) for url in urls]
        self._out = out

    @property
    def context_tokens(self) -> int | None:
        return min((t.context_tokens for t in self.targets if t.context_tokens), default=None)

    def begin(self, target_set: TargetSet) -> Path:
        """Create the folder, with a manifest that marks the run as unfinished."""
        stem = RUNS_FOLDER / time.strftime(f"{self.command}-%Y%m%d-%H%M%S")
        self.folder, attempt = self._out or stem, 1
        while not self._out and self.folder.exists():
            attempt += 1
            self.folder = stem.with_name(f"{stem.name}-{attempt}")
        self.folder.mkdir(parents=True, exist_ok=True)
        engine, model = self.targets[0].engine, ", ".join(target_set.model_names)
        self._run = RunManifest(
            command=self.command,
            data=", ".join(self.load.sources),
            data_hash=self.load.info.content_hash,
            data_sources=self.load.info.sources,
            seed=self.options.seed,
            settings=self.options.model_dump(),
            engine={"name": engine.name, "version": engine.version, "settings": engine.settings}
            if engine
            else {},
            model=model,
            model_version=engine.models.get(model) if engine else None,
            outcome={"is_complete": False, "targets": [t.url for t in self.targets], "repeat": self.repeat}
            | {"sources": list(self.load.sources), "selected": self.load.selected},
        )
        write_run(self.folder, self._run)
        return self.folder

    @property
    def repeat(self) -> str:
        targets = (word for target in self.targets for word in ("--target", target.url))
        hub = () if self.load.hub == DEFAULT_HUB else ("--hub", str(self.load.hub))
        return shlex.join(["tracetap", self.command, "--repeat", str(self.folder), *targets, *hub])

    def describe_part(self, results: Results, **settings: Any) -> None:
        """Give one step's folder a manifest of its own, so that it can be compared and repeated alone."""
        write_run(results.folder, self._run.model_copy(update={"settings": self._run.settings | settings}))

    def end(self, report: Report, parts: Iterable[Results], interrupted: bool, **outcome: Any) -> RunResult:
        parts, run = list(parts), self._run
        versions = sorted({version for part in parts for version in part.fidelity.model_versions})
        run.model_version = ", ".join(versions) or run.model_version
        run.outcome |= {"is_complete": not interrupted, **outcome}
        write_run(self.folder, run)
        engine = " ".join(filter(None, (run.engine.get("name"), run.engine.get("version"))))
        report.subtitle = (
            f"{run.model} on {engine or 'an unknown engine'} at {', '.join(t.url for t in self.targets)}; "
            f"records in {self.folder}"
        )
        report.facts |= {
            "data": run.data_hash,
            "model version": run.model_version,
            "settings": ", ".join(f"{k}={v}" for k, v in run.settings.items() if v is not None),
            "repeat with": self.repeat,
        }
        report.data |= {"out": str(self.folder), "interrupted": interrupted, "run": run.model_dump()}
        if self.load.requests:
            say_what_is_missing(report, self.load.requests)
        succeeded = sum(p.overview.total.requests - p.overview.total.failures.total() for p in parts)
        return RunResult(self.folder, report, interrupted, succeeded)
