"""Sessions: a list, and one agent's run as a waterfall."""

from flask import Blueprint

from tracetap_analysis.browse.request_list import PAGE_ROWS
from tracetap_analysis.browse.sessions import find_run, page_of_sessions
from tracetap_analysis.cache.difference import first_difference
from tracetap_record.errors import TracetapError
from tracetap_record.selection import Selection
from tracetap_web.screens.one_request import find_record
from tracetap_web.view import View, screen

TURNS_PER_PAGE = 200

routes = Blueprint("sessions", __name__)


@routes.get("/sessions")
@screen
def show_list(view: View) -> str:
    requests, sort = view.select(), view.args.get("sort", "-first_s")
    total, rows = page_of_sessions(requests, view.by, sort, view.page)
    if not (total or requests.count()):
        return view.render("empty.html")
    colours = view.colours([row["name"] for row in rows])
    return view.render("sessions.html", rows=rows, total=total, size=PAGE_ROWS, sort=sort, colours=colours)


@routes.get("/session")
@screen
def show_run(view: View) -> str:
    wanted = Selection(sessions=[view.args.get("id", "none")], load_keys=view.site.load_keys)
    if not (run := find_run(view.reader, wanted)):
        raise TracetapError(
            "No session has this id. To find one by the id that its client sent, start tracetap ui with "
            "the sidecar's TRACETAP_SECRET."
        )
    turns = run.turns[(view.page - 1) * TURNS_PER_PAGE :][:TURNS_PER_PAGE]
    return view.render("session.html", run=run, totals=run.totals(), turns=turns, size=TURNS_PER_PAGE)


@routes.get("/part/difference")
@screen
def difference(view: View) -> str:
    earlier, record = find_record(view, "before", "before_at"), find_record(view)
    return view.render("parts/difference.html", found=first_difference(earlier, record))
