"""Usage by label over time, and the cache report."""

import csv
import io
from dataclasses import replace

from flask import Blueprint, Response

from tracetap_analysis.browse.request_list import PAGE_ROWS, start_of_newest
from tracetap_analysis.browse.usage_over_time import by_group, suitable_period, usage_figures
from tracetap_analysis.cache.prompts import collect
from tracetap_analysis.cache.report import cache_report
from tracetap_analysis.usage import UsageTotals, total_usage
from tracetap_record.errors import TracetapError
from tracetap_record.times import format_timestamp
from tracetap_record.values import spreadsheet_safe
from tracetap_web.jobs import report_progress
from tracetap_web.view import View, screen

# The cache report reads whole records, so at first it covers only the newest.
QUICK_REQUESTS, QUICK_PROMPT_TOKENS = 2000, 10_000_000

routes = Blueprint("usage", __name__)


def _totals(view: View) -> UsageTotals | None:
    requests = view.select()
    if not (every := suitable_period(requests)):
        return None
    return total_usage(
        requests, [view.by or "client"], view.args.get("every", every), progress=report_progress
    )


@routes.get("/usage")
@screen
def usage(view: View) -> str:
    if not (totals := _totals(view)):
        return view.render("empty.html")
    figures = list(usage_figures(totals))
    colours = view.colours([series.name for series in figures[0].series])
    return view.render(
        "usage.html", totals=totals, groups=by_group(totals), figures=figures, colours=colours, size=PAGE_ROWS
    )


@routes.get("/usage.csv")
def usage_csv() -> Response:
    """What `tracetap usage --csv` prints."""
    if not (totals := _totals(View())):
        raise TracetapError("No request is selected, so there is no usage to download.")
    text = io.StringIO()
    csv.writer(text).writerows(
        [spreadsheet_safe(cell) if isinstance(cell, str) else cell for cell in row]
        for row in (totals.columns, *totals.csv_rows())
    )
    headers = {"Content-Disposition": "attachment; filename=usage.csv"}
    return Response(text.getvalue(), mimetype="text/csv", headers=headers)


@routes.get("/cache")
@screen
def cache(view: View) -> str:
    requests = view.select()
    if not (total := requests.count()):
        return view.render("empty.html")
    since_s = None if "all" in view.args else start_of_newest(requests, QUICK_REQUESTS, QUICK_PROMPT_TOKENS)
    if since_s:
        requests = view.reader.select(replace(view.selection, since=format_timestamp(since_s)))
    prompts = collect(requests, view.by or "scenario", report_progress)
    is_off = requests.info.engine_settings.get("prefix_cache") is False
    report = cache_report(requests.name, prompts, None, is_off, report_progress)
    return view.render("cache.html", report=report, total=total, is_newest=bool(since_s))
