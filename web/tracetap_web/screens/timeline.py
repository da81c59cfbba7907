"""Timeline: each replica's requests as bars, with the period's `explain` beside them."""

from flask import Blueprint

from tracetap_analysis.browse.timeline import BAR_COLUMNS, MAX_BARS, timeline
from tracetap_analysis.explain.period import explain_period
from tracetap_web.jobs import report_progress
from tracetap_web.view import View, screen

routes = Blueprint("timeline", __name__)


@routes.get("/timeline")
@screen
def show(view: View) -> str:
    found = timeline(view.select_in_flight(), view.period, view.by)
    since_s, until_s = (found.since_s, found.until_s) if found else view.period
    if since_s is None or until_s is None:
        return view.render("empty.html")
    colours = view.colours([group.name for group in found.groups]) if found else {}
    data = {
        "since_s": since_s,
        "until_s": until_s,
        "groups": [{"name": name, "colour": colour} for name, colour in colours.items()],
        "columns": BAR_COLUMNS,
        "tracks": found.tracks if found else [],
        "has_durations": not found or found.has_durations,
    }
    return view.render("timeline.html", found=found, data=data, colours=colours, most=MAX_BARS)


@routes.get("/part/period")
@screen
def explain(view: View) -> str:
    requests = view.select()
    if not requests.value("SELECT 1 FROM requests LIMIT 1"):
        return view.render("parts/period.html", report=None)
    report = explain_period(requests, view.by, report_progress)
    # The page already says what the sources lack.
    caveats = [note for note in (*report.caveats, *report.notes) if note.kind not in ("missing", "selection")]
    return view.render("parts/period.html", report=report, caveats=caveats)
