"""Overview: traffic, latency and engine load over time."""

from flask import Blueprint

from tracetap_analysis.browse.over_time import over_time
from tracetap_web.view import View, screen

routes = Blueprint("overview", __name__)


@routes.get("/")
@screen
def overview(view: View) -> str:
    if not (found := over_time(view.select(), view.by)):
        return view.render("empty.html")
    groups = view.colours([series.name for series in found.traffic[0].series])
    replicas = view.colours([one.name for figure in found.engines for one in figure.series], "replica")
    return view.render("overview.html", found=found, groups=groups, replicas=replicas)
