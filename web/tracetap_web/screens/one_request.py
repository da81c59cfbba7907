"""One request: its conversation, its timing, why it was slow, and what ran with it."""

import orjson
from flask import Blueprint

from tracetap_analysis.browse.request_list import ran_with
from tracetap_analysis.explain import search
from tracetap_analysis.explain.case import gather
from tracetap_analysis.explain.summary import summarise
from tracetap_analysis.surroundings import LONGEST_REQUEST_S
from tracetap_record import fields
from tracetap_record.columns import sql_text
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_record.row import Row
from tracetap_record.selection import Period, Selection
from tracetap_store.reader import Requests
from tracetap_web.conversation import conversation_of
from tracetap_web.view import NO_SPLIT, View, screen

routes = Blueprint("request", __name__)


def _named(view: View, id_name: str = "id", time_name: str = "at") -> tuple[str, Requests]:
    """The request id or trace id in the URL, and the rows that may hold it, whatever the filters are."""
    if not (wanted := view.args.get(id_name)):
        raise TracetapError("The address names no request. Choose one on the Requests screen.")
    at_s = view.number(time_name)
    return wanted, view.reader.select(within=Period(at_s - 1, at_s + 1) if at_s else Period())


def find_record(view: View, id_name: str = "id", time_name: str = "at") -> Record:
    wanted, requests = _named(view, id_name, time_name)
    own = requests.records(f"request_id = {sql_text(wanted)}", limit=1, halves=True)
    return next(own, None) or search.find_trace(wanted, requests)[0]


@routes.get("/request")
@screen
def show(view: View) -> str:
    record = find_record(view)
    return view.render(
        "request.html",
        record=record,
        row=Row.of(record),
        chat=conversation_of(record),
        engine=fields.server_metrics(record),
        timing=fields.timing(record),
        usage=fields.usage(record),
    )


@routes.get("/part/history")
@screen
def history(view: View) -> str:
    return view.render("parts/history.html", chat=conversation_of(find_record(view)))


@routes.get("/part/json")
@screen
def raw_json(view: View) -> str:
    record = find_record(view)
    shown = record.get("tools") if view.args.get("only") == "tools" else record
    return view.render("parts/json.html", text=orjson.dumps(shown, option=orjson.OPT_INDENT_2).decode())


@routes.get("/part/explain")
@screen
def explain(view: View) -> str:
    case = gather(*_named(view), None if view.args.get("by") == NO_SPLIT else view.args.get("by"))
    return view.render("parts/explain.html", summary=summarise(case), row=case.request)


@routes.get("/part/ran-with")
@screen
def neighbours(view: View) -> str:
    request = Row.of(find_record(view))
    nearby = view.select(Selection(), Period(request.arrival_s - LONGEST_REQUEST_S, request.ended_s + 1))
    total, rows = ran_with(request, nearby, view.by)
    colours = view.colours([row["name"] for row in rows])
    return view.render("parts/ran_with.html", total=total, rows=rows, colours=colours)
