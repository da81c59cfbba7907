"""The recorder's main loop: it takes exchanges and exports records. No input can make it exit."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import orjson
import zstandard

from tracetap_capture.builder import RecordBuilder
from tracetap_capture.engines import EngineInfo
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.exchange import Exchange
from tracetap_capture.recorder.channel import (
    Configured,
    Heartbeat,
    LongExchange,
    Order,
    RecorderEnd,
    ReplyLost,
    ReplyPiece,
    Stop,
)
from tracetap_capture.recorder.exporter import Exporter
from tracetap_capture.recorder.ledger import Counted, RecorderLedger
from tracetap_capture.recorder.observer import EngineObserver
from tracetap_capture.recorder.open_replies import OpenReplies
from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_capture.recorder.reload import ConfigWatcher, rejection_message
from tracetap_capture.recorder.totals import ManifestTotals
from tracetap_capture.scrub import drop_text
from tracetap_capture.selection import LeftOut
from tracetap_capture.settings import Settings
from tracetap_record.errors import TracetapError, describe_bug
from tracetap_record.record import Record

log = logging.getLogger(__name__)

POLL_S = 0.05  # How often to check for records whose join has finished.
BEAT_S = 0.2
LARGE_BYTES = 64 * 2**10  # Before an exchange of this size, the watchdog is asked for more time:
BUSY_S_PER_BYTE = 5 / 2**20  # several times what the slowest step, a tokenizer, needs.
SET_UP_S = 60.0  # Compiling rules is slow too, and the first record may load what the others reuse.


class Recorder:
    def __init__(
        self,
        *,
        settings: Settings,
        channel: RecorderEnd,
        ledger: RecorderLedger,
        builder: RecordBuilder,
        observer: EngineObserver,
        watcher: ConfigWatcher | None,
        exporters: Iterable[Exporter],
        on_left_out: Callable[[Record, str], None],
        on_change: Callable[[Settings, EngineInfo | None], None],
    ) -> None:
        """`on_change` is called with the settings and the engine before the first record that uses them."""
        self._settings, self._channel, self._ledger = settings, channel, ledger
        self._builder, self._observer, self._watcher = builder, observer, watcher
        self._exporters, self._on_change = exporters, on_change
        self._on_left_out, self._totals = on_left_out, ManifestTotals(ledger)
        self.config_is_valid = True
        self._engine = observer.engine
        self._joining: dict[str, bool] = {}  # For each record that the observer holds: whether it has text.
        self._next_beat, self._is_warm = 0.0, False
        self._no_text_before = 0.0  # A request that arrived under `content: none` never gets its text stored.
        self._open_replies = OpenReplies()
        self._limited_log = RateLimitedLog(log)

    def run(self) -> bool:
        """Record until the proxy ends. Return whether it stopped in good order, with every count sent."""
        self._on_change(self._settings, self._engine)
        self._beat()
        self._channel.send(Configured(self._settings))
        try:
            while self._turn():
                pass
        except (EOFError, ConnectionError):
            return False
        return True

    def flush(self) -> None:
        """Export the records that are still waiting for the engine's figures."""
        with self._guard("observer"):
            self._export(self._observer.close())
        if self._joining:
            self._ledger.count("lost", "bug", len(self._joining))

    def _turn(self) -> bool:
        order = self._channel.receive(POLL_S if self._joining else BEAT_S)
        if self._watcher and self._watcher.edited:
            with self._guard("reload"):
                self._reload(self._watcher)
            self._beat()
        if self._observer.engine != self._engine:
            self._engine = self._observer.engine
            self._on_change(self._settings, self._engine)
            self._beat()
        if order:
            self._handle(order)
        with self._guard("observer"):
            self._export(self._observer.ready())
        if time.monotonic() >= self._next_beat:
            self._beat()
        return not isinstance(order, Stop)

    def _handle(self, order: Order) -> None:
        match order:
            case ReplyPiece():
                # After a bug, the record is made from the reply's first and last pieces.
                with self._guard("reply_parser"):
                    self._add_piece(order)
            case Exchange():
                self._record(order)
            case LongExchange():
                self._record(order.exchange, order)
                self._open_replies.forget(order.exchange.arrival_order)
            case ReplyLost():
                self._open_replies.forget(order.arrival_order)
            case Counted():
                self._ledger.carry(order.tally)

    def _add_piece(self, piece: ReplyPiece) -> None:
        if (size := self._open_replies.work_bytes(piece, self._settings)) > LARGE_BYTES:
            self._beat(busy_s=size * BUSY_S_PER_BYTE)
        self._open_replies.add(piece, self._settings)

    def _record(self, exchange: Exchange, long: LongExchange | None = None) -> None:
        if not self._settings.capture:
            self._ledger.count("left_out", "capture_off")
            return
        if exchange.is_body_packed:
            exchange.request_body = zstandard.decompress(exchange.request_body)
            exchange.is_body_packed = False
        if (size := self._work_bytes(exchange)) > LARGE_BYTES or not self._is_warm:
            self._beat(busy_s=size * BUSY_S_PER_BYTE + (0 if self._is_warm else SET_UP_S))
        try:
            reply = self._open_replies.finish(long, self._settings) if long else None
            built = self._builder.build(exchange, self._engine, reply)
        except Exception as error:
            self._note_bug("builder", error)
            self._ledger.count("lost", "bug")
            return
        if isinstance(built, LeftOut):
            if built.summary:
                with self._guard("totals"):
                    self._totals.add(built.summary, built.reason)
                    self._on_left_out(built.summary, built.reason)
            self._ledger.count("left_out", built.reason)
            if built.reason == "noise" and built.rule:
                self._ledger.count("noise", built.rule)
            return
        self._is_warm = True
        if "text_dropped" in (built.get("flags") or ()):
            self._ledger.count("text_dropped")
            self._limited_log.error("text", "Storing records without their text. See tracetap_buffer_bytes.")
        if exchange.arrived_at < self._no_text_before:
            drop_text(built)
        self._joining[built["request_id"]] = self._settings.content != "none"
        try:
            self._observer.offer(built)
        except Exception as error:
            self._note_bug("observer", error)
            self._export([built])  # It is scrubbed and complete, apart from the engine's load.

    def _work_bytes(self, exchange: Exchange) -> int:
        if "content-encoding" in exchange.request_headers or "content-encoding" in exchange.reply_headers:
            return self._settings.max_body_bytes  # It may inflate to that.
        parsed_bytes = self._open_replies.size_of(exchange.arrival_order)
        return len(exchange.request_body) + sum(map(len, exchange.chunks)) + parsed_bytes

    def _export(self, records: list[Record]) -> None:
        for record in records:
            if (has_text := self._joining.pop(record["request_id"], None)) is None:
                continue  # Exported already, when the observer failed.
            try:
                if has_text and self._settings.content == "none":
                    drop_text(record)  # `content: none` was set while the record waited.
                line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
            except Exception as error:
                self._note_bug("encoder", error)
                self._ledger.count("lost", "bug")
                continue
            with self._guard("totals"):
                self._totals.add(record)
            for exporter in self._exporters:
                with self._guard(exporter.name):
                    exporter.export(record, line)

    def _reload(self, watcher: ConfigWatcher) -> None:
        self._beat(busy_s=SET_UP_S)
        try:
            if (settings := watcher.take_edit(self._settings)) is None:
                return
            self._builder.reconfigure(settings)
        except TracetapError as error:
            self.config_is_valid, watcher.keeps_retrying = False, self._settings.fail_open
            log.error(rejection_message(self._settings), error)
            if self._settings.fail_open:  # The edit may have been meant to remove more from the text.
                self._apply(self._settings.model_copy(update={"content": "none"}))
                self._no_text_before = math.inf
            self._ledger.count("reload", "rejected")
            return
        self.config_is_valid, watcher.keeps_retrying = True, False
        self._apply(settings)
        self._ledger.count("reload", "applied")
        log.info(
            "Reloaded the config: capture %s, content %s, sample_rate %g.",
            "on" if settings.capture else "off",
            settings.content,
            settings.sample_rate,
        )

    def _apply(self, settings: Settings) -> None:
        if self._settings.content == "none":
            self._no_text_before = time.time()
        self._settings = settings
        self._on_change(settings, self._engine)
        self._channel.send(Configured(settings))

    def _beat(self, busy_s: float = 0.0) -> None:
        self._ledger.report()
        self._channel.send(Heartbeat(adapter_for(self._engine).asks, busy_s))
        # Send a heartbeat right after the slow step, to restore the normal timeout.
        self._next_beat = 0.0 if busy_s else time.monotonic() + BEAT_S

    @contextmanager
    def _guard(self, place: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._note_bug(place, error)

    def _note_bug(self, place: str, error: Exception) -> None:
        self._ledger.count("bug", place)
        self._limited_log.error(place, "A bug in the %s: %s.", place, describe_bug(error))
