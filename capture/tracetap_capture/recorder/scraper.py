"""Reading the engine's Prometheus endpoint once a second.

Two scrapes can be subtracted only if they come from one run of one engine. A break in that (another start
time, or a counter that fell) is a restart if it happens once, and a mix of replicas if it keeps happening.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter

from tracetap_capture.engines.adapter import Adapter
from tracetap_capture.engines.history import LoadHistory, Scrape
from tracetap_capture.engines.series import Reading, read_metrics
from tracetap_capture.engines.table import ADAPTERS
from tracetap_capture.recorder.fetch import PageTooLargeError, fetch
from tracetap_capture.recorder.periodic import Periodic

log = logging.getLogger(__name__)

INTERVAL_S = 1
RETRY_S, PATIENCE = 5, 10  # After so many refusals in a row, ask less often, to spare the engine's log.
CONFIRMING_SCRAPES = 3  # taken at once after a start or a break, before anything is believed
MIXED_BREAKS, MIXED_WITHIN_S = 3, 60
MIXED_FOR_S = 300
RESULTS = ("ok", "unreachable", "denied", "absent", "garbage", "too_large", "mixed")
_MIXED = "Scrapes come from several replicas, so none is recorded. Run one tracetap beside each engine."


class ScrapeError(Exception):
    def __init__(self, result: str, trouble: str) -> None:
        super().__init__(trouble)
        self.result = result


class Scraper:
    def __init__(
        self,
        url: str,
        api_key: str | None,
        ca_file: Path | None,
        registry: CollectorRegistry,
        is_useful: Callable[[], bool],
        on_restart: Callable[[], None],
    ) -> None:
        self._url, self._api_key, self._ca_file = url, api_key, ca_file
        self._is_useful, self._on_restart = is_useful, on_restart
        self._results = Counter(
            "tracetap_engine_scrapes", "Scrapes of the engine's metrics.", ["result"], registry=registry
        )
        for result in RESULTS:
            self._results.labels(result)
        self._last: Reading | None = None
        self._breaks_s: deque[float] = deque(maxlen=MIXED_BREAKS)
        self._past_runs: deque[str | None] = deque(maxlen=64)
        self._mixed_until_s = 0.0
        self._refusals = 0
        self.history = LoadHistory()
        self.adapter: Adapter | None = None  # whose series the page holds
        self.settings: dict[str, Any] = {}
        self.result: str | None = None
        self.trouble: str | None = None
        self.has_tried = False
        self.job = Periodic("scraper", self.step)

    def step(self) -> float:
        try:
            if self._is_useful():
                self._scrape()
                self._note("ok", None)
        except ScrapeError as error:
            self._note(error.result, str(error))
        self.has_tried = True
        return RETRY_S if self._refusals >= PATIENCE else INTERVAL_S

    def _note(self, result: str, trouble: str | None) -> None:
        self._results.labels(result).inc()
        self.result, self.trouble = result, trouble
        self._refusals = self._refusals + 1 if result in ("denied", "absent") else 0
        if result == "absent":
            self.adapter, self.settings = None, {}

    def _scrape(self) -> None:
        scrape = self._read()
        is_first = self._last is None
        is_break = not self._follows(scrape.reading)
        if is_first or is_break:
            self.history, self.settings = LoadHistory(), {}
        if (is_first or is_break) and not self._is_mixed():
            if is_break:
                self._on_restart()
            for _ in range(CONFIRMING_SCRAPES):
                scrape = self._read()
                if not self._follows(scrape.reading):
                    self._mixed_until_s = time.monotonic() + MIXED_FOR_S
                    break
        if self._is_mixed():
            if self.result != "mixed":
                log.warning(_MIXED)
            raise ScrapeError("mixed", _MIXED)
        self.settings = scrape.reading.settings
        self.history.add(scrape)

    def _is_mixed(self) -> bool:
        return time.monotonic() < self._mixed_until_s

    def _follows(self, reading: Reading) -> bool:
        """Take the reading as the latest, and note a break between it and the one before."""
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

    def _read(self) -> Scrape:
        asked_s = time.time()
        try:
            page = fetch(self._url, self._api_key, self._ca_file)
        except PageTooLargeError as error:
            raise ScrapeError("too_large", f"The engine's metrics page is {error}.") from None
        except OSError as error:
            raise ScrapeError("unreachable", f"The engine's metrics did not come: {error}.") from None
        if page.status in (401, 403):
            raise ScrapeError("denied", "The engine's metrics need a key: set TRACETAP_ENGINE_API_KEY.")
        if page.status != 200:
            raise ScrapeError("absent", f"The engine's metrics answer with status {page.status}.")
        reading = self._parse(page.body.decode(errors="replace"))
        if header := page.headers.get("process-start-time-unix"):  # llama.cpp
            reading = replace(reading, run=header)
        return Scrape(asked_s, time.time(), reading)

    def _parse(self, text: str) -> Reading:
        try:
            for adapter in filter(None, (self.adapter, *ADAPTERS.values())):
                if adapter.series and (reading := read_metrics(text, adapter.series)):
                    self.adapter = adapter
                    return reading
        except ValueError:
            raise ScrapeError("garbage", "The engine's metrics are malformed.") from None
        raise ScrapeError("garbage", "The engine's metrics page has none of its series.")
