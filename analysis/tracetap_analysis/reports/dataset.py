"""`tracetap report`: the overview of any DATA."""

from collections.abc import Sequence
from pathlib import Path

from tracetap_analysis.reports import Note, Report, short_name
from tracetap_analysis.reports.overview import Overview
from tracetap_analysis.slo import Slo
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress, tracked
from tracetap_record.times import format_timestamp
from tracetap_store.data import describe, read


def report_on(
    data: str,
    hub: Path,
    slo: Slo,
    groupings: Sequence[str],
    gpus: int | None,
    progress: Progress = no_progress,
) -> Report:
    info, overview, is_relative = describe(data, hub), Overview(slo, groupings), False
    for record in tracked(read(data, hub), progress, "Reading records"):
        overview.add(record)
        is_relative = is_relative or "relative_time" in (record.get("flags") or ())
    total = overview.total
    if not total.requests:
        raise TracetapError(f"{data} holds no requests.")
    report = overview.report(short_name(info.name), gpus)
    start = "" if is_relative else f" from {format_timestamp(total.first_s)}"
    report.subtitle = f"{total.duration_s:,.0f} s of traffic{start}"
    if info.sample_rate < 1:
        text = (
            f"Only {info.sample_rate:.0%} of conversations were captured: the engine saw more load than this."
        )
        report.notes.append(Note(text, kind="sampled"))
    credits = "; ".join(source.credit for source in info.sources if source.credit)
    report.facts = {"data": info.content_hash, "licence": info.licence, "credit": credits or None}
    report.data = {"data": info.name, "data_hash": info.content_hash, **report.data}
    return report
