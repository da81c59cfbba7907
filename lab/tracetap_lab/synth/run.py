"""From a workload to a file of synthetic records, with its manifest and report."""

import hashlib
from pathlib import Path

from tracetap_analysis.reports import Report
from tracetap_analysis.workload import Workload
from tracetap_lab.profile import Profile
from tracetap_lab.synth.generate import generate, synthetic_records
from tracetap_lab.synth.model import learn
from tracetap_lab.synth.report import synth_report
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_store.data_info import DataInfo
from tracetap_store.jsonl import write_records
from tracetap_store.runs import RunManifest, write_run


def synthesise(
    source: Workload,
    info: DataInfo,
    out: Path,
    duration_s: float,
    rate_per_s: float | None,
    seed: int,
    profile: Profile,
    progress: Progress = no_progress,
) -> Report:
    progress("Generating", 0, None)
    requests = generate(learn(source.requests, source.name), duration_s, rate_per_s, seed)
    if not requests:
        raise TracetapError(f"No request falls within {duration_s:g} s. Raise --duration.")
    # Ids differ between runs, so that their files can be merged.
    name = (
        "synth-"
        + hashlib.sha256(repr((info.content_hash, duration_s, rate_per_s, seed)).encode()).hexdigest()[:8]
    )
    write_records(out, synthetic_records(requests, name))
    settings = {"duration_s": duration_s, "rate_per_s": rate_per_s}
    run = RunManifest(
        command="synth",
        data=source.name,
        data_hash=info.content_hash,
        data_sources=info.sources,
        seed=seed,
        settings=settings,
    )
    write_run(out, run)
    progress("Comparing", 0, None)
    return synth_report(source, requests, duration_s, profile, is_rescaled=rate_per_s is not None)
