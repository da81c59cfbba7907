"""A report says what its sources lack before it gives any figure."""

from dataclasses import asdict

from tracetap_analysis.reports import Note, Report
from tracetap_store.reader import Requests


def say_what_is_missing(report: Report, requests: Requests, side: str = "") -> Report:
    """Add caveats, and `missing` in JSON. `side` names one of several inputs, such as A in a comparison."""
    start, missing = f"{side}: " * bool(side), requests.missing
    report.caveats[:0] = [
        *(Note(start + text, kind="missing", is_warning=True) for text in missing.sentences()),
        *(Note(start + text, kind="selection", is_warning="secret" in text) for text in requests.remarks),
    ]
    report.data["_".join(filter(None, ("missing", side.lower())))] = asdict(missing)
    return report
