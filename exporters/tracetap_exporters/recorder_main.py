"""The recorder process: the loop, the engine's observer and the exporters, put together."""

import gc
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path
from typing import NoReturn, cast

from prometheus_client import CollectorRegistry, Gauge, ProcessCollector, disable_created_metrics

from tracetap_capture.builder import RecordBuilder
from tracetap_capture.engines import EngineInfo
from tracetap_capture.logs import log, log_to_stderr
from tracetap_capture.recorder.channel import METRICS_REQUESTS, Heartbeat, RecorderEnd, Refused, Start, Stop
from tracetap_capture.recorder.exposition import metrics_part
from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.recorder.observer import EngineObserver
from tracetap_capture.recorder.reload import ConfigWatcher, rejection_message, reloaded
from tracetap_capture.recorder.service import Recorder
from tracetap_capture.scrub import RULES_VERSION
from tracetap_capture.settings import Settings
from tracetap_capture.settings.fallback import without_text
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_exporters.live import LiveTail
from tracetap_exporters.prometheus import PrometheusExporter
from tracetap_exporters.segments import SegmentWriter
from tracetap_exporters.table import ExporterContext, Exporters
from tracetap_record.errors import TracetapError, describe_bug
from tracetap_record.keys import load_keys
from tracetap_store.access import keep_new_files_private
from tracetap_store.manifest import EngineFacts, Manifest

FIRST_LOOK_S = 1.0  # Readiness waits this long to learn which engine is there.
CLOSE_S = 60.0  # The time allowed for closing everything except the upload, which has its own setting.
METRICS_SEND_S = 2.0
HELD_LOG_LINES = 100


class RecorderApp:
    """Everything in the process. Building it raises TracetapError for a setting that cannot work."""

    def __init__(self, channel: RecorderEnd, start: Start) -> None:
        self._channel, self._instance = channel, start.instance
        self._ledger = RecorderLedger(channel.send)
        self._registry = CollectorRegistry()
        ProcessCollector(namespace="tracetap_recorder", registry=self._registry)
        settings = start.settings
        watcher = ConfigWatcher(start.config_path, start.flags, settings) if start.config_path else None
        self._close_s = CLOSE_S + settings.s3_shutdown_seconds

        observer = EngineObserver(settings, self._registry)
        observer.start()
        look_ends = time.monotonic() + FIRST_LOOK_S
        self._housekeeper = Housekeeper(settings, self._registry, self._ledger)
        self._housekeeper.start()
        self._keys = load_keys(settings.secret)
        self._builder, settings, is_valid = self._new_builder(start)

        self._exporters = Exporters(
            ExporterContext(
                settings, start.instance, self._registry, self._ledger, self._housekeeper, start.first_segment
            )
        )
        if self._exporters.errors and start.is_first and not settings.fail_open:
            raise self._exporters.errors[0]
        self._writer = cast(SegmentWriter, self._exporters["segments"])
        self._live = cast(LiveTail, self._exporters["live"])
        self._observer, self._applied = observer, cast(Settings | None, None)
        observer.wait_for_engine(look_ends)
        self._recorder = Recorder(
            settings=settings,
            channel=channel,
            ledger=self._ledger,
            builder=self._builder,
            observer=observer,
            watcher=watcher,
            exporters=self._exporters,
            on_left_out=cast(PrometheusExporter, self._exporters["prometheus"]).count,
            on_change=self._on_change,
        )
        self._recorder.config_is_valid = is_valid
        Gauge("tracetap_config_valid", "0 while settings are invalid.", registry=self._registry).set_function(
            lambda: self._recorder.config_is_valid and not self._exporters.errors
        )
        if watcher:
            watcher.keeps_retrying = settings.fail_open and not is_valid
            watcher.start()

    def run(self) -> None:
        threading.Thread(target=self._serve_admin_port, name="admin", daemon=True).start()
        gc.freeze()
        _yield_to_the_proxy()
        if not self._recorder.run():
            self._writer.mark_incomplete()
        self._channel.send(Heartbeat(busy_s=self._close_s))
        self._recorder.flush()
        self._housekeeper.close()
        self._exporters.close()
        self._ledger.report()
        self._channel.send(Stop())

    def _new_builder(self, start: Start) -> tuple[RecordBuilder, Settings, bool]:
        """Return the builder, its settings, and whether those are the ones that the config asks for.

        An edit that was made while no recorder ran applies before the first capture is taken.
        """
        settings = start.settings
        try:
            if start.config_path:
                settings = reloaded(settings, start.config_path, start.flags, may_be_empty=start.is_first)
            return RecordBuilder(settings, self._keys, start.instance), settings, True
        except TracetapError as error:
            if start.is_first and not settings.fail_open:
                raise
            log.error(rejection_message(settings), error)
            settings = without_text(settings) if settings.fail_open else start.settings
            return RecordBuilder(settings, self._keys, start.instance), settings, False

    def _on_change(self, settings: Settings, engine: EngineInfo | None) -> None:
        if settings is not self._applied:
            self._applied, self._close_s = settings, CLOSE_S + settings.s3_shutdown_seconds
            self._observer.reconfigure(settings)
            self._housekeeper.reconfigure(settings)
            self._exporters.reconfigure(settings)
            for error in self._exporters.errors:
                log.error("An exporter is off. %s", error)
        facts = (
            EngineFacts(name=engine.name, version=engine.version, settings=engine.settings)
            if engine
            else None
        )
        self._writer.describe(
            Manifest(
                instance=self._instance,
                content=settings.content,
                sample_rate=settings.sample_rate,
                key_id=self._keys.key_id,
                tokenizer=self._builder.tokenizer_name,
                scrub_rules_version=RULES_VERSION,
                engine=facts,
            )
        )

    def _serve_admin_port(self) -> None:
        for connection, head in self._channel.connections():
            if head not in METRICS_REQUESTS:
                self._live.serve(connection, head)
                continue
            with connection, suppress(OSError):
                connection.settimeout(METRICS_SEND_S)
                connection.sendall(metrics_part(self._registry, bool(METRICS_REQUESTS.index(head))) + b"\0")
        # The proxy and its watchdog have gone. The alarm ends this process even if its loop hangs.
        signal.alarm(round(self._close_s))


