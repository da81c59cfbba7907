"""Overview: traffic, latency and engine load over time."""

from flask import Blueprint

from tracetap_analysis.browse.over_time import over_time
from tracetap_web.site import GREY
from tracetap_web.view import View, screen

routes = Blueprint("overview", __name__)


@routes.get("/")
@screen
def overview(view: View) -> str:
    if not (found := over_time(view.select(), view.by)):
        return view.render("empty.html")
    groups = view.colours([series.name for series in found.traffic[0].series])
    replicas = view.colours([one.name for figure in found.engines for one in figure.series], "replica")
    if view.by != "replica":  # Start at the palette's other end, so that no replica looks like a team.
        replicas = {name: place if place == GREY else GREY - 1 - place for name, place in replicas.items()}
    return view.render("overview.html", found=found, groups=groups, replicas=replicas)
