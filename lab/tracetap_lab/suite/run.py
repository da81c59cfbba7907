"""Running a suite on the simulator or on a server. Both leave records, so both are scored alike."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tracetap_analysis.reports import Note
from tracetap_analysis.tally import tally
from tracetap_analysis.workload import workload_of
from tracetap_lab.profile import Profile
from tracetap_lab.replay.arrivals import replay
from tracetap_lab.replay.experiment import ReplayData
from tracetap_lab.replay.options import ReplayOptions
from tracetap_lab.scheduler.policies import Policy
from tracetap_lab.simulate.cluster import Cluster
from tracetap_lab.simulate.experiment import simulate
from tracetap_lab.suite.baselines import METRICS, Score
from tracetap_lab.suite.workloads import Suite
from tracetap_lab.synth.generate import synthetic_records
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.data import read
from tracetap_store.data_info import DataInfo
from tracetap_store.jsonl import encode_record
from tracetap_store.provenance import OWN, Source


@dataclass(frozen=True, slots=True)
class SuiteResult:
    score: Score
    notes: list[Note] = field(default_factory=list)
    is_interrupted: bool = False


def suite_records(suite: Suite) -> Iterator[Record]:
    return synthetic_records(suite.requests(), suite.label)


def describe_suite(suite: Suite) -> DataInfo:
    digest = hashlib.sha256(b"".join(map(encode_record, suite_records(suite)))).hexdigest()
    return DataInfo(
        suite.label, f"sha256:{digest}", [Source(format="suite", origin="synthetic", licence=OWN)]
    )


def on_simulator(suite: Suite, profile: Profile, speed: float, out: Path | None) -> SuiteResult:
    workload = workload_of(suite_records(suite), suite.label)
    simulation = simulate(workload, Cluster(profile), {"fcfs": Policy()}, suite.slo, speed=speed)
    if out:
        simulation.save(out / f"{suite.name}.jsonl.zst", describe_suite(suite))
    notes = []
    if simulation.runs[0].summary["overloaded"]:
        text = f"{suite.name} overloads {profile.name}: a longer run would wait longer."
        notes.append(Note(text, "Lower --speed.", "overloaded", is_warning=True))
    return SuiteResult(_score(suite, f"simulated {profile.name}", speed, simulation.records()), notes)


def on_target(
    suite: Suite,
    target: str,
    model: str | None,
    speed: float,
    out: Path | None,
    progress: Progress = no_progress,
) -> SuiteResult:
    """Run the suite on a server. Prompts are salted, so that an earlier run leaves no cache hits."""
    options = ReplayOptions.parse({"speed": speed, "model": model, "slo": str(suite.slo), "cold": True})
    load = ReplayData([suite.label], describe_suite(suite), lambda: suite_records(suite))
    outcome = replay(load, [target], options, out and out / suite.name, progress)
    notes = [
        *(note for note in outcome.report.notes if note.is_warning),
        Note(f"The records are in {outcome.folder}."),
    ]
    engine = outcome.report.data["run"]["engine"].get("name") or "an unknown engine"
    subject = f"{outcome.report.data['run']['model']} on {engine}"
    return SuiteResult(_score(suite, subject, speed, read(outcome.folder)), notes, outcome.is_interrupted)


def _score(suite: Suite, subject: str, speed: float, records: Iterable[Record]) -> Score:
    summary, metrics = tally(records, suite.slo).summary(), {}
    for name in METRICS:
        figure, _, rank = name.partition(".")
        value = summary[figure][rank] if rank else summary[figure]
        metrics[name] = round(value, 3) if isinstance(value, float) else value
    return Score(
        suite=suite.name,
        version=suite.version,
        subject=subject,
        speed=speed,
        slo=str(suite.slo),
        metrics=metrics,
    )
