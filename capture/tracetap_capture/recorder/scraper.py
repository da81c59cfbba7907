"""Reading the engine's Prometheus page once a second.

Reading a page can harm traffic, so only pages that an adapter lists as safe are polled. The page of a server
that could not be identified is read once, and again only if it turns out to be such a page.

The counters of two scrapes can be subtracted only if they come from the same engine process. A different
start time or a counter that decreased means a restart if it happens once, and several replicas behind one
address if it keeps happening.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from tracetap_capture.engines.adapter import Adapter, EngineInfo
from tracetap_capture.engines.history import LoadHistory, Scrape
from tracetap_capture.engines.series import Reading, read_metrics
from tracetap_capture.engines.table import ADAPTERS, adapter_for
from tracetap_capture.recorder.fetch import Page, PageTooLargeError, fetch
from tracetap_capture.recorder.periodic import Periodic

log = logging.getLogger(__name__)

INTERVAL_S = 1
# After this many refusals in a row, poll less often so as not to fill the engine's log.
SLOW_DOWN_AFTER, SLOW_INTERVAL_S = 10, 5
CONFIRMING_SCRAPES = 3  # Taken in a row after a start or a restart, to check that there is one replica.
MIXED_BREAKS, MIXED_WITHIN_S = 3, 60
MIXED_FOR_S = 300
RESULTS = ("ok", "unreachable", "denied", "absent", "garbage", "too_large", "mixed", "unsafe")
_MIXED = "Scrapes come from several replicas, so none is recorded. Run one tracetap beside each engine."
_HARMFUL = (
    "Reading this metrics page of {name} slows traffic, so it is not polled. Check "
    "--engine and --engine-metrics-url."
)


class ScrapeError(Exception):
    def __init__(self, result: str, problem: str) -> None:
        super().__init__(problem)
        self.result = result


@dataclass(frozen=True, slots=True)
class MetricsPage:
    url: str
    adapter: Adapter | None = None  # None if it is not known which engine serves the page.


def choose_page(
    upstream: str, engine: EngineInfo | None, *, may_be_known: bool, url: str | None = None
) -> MetricsPage | None:
    """Choose the metrics page to read, if any. `url` is the one that the operator set."""
    adapter = adapter_for(engine)
    series = adapter.series
    # A frontend's page has the engine's series only if the adapter says so.
    if engine and series and engine.is_frontend == (series.source == "frontend"):
        return MetricsPage(url or upstream + series.path, adapter)
    if url or (may_be_known and not engine):
        return MetricsPage(url or f"{upstream}/metrics")
    return None


def parse_page(page: Page, expected: Adapter | None) -> tuple[Adapter, Reading]:
    """Return the adapter whose series the page has, and their values. Raises ScrapeError."""
    if page.status in (401, 403):
        raise ScrapeError("denied", "The engine's metrics page needs a key. Set TRACETAP_ENGINE_API_KEY.")
    if page.status != 200:
        raise ScrapeError("absent", f"The engine's metrics page returned status {page.status}.")
    text = page.body.decode(errors="replace")
    for adapter in ADAPTERS.values():
        if adapter.is_harmful_page(text):
            raise ScrapeError("unsafe", _HARMFUL.format(name=adapter.name))
    try:
        for adapter in filter(None, (expected, *ADAPTERS.values())):
            if adapter.series and (reading := read_metrics(text, adapter.series)):
                header = adapter.series.start_time_header
                return adapter, replace(reading, run=page.headers.get(header)) if header else reading
    except ValueError:
        raise ScrapeError("garbage", "The engine's metrics page is malformed.") from None
    raise ScrapeError("garbage", "The engine's metrics page has no series that tracetap knows.")


class Scraper:
    def __init__(
        self,
        find_page: Callable[[], MetricsPage | None],
        api_key: str | None,
        ca_file: Path | None,
        registry: CollectorRegistry,
        on_restart: Callable[[], None],
    ) -> None:
        self._find_page, self._api_key, self._ca_file = find_page, api_key, ca_file
        self._on_restart = on_restart
        self._results = Counter(
            "tracetap_engine_scrapes", "Scrapes of the engine's metrics.", ["result"], registry=registry
        )
        for result in RESULTS:
            self._results.labels(result)
        self._page: MetricsPage | None = None
        self._given_up: set[MetricsPage] = set()
        self._last: Reading | None = None
        self._breaks_s: deque[float] = deque(maxlen=MIXED_BREAKS)
        self._past_runs: deque[str | None] = deque(maxlen=64)
        self._mixed_until_s = 0.0
        self._refusals = 0
        self.history = LoadHistory()
        self.adapter: Adapter | None = None  # the one whose series the page has
        self.settings: dict[str, Any] = {}
        self.has_gauges = False
        self.result: str | None = None
        self.problem: str | None = None
        self.first_look = threading.Event()
        self.job = Periodic("scraper", self.step)

    def step(self) -> float:
        page = self._find_page()
        if page != self._page:
            self._page, self._refusals = page, 0
        if page is None:
            self.adapter, self.settings, self.history = None, {}, LoadHistory()
            self.result = self.problem = self._last = None
        elif page not in self._given_up:
            try:
                self._scrape(page)
                self._note("ok", None)
            except ScrapeError as error:
                if _must_give_up(page, error, is_recognised=self.adapter is not None):
                    self._given_up.add(page)
                self._note(error.result, str(error))
        self.first_look.set()
        return SLOW_INTERVAL_S if self._refusals >= SLOW_DOWN_AFTER else INTERVAL_S

    def _note(self, result: str, problem: str | None) -> None:
        self._results.labels(result).inc()
        self.result, self.problem = result, problem
        self._refusals = self._refusals + 1 if result in ("denied", "absent") else 0
        if result in ("absent", "unsafe"):
            self.adapter, self.settings = None, {}

    def _scrape(self, page: MetricsPage) -> None:
        scrape = self._read(page)
        is_first = self._last is None
        is_break = not self._follows(scrape.reading)
        if is_first or is_break:
            self.history, self.settings = LoadHistory(), {}
        if (is_first or is_break) and not self._is_mixed():
            if is_break:
                self._on_restart()
            for _ in range(CONFIRMING_SCRAPES):
                scrape = self._read(page)
                if not self._follows(scrape.reading):
                    self._mixed_until_s = time.monotonic() + MIXED_FOR_S
                    break
        if self._is_mixed():
            if self.result != "mixed":
                log.warning(_MIXED)
            raise ScrapeError("mixed", _MIXED)
        self.settings = scrape.reading.settings
        self.has_gauges = any("running" in values for values in scrape.reading.models.values())
        self.history.add(scrape)

    def _is_mixed(self) -> bool:
        return time.monotonic() < self._mixed_until_s

    def _follows(self, reading: Reading) -> bool:
        """Store the reading, and return whether it comes from the same process as the previous one."""
        earlier, self._last = self._last, reading
        if earlier is None or reading.continues(earlier):
            return True
        now_s = time.monotonic()
        self._breaks_s.append(now_s)
        is_frequent = len(self._breaks_s) == MIXED_BREAKS and now_s - self._breaks_s[0] < MIXED_WITHIN_S
        came_back = reading.run != earlier.run and reading.run in self._past_runs
        self._past_runs.append(earlier.run)
        if is_frequent or came_back or self._is_mixed():
            self._mixed_until_s = now_s + MIXED_FOR_S
        return False

    def _read(self, page: MetricsPage) -> Scrape:
        asked_s = time.time()
        try:
            answer = fetch(page.url, self._api_key, self._ca_file)
        except PageTooLargeError as error:
            raise ScrapeError("too_large", f"The engine's metrics page is {error}.") from None
        except OSError as error:
            raise ScrapeError("unreachable", f"Cannot read the engine's metrics page: {error}.") from None
        self.adapter, reading = parse_page(answer, page.adapter or self.adapter)
        return Scrape(asked_s, time.time(), reading)


def _must_give_up(page: MetricsPage, error: ScrapeError, *, is_recognised: bool) -> bool:
    """Whether to stop polling. A page that is not known to be safe is read successfully at most once."""
    is_unknown = not (page.adapter or is_recognised)
    return error.result == "unsafe" or (is_unknown and error.result in ("garbage", "too_large"))
