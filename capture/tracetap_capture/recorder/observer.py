"""Adding to each record what does not come in the reply: spans, the engine's load and GPU utilisation.

A record may wait twice: for its span if it lacks timings, and then for the scrape that ends its window.
Both waits are limited in time and in bytes.
"""

import logging
import time
from collections import defaultdict, deque
from dataclasses import replace

from prometheus_client import CollectorRegistry

from tracetap_capture.engines import EngineInfo
from tracetap_capture.engines.advice import UNRECOGNISED, FieldCheck, Problems, check_fields
from tracetap_capture.engines.figures import has_several_sequences
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.recorder.discovery import EngineFinder
from tracetap_capture.recorder.gpu import GpuSampler
from tracetap_capture.recorder.join import SpanJoin, weight
from tracetap_capture.recorder.scraper import INTERVAL_S, MetricsPage, Scraper, choose_page
from tracetap_capture.recorder.span_receiver import SpanReceiver
from tracetap_capture.settings import Settings
from tracetap_capture.settings.engine import ENGINE_FACTS, EngineSettings
from tracetap_record.fields import is_flagged, usage
from tracetap_record.record import Record
from tracetap_record.routes import find_api
from tracetap_record.values import known

log = logging.getLogger(__name__)

WINDOW_WAIT_S = INTERVAL_S + 0.5
MAX_WINDOW_WAITING_BYTES = 32 * 2**20


