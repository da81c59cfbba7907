"""The selected records as a download, and the commands that replay or simulate them."""

from flask import Blueprint, Response

from tracetap_store.jsonl import encode_record
from tracetap_web.view import View, screen

routes = Blueprint("export", __name__)


@routes.get("/part/export")
@screen
def commands(view: View) -> str:
    return view.render("parts/export.html", total=view.select().count())


@routes.get("/records.jsonl")
def records() -> Response:
    """Streamed, and not made as a job, since a browser would save the progress page."""
    lines = map(encode_record, View().select().records(halves=True))
    headers = {"Content-Disposition": "attachment; filename=records.jsonl"}
    return Response(lines, mimetype="application/jsonl", headers=headers)