def _yield_to_the_proxy() -> None:
    if sys.platform == "linux":  # Get a fair share of the CPU, but never preempt the proxy.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    with suppress(OSError):  # Where memory runs out, Linux should kill this process and not the proxy.
        Path("/proc/self/oom_score_adj").write_text("1000")


@contextmanager
def _log_held_back() -> Iterator[None]:
    """Buffer the log during start-up, so that a refused start prints only its reason."""
    root = logging.getLogger()
    (stderr,) = root.handlers
    held = MemoryHandler(HELD_LOG_LINES, target=stderr)
    root.handlers = [held]
    try:
        yield
    finally:
        root.handlers = [stderr]
    held.flush()


def _die(error: BaseException | None) -> NoReturn:
    """Exit when any thread dies, so that the proxy restarts the recorder and no loss goes unnoticed.

    Python's own traceback would print the exception's message, which may quote a user's text.
    """
    log.error("A bug in the recorder: %s.", describe_bug(error) if error else "unknown")
    os._exit(1)


def main() -> NoReturn:
    keep_new_files_private()
    log_to_stderr()
    sys.excepthook = lambda _, error, __: _die(error)
    threading.excepthook = lambda hook: _die(hook.exc_value)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    channel = RecorderEnd(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:]))
    try:
        while (start := channel.receive()) is None:
            pass
        assert isinstance(start, Start)
        with _log_held_back():
            app = RecorderApp(channel, start)
    except TracetapError as error:
        channel.send(Refused(str(error)))
    except (EOFError, ConnectionError):
        pass  # The proxy gave up first.
    else:
        app.run()
    # Everything is closed or past its deadline. A normal exit would wait again for stuck threads.
    os._exit(0)


if __name__ == "__main__":
    main()
