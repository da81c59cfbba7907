"""Requests: a sortable, paged table, and the live tail."""

from flask import Blueprint, request

from tracetap_analysis.browse.request_list import PAGE_ROWS, page_of_requests
from tracetap_web.site import current_site
from tracetap_web.view import View, screen

routes = Blueprint("requests", __name__)


@routes.get("/requests")
@screen
def show(view: View) -> str:
    requests = view.select()
    if not (total := requests.count()):
        return view.render("empty.html")
    # A request is recorded when it ends, so in a live tail the newest by that time come first.
    sort = view.args.get("sort") or ("-ended_s" if "live" in view.args else "-arrival_s")
    rows = page_of_requests(requests, view.by, sort, view.page)
    colours = view.colours([row["name"] for row in rows])
    return view.render("requests.html", rows=rows, total=total, size=PAGE_ROWS, sort=sort, colours=colours)


@routes.post("/hash-key")
def hash_key() -> dict[str, str]:
    """The filter form sends an API key here and puts only its hash in the URL, which browsers remember."""
    words = request.form.get("key", "").split()  # `Bearer` is not part of a key.
    return {"hash": current_site().load_keys().hash("api_key", words[-1]) if words else ""}
