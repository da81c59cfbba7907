"""Adding to each record what the engine tells apart from its reply: spans, load and GPU utilisation.

A record passes two short waits, both bounded in time and bytes: for its span if it lacks timings, and for
the scrape that closes its window.
"""

import logging
import threading
import time
from collections import defaultdict, deque
from dataclasses import replace

from prometheus_client import CollectorRegistry

from tracetap_capture.engines import EngineInfo
from tracetap_capture.engines.advice import Troubles, check_fields
from tracetap_capture.engines.figures import has_several_sequences
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.recorder.discovery import EngineFinder
from tracetap_capture.recorder.gpu import GpuSampler
from tracetap_capture.recorder.join import SpanJoin, weight
from tracetap_capture.recorder.scraper import INTERVAL_S, Scraper
from tracetap_capture.recorder.span_receiver import SpanReceiver
from tracetap_capture.settings import Settings
from tracetap_capture.settings.engine import ENGINE_FACTS
from tracetap_record.fields import is_flagged, usage
from tracetap_record.record import Record
from tracetap_record.values import known

log = logging.getLogger(__name__)

WINDOW_WAIT_S = INTERVAL_S + 0.5
MAX_WINDOW_WAITING_BYTES = 32 * 2**20
# Other routes lack some fields whatever the engine's flags are, so they would give wrong advice.
_TELLING_ROUTES = ("/completions", "/api/chat", "/api/generate")


class EngineObserver:
    """`offer`, `ready` and `close` are for one thread, and never block."""

    def __init__(self, settings: Settings, registry: CollectorRegistry, *, logs_advice: bool = True) -> None:
        self._settings, self._registry = settings, registry
        self._declared = known(**{name: getattr(settings, name) for name in ENGINE_FACTS})
        key = settings.engine_key
        self._finder = EngineFinder(settings.upstream, key, settings.engine, settings.upstream_ca)
        metrics_url = settings.engine_metrics_url or f"{settings.upstream}/metrics"
        self._scraper = Scraper(
            metrics_url, key, settings.upstream_ca, registry, self._has_metrics, self._finder.job.hurry
        )
        self._gpu = GpuSampler(settings, registry)
        self._join = SpanJoin(registry)
        self._receiver: SpanReceiver | None = None
        self._pending: deque[tuple[Record, int, float]] = deque()  # with weight and deadline
        self._pending_bytes = 0
        self._advised: set[str] | None = set() if logs_advice else None

    def start(self) -> None:
        if address := self._settings.otlp_listen:
            self._receiver = SpanReceiver(address, self._join.add, self._registry)
        self._finder.job.start()
        if self._settings.scrape:
            self._scraper.job.start()
        if self._settings.gpu != "off":
            self._gpu.job.start()

    @property
    def first_look(self) -> threading.Event:
        return self._finder.first_look

    @property
    def has_tried_all(self) -> bool:
        """Whether discovery, the scraper and the GPU sampler have each had their first turn."""
        scraped = self._scraper.has_tried or not self._settings.scrape
        return self.first_look.is_set() and scraped and (self._gpu.has_tried or self._settings.gpu == "off")

    @property
    def engine(self) -> EngineInfo | None:
        # vLLM's and SGLang's keys do not guard their metrics, whose names give them away.
        by_metrics = self._scraper.adapter
        engine = self._finder.engine or (by_metrics.info() if by_metrics else None)
        if not (engine or self._declared):
            return None
        engine = engine or EngineInfo(None)
        is_same = by_metrics and by_metrics.series is adapter_for(engine.name).series
        scraped = self._scraper.settings if is_same else {}
        return replace(engine, settings=self._declared | scraped | engine.settings)

    @property
    def troubles(self) -> Troubles:
        scrape = self._scraper.trouble if self._settings.scrape else "Scraping is switched off."
        gpu = self._gpu.trouble if self._settings.gpu != "off" else "GPU readings are switched off."
        return Troubles(scrape, gpu, lacks_series=self._scraper.result in ("absent", "garbage"))

    def offer(self, record: Record) -> None:
        engine = self.engine
        self._finder.hear(record, engine.name if engine else None)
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
        """Stop, and give up every record without waiting further."""
        for part in (self._finder, self._scraper, self._gpu):
            part.job.stop()
        if self._receiver:
            self._receiver.close()
            self._receiver = None
        for record in self._join.drain():
            self._queue(record)
        return [self._finish_oldest() for _ in range(len(self._pending))]

    def _has_metrics(self) -> bool:
        engine = self._finder.engine
        return engine is None or adapter_for(engine.name).series is not None

    def _awaits_scrape(self, record: Record) -> bool:
        return not self._scraper.trouble and self._scraper.history.awaits_scrape(record)

    def _queue(self, record: Record) -> None:
        size = weight(record) if self._pending or self._awaits_scrape(record) else 0
        self._pending.append((record, size, time.monotonic() + WINDOW_WAIT_S))
        self._pending_bytes += size

    def _finish_oldest(self) -> Record:
        record, size, _ = self._pending.popleft()
        self._pending_bytes -= size
        self._scraper.history.annotate(record)
        self._gpu.annotate(record)
        self._advise(record)
        return record

    def _advise(self, record: Record) -> None:
        """Log `doctor`'s advice once for each engine, from its first plain request."""
        name = (record.get("engine") or {}).get("name") or "the engine"
        if self._advised is None or name in self._advised or not self.has_tried_all:
            return
        is_telling = (record.get("endpoint") or "").endswith(_TELLING_ROUTES)
        is_unasked = record.get("stream") and not usage(record) and adapter_for(name).ask_usage
        if not is_telling or is_unasked or is_flagged(record) or has_several_sequences(record):
            return
        self._advised.add(name)
        fields = defaultdict(list)
        for check in check_fields(record, self._settings, self.troubles):
            if check.advice:
                fields[check.advice].append(check.field)
        for advice, names in fields.items():
            log.info("Records lack %s. %s", ", ".join(names), advice)
