"""The Flask application: its routes, and what every template may use."""

import logging
from importlib.resources import files

from flask import Flask, Response, request, send_file
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException

from tracetap_record.errors import TracetapError, describe_bug
from tracetap_web import formats
from tracetap_web.access import Access
from tracetap_web.plots import plot_data, plotly_script, plotly_style_ids
from tracetap_web.screens import export, one_request, overview, requests, sessions, timeline, usage
from tracetap_web.site import Site
from tracetap_web.view import View

_log = logging.getLogger(__name__)


def create_app(site: Site, access: Access) -> Flask:
    app = Flask("tracetap_web")
    app.extensions["tracetap"] = site
    app.jinja_env.trim_blocks = app.jinja_env.lstrip_blocks = True
    app.jinja_env.filters.update(formats.FILTERS, plot_data=plot_data)
    app.jinja_env.globals["plotly_style_ids"] = plotly_style_ids()
    access.install(app)
    for module in (overview, timeline, requests, one_request, sessions, usage, export):
        app.register_blueprint(module.routes)
    theme = (files("tracetap_analysis.reports") / "theme.css").read_text()
    app.add_url_rule("/healthz", "healthz", lambda: Response("ok\n", mimetype="text/plain"))
    app.add_url_rule("/theme.css", "theme", lambda: Response(theme, mimetype="text/css"))
    app.add_url_rule("/plotly.js", "plotly", lambda: send_file(plotly_script()))
    app.register_error_handler(Exception, _error_page)
    return app


def _error_page(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        message, status = f"{error.name}. Choose a screen above.", error.code or 500
    elif isinstance(error, TracetapError):
        message, status = str(error), 400
    else:
        _log.error("Bug while making %s: %s", request.endpoint, describe_bug(error))
        message, status = f"This is a bug in tracetap. Please report it: {describe_bug(error)}", 500
    return View().render("error.html", message=message), status
