"""Usage by label over time, and the cache report."""

from dataclasses import replace

from flask import Blueprint

from tracetap_analysis.browse.request_list import start_of_newest
from tracetap_analysis.cache.prompts import collect
from tracetap_analysis.cache.report import cache_report
from tracetap_record.times import format_timestamp
from tracetap_web.jobs import report_progress
from tracetap_web.view import View, screen

QUICK_CACHE_REQUESTS = 2000  # The cache report reads whole records, so at first it covers only the newest.

routes = Blueprint("usage", __name__)


@routes.get("/cache")
@screen
def cache(view: View) -> str:
    requests = view.select()
    if not (total := requests.count()):
        return view.render("empty.html")
    since_s = None if "all" in view.args else start_of_newest(requests, QUICK_CACHE_REQUESTS)
    if since_s:
        requests = view.reader.select(replace(view.selection, since=format_timestamp(since_s)))
    prompts = collect(requests, view.by or "scenario", report_progress)
    is_off = requests.info.engine_settings.get("prefix_cache") is False
    report = cache_report(requests.name, prompts, None, is_off, report_progress)
    return view.render("cache.html", report=report, total=total, is_newest=bool(since_s))
