"""`tracetap report`: the overview of any sources."""

from collections.abc import Sequence

from tracetap_analysis.reports import Note, Report, short_name
from tracetap_analysis.reports.missing import say_what_is_missing
from tracetap_analysis.reports.overview import Overview
from tracetap_analysis.slo import Slo
from tracetap_record.times import format_timestamp
from tracetap_store.reader import Requests


def report_on(
    requests: Requests,
    slo: Slo,
    by: Sequence[str] = (),
    gpus: int | None = None,
    *,
    with_figures: bool = True,
    with_json: bool = True,
) -> Report:
    overview, info = Overview(requests, slo, by, with_json=with_json), requests.info
    if not (total := overview.total).requests:
        raise requests.nothing_found()
    report = overview.report(
        ", ".join(map(short_name, info.name.split(", "))), gpus, with_figures=with_figures
    )
    start = "" if "relative_time" in overview.flags else f" from {format_timestamp(total.first_s)}"
    report.subtitle = f"{total.duration_s:,.0f} s of traffic{start}"
    if info.sample_rate < 1:
        text = (
            f"Only {info.sample_rate:.0%} of conversations were captured: the engine saw more load than this."
        )
        report.notes.append(Note(text, kind="sampled"))
    credits = "; ".join(source.credit for source in info.sources if source.credit)
    report.facts = {"data": info.content_hash, "licence": info.licence, "credit": credits or None}
    report.data = {"data": info.name, "data_hash": info.content_hash, **report.data}
    return say_what_is_missing(report, requests)