class EngineObserver:
    """`offer`, `ready` and `close` must be called from one thread. They never block."""

    def __init__(self, settings: Settings, registry: CollectorRegistry, *, logs_advice: bool = True) -> None:
        self._registry = registry
        self._create_readers(settings)
        self._join = SpanJoin(registry)
        self._receiver: SpanReceiver | None = None
        self._pending: deque[tuple[Record, int, float]] = deque()  # with weight and deadline
        self._pending_bytes = 0
        self._advised: set[str] | None = set() if logs_advice else None

    def start(self) -> None:
        if address := self._settings.otlp_listen:
            self._receiver = SpanReceiver(address, self._join.add, self._registry)
        self._start_readers()

    def reconfigure(self, settings: Settings) -> None:
        """Look for the engine and its GPUs again if their settings changed. Waiting records are kept."""
        if any(
            getattr(settings, name) != getattr(self._settings, name) for name in EngineSettings.model_fields
        ):
            self._stop_readers()
            self._registry.unregister(self._readers_registry)
            self._create_readers(settings)
            self._start_readers()

    def _create_readers(self, settings: Settings) -> None:
        self._settings = settings
        self._readers_registry = registry = CollectorRegistry()
        self._declared = known(**{name: getattr(settings, name) for name in ENGINE_FACTS})
        key = settings.engine_key
        self._finder = EngineFinder(settings.upstream, key, settings.engine, settings.upstream_ca)
        self._scraper = Scraper(
            self._metrics_page, key, settings.upstream_ca, registry, self._finder.job.hurry
        )
        self._gpu = GpuSampler(settings, registry)
        self._registry.register(registry)

    def _stop_readers(self) -> None:
        for part in (self._finder, self._scraper, self._gpu):
            part.job.stop()

    def _start_readers(self) -> None:
        self._finder.job.start()
        if self._settings.scrape:
            self._scraper.job.start()
        if self._settings.gpu != "off":
            self._gpu.job.start()

    def wait_for_engine(self, deadline_s: float) -> None:
        """Wait until the engine has been looked for. One that needs a key is known only by its metrics."""
        self._finder.first_look.wait(deadline_s - time.monotonic())
        if self._settings.scrape and not self._finder.engine:
            self._scraper.first_look.wait(deadline_s - time.monotonic())

    @property
    def has_tried_all(self) -> bool:
        """Whether discovery, the scraper and the GPU sampler have each run at least once."""
        scraped = self._scraper.first_look.is_set() or not self._settings.scrape
        sampled = self._gpu.has_tried or self._settings.gpu == "off"
        return self._finder.first_look.is_set() and scraped and sampled

    @property
    def engine(self) -> EngineInfo | None:
        # Some engines need a key for their info routes but not for their metrics, whose names identify them.
        by_metrics = self._scraper.adapter
        engine = self._finder.engine or (by_metrics.info() if by_metrics else None)
        if not (engine or self._declared):
            return None
        engine = engine or EngineInfo(None)
        is_same = by_metrics and by_metrics.series is adapter_for(engine).series
        scraped = self._scraper.settings if is_same else {}
        return replace(engine, settings=self._declared | scraped | engine.settings)

    def check_fields(self, record: Record) -> list[FieldCheck]:
        problems = Problems(self._scrape_problem(), self._gpu_problem())
        return check_fields(record, problems, self._settings.otlp_listen, self._settings.model_version)

    def offer(self, record: Record) -> None:
        engine = self.engine
        self._finder.learn_from(record, engine.name if engine else None)
        if not (self._receiver and self._join.hold(record)):
            self._queue(record)

    def ready(self) -> list[Record]:
        """The records that are final now."""
        for record in self._join.released():
            self._queue(record)
        now_s, final = time.monotonic(), []
        while self._pending:
            record, _, deadline_s = self._pending[0]
            has_room = self._pending_bytes <= MAX_WINDOW_WAITING_BYTES
            if has_room and now_s < deadline_s and self._awaits_scrape(record):
                break
            final.append(self._finish_oldest())
        return final

    def close(self) -> list[Record]:
        """Stop, and return every waiting record as it is."""
        self._stop_readers()
        if self._receiver:
            self._receiver.close()
            self._receiver = None
        for record in self._join.drain():
            self._queue(record)
        return [self._finish_oldest() for _ in range(len(self._pending))]

    def _metrics_page(self) -> MetricsPage | None:
        """The page to scrape.

        Runs on the scraper's thread, which must read nothing before discovery has run.
        """
        finder = self._finder
        finder.first_look.wait()
        engine, upstream, url = finder.engine, self._settings.upstream, self._settings.engine_metrics_url
        if finder.is_confirmed:
            return choose_page(upstream, engine, may_be_known=False, url=url)
        if not engine:
            return choose_page(upstream, None, may_be_known=finder.may_be_known, url=url)
        # Only replies identified the engine. A router may be in between, so the page may be unsafe to poll.
        page = choose_page(upstream, engine, may_be_known=False, url=url)
        return page and MetricsPage(page.url)

    def _scrape_problem(self) -> str | None:
        scraper, hint = self._scraper, adapter_for(self.engine).fix_hints.get("load")
        if not self._settings.scrape:
            return "Scraping is switched off. If the upstream is a single replica, set --scrape."
        if scraper.result is None:
            return None if self.engine and self.engine.name else UNRECOGNISED
        lacks_series = scraper.result in ("absent", "garbage") or not (scraper.problem or scraper.has_gauges)
        return (hint if lacks_series else None) or scraper.problem

    def _gpu_problem(self) -> str | None:
        if self._settings.gpu == "off":
            return "GPU readings are switched off."
        if self._lacks_own_gpu():
            return (
                "The upstream is a frontend, so a GPU on this host may not be the one that served a request."
            )
        return self._gpu.problem

    def _lacks_own_gpu(self) -> bool:
        engine, is_named = self.engine, self._settings.gpu_ids or self._settings.gpu_pod
        return bool(engine and engine.is_frontend and not is_named)

    def _awaits_scrape(self, record: Record) -> bool:
        return not self._scraper.problem and self._scraper.history.awaits_scrape(record)

    def _queue(self, record: Record) -> None:
        size = weight(record) if self._pending or self._awaits_scrape(record) else 0
        self._pending.append((record, size, time.monotonic() + WINDOW_WAIT_S))
        self._pending_bytes += size

    def _finish_oldest(self) -> Record:
        record, size, _ = self._pending.popleft()
        self._pending_bytes -= size
        self._scraper.history.annotate(record)
        if not self._lacks_own_gpu():
            self._gpu.annotate(record)
        self._advise(record)
        return record

    def _advise(self, record: Record) -> None:
        """Log `doctor`'s advice once for each engine, from its first plain request."""
        name = (record.get("engine") or {}).get("name") or "the engine"
        if self._advised is None or name in self._advised or not self.has_tried_all:
            return
        api = find_api(record.get("endpoint") or "")
        is_unasked = record.get("stream") and not usage(record) and adapter_for(name).asks.usage
        if not (api and api.gets_advice) or is_unasked or is_flagged(record) or has_several_sequences(record):
            return
        self._advised.add(name)
        fields = defaultdict(list)
        for check in self.check_fields(record):
            if check.advice:
                fields[check.advice].append(check.field)
        for advice, names in fields.items():
            log.info("Records lack %s. %s", ", ".join(names), advice)
