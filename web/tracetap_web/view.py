"""The state of a page, all of which is in its URL, and the decorator that makes a function a screen."""

import functools
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from flask import copy_current_request_context, render_template, request
from flask.typing import ResponseReturnValue

from tracetap_analysis.browse.timeline import in_flight_during
from tracetap_record.errors import TracetapError
from tracetap_record.selection import Period, Selection
from tracetap_record.times import format_timestamp
from tracetap_store.hub_folder import DEFAULT_HUB
from tracetap_store.reader import ALL_TIME, Reader, Requests
from tracetap_web.jobs import Abandoned
from tracetap_web.site import current_site

PROGRESS_AFTER_S = 1.0
MAX_PAGE = 10**7
FILTERS = ("since", "until", "where", "q", "trace_id", "session", "user", "key")
SHARED = (*FILTERS, "by", "live")  # These follow the user from screen to screen.
COLUMN_GROUPS = ("model", "replica", "scenario", "client")
NO_SPLIT = "none"


class View:
    def __init__(self) -> None:
        self.site = current_site()
        self.args = {name: value.strip() for name, value in request.args.items() if value.strip()}
        self.is_part = request.path.startswith("/part/")  # a panel that a page loads by itself
        self.requests: Requests | None = None
        self._search_key: object = None

    @functools.cached_property
    def reader(self) -> Reader:
        return self.site.watched.reader()

    @property
    def selection(self) -> Selection:
        def ids(name: str) -> list[str]:
            return [self.args[name]] if name in self.args else []

        search = f"{self.args['q']!r} in text" if "q" in self.args else None
        return Selection(
            self.args.get("since"),
            self.args.get("until"),
            _both(self.args.get("where"), search),
            trace_ids=ids("trace_id"),
            sessions=ids("session"),
            users=ids("user"),
            api_keys=ids("key"),
            load_keys=self.site.load_keys,
        )

    @functools.cached_property
    def period(self) -> Period:
        return self.selection.period(self.reader.clock)

    @property
    def is_filtered(self) -> bool:
        return any(name in self.args for name in FILTERS)

    @property
    def by(self) -> str | None:
        """What splits and colours the requests: the URL's choice, else a team, another label or the model."""
        labels = list(self.requests.labels) if self.requests else []
        chosen = self.args.get("by") or ("team" if "team" in labels else next(iter(labels), "model"))
        return None if chosen == NO_SPLIT else chosen

    @property
    def groupings(self) -> list[str]:
        labels = self.requests.labels if self.requests else ()
        return list(dict.fromkeys([*labels, *COLUMN_GROUPS, self.by or NO_SPLIT, NO_SPLIT]))

    @property
    def page(self) -> int:
        return int(min(max(self.number("page") or 1, 1), MAX_PAGE))

    def number(self, name: str) -> float | None:
        try:
            value = float(self.args.get(name, 0))
        except ValueError:
            value = float("nan")
        if not 0 <= value < 1e11:
            raise TracetapError(f"'{name}' in the address should be a positive number.")
        return value or None

    def select(self, selection: Selection | None = None, within: Period = ALL_TIME) -> Requests:
        """The page's requests. The page also says what their sources lack."""
        selection = self.selection if selection is None else selection
        self._search_key = repr((selection, within, self.args.get("key")))
        kept = None if "live" in self.args else self.site.take_search(self._search_key)
        self.requests = kept or self.reader.select(selection, within)
        return self.requests

    def select_in_flight(self) -> Requests:
        return self.select(*in_flight_during(self.selection, self.period))

    def release(self) -> None:
        if self.requests and self.requests.filter.needs_records:
            self.site.keep_search(self._search_key, self.requests)

    def warnings(self) -> list[str]:
        if not self.requests:
            return []
        secrets = [text for text in self.requests.remarks if "secret" in text]
        return secrets + self.requests.reader.missing(self.period).sentences()

    def is_simulated(self) -> bool:
        """Judged by the first record, which costs no scan. A request's own page lists its flags."""
        flags = self.requests.value("SELECT flags FROM all_records LIMIT 1") if self.requests else None
        return "simulated_engine" in (flags or ())

    def colours(self, names: list[str], by: str | None = None) -> dict[str, int]:
        names = list(dict.fromkeys(names))
        return dict(zip(names, self.site.colours(by or self.by or "", names), strict=True))

    def link(self, path: str, **changes: object) -> str:
        """Another screen, with the same period and filters. A change to None removes a parameter."""
        return _url(path, {name: self.args.get(name) for name in SHARED} | changes)

    def changed(self, **changes: object) -> str:
        """This page, in another state."""
        return _url(request.path, {**self.args, **changes})

    def link_during(self, path: str, since_s: float, until_s: float, **changes: object) -> str:
        since, until = format_timestamp(since_s), format_timestamp(until_s)
        return self.link(path, since=since, until=until, live=None, **changes)

    def link_to_request(self, request_id: str, arrival_s: float | None = None, path: str = "/request") -> str:
        """With the arrival time, only the segments around it are read."""
        return self.link(path, id=request_id, at=arrival_s, live=None)

    def command(self, name: str, *flags: str) -> str:
        """The command line for the same records. Relative times are written out, so it stays the same."""
        words = ["tracetap", name, *self.site.sources]
        words += ["--hub", str(self.site.hub)] * (self.site.hub != Path(DEFAULT_HUB))
        since, until = (None if at_s is None else format_timestamp(at_s) for at_s in self.period)
        key = self.args.get("key")  # --key would read it from stdin.
        where = _both(self.selection.where, key and f"api_key_hash == {key!r}")
        ids = {name.replace("_", "-"): self.args.get(name) for name in ("trace_id", "session", "user")}
        for flag, value in {"since": since, "until": until, "where": where, **ids}.items():
            words += [f"--{flag}", value] if value else []
        return shlex.join([*words, *flags])

    def render(self, template: str, **values: Any) -> str:
        return render_template(template, view=self, **values)


def _both(where: str | None, other: str | None) -> str | None:
    return f"({where}) and {other}" if where and other else where or other


def _url(path: str, parameters: dict[str, object]) -> str:
    query = urlencode({name: value for name, value in parameters.items() if value is not None}, safe=":")
    return f"{path}?{query}" if query else path


def screen(make: Callable[[View], ResponseReturnValue]) -> Callable[[], ResponseReturnValue]:
    """Answer with the page, or with status 202 and its progress if it takes long. Asking again goes on."""

    def attempt() -> ResponseReturnValue:
        view = View()
        try:
            try:
                return make(view)
            except TracetapError as error:
                if "try again" not in str(error).lower():
                    raise
                view = View()  # A segment was sealed, uploaded or erased since the sources were listed.
                view.reader = view.site.watched.reader(is_stale=True)
                return make(view)
        except (TracetapError, OSError) as error:
            view.requests = None
            return view.render("error.html", message=str(error)), 400
        finally:
            view.release()

    @functools.wraps(make)
    def respond() -> ResponseReturnValue:
        jobs, key = current_site().jobs, request.full_path
        job = jobs.join_or_start(key, copy_current_request_context(attempt))
        while not (job.wait(PROGRESS_AFTER_S) or job.total):
            pass  # There is no progress to show yet.
        if job.result.done():
            jobs.forget(key)
            if not isinstance(job.result.exception(), Abandoned):
                return job.result.result()
        return View().render("progress.html", job=job), 202, {"Retry-After": "0"}

    return respond
