"""The table of exporters. To add one, write a module with `create(context)` and add a row here."""

import importlib
import logging
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from prometheus_client import CollectorRegistry

from tracetap_capture.recorder.exporter import Exporter
from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.settings import Settings
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_record.errors import TracetapError, describe_bug

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExporterContext:
    """What the recorder process offers to an exporter."""

    settings: Settings
    instance: str
    registry: CollectorRegistry
    ledger: RecorderLedger
    housekeeper: Housekeeper
    first_segment: int


def _otlp_destination(settings: Settings) -> object:
    """The OTLP endpoint, if any. Without one nothing is sent, not even to the SDK's default address."""
    variable = os.environ.get
    if (
        variable("OTEL_SDK_DISABLED", "").lower() == "true"
        or variable("OTEL_TRACES_EXPORTER", "").lower() == "none"
    ):
        return None
    return (
        settings.otlp_endpoint
        or variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        or variable("OTEL_EXPORTER_OTLP_ENDPOINT")
    )


# Each module of this package that is an exporter, and its destination under the given settings. An exporter
# runs while it has a destination, and is replaced when that changes. They are closed in this order, so `s3`
# finds the last segment.
EXPORTERS: dict[str, Callable[[Settings], object]] = {
    "segments": lambda _: True,
    "live": lambda _: True,
    "prometheus": lambda _: True,
    "s3": lambda settings: settings.s3_url and (settings.s3_url, settings.s3_endpoint, settings.s3_region),
    "otlp": _otlp_destination,
}


@dataclass(frozen=True)
class _Running:
    exporter: Exporter
    destination: object
    registry: CollectorRegistry  # Separate, so that the exporter's metrics are removed with it.


class Exporters:
    """The exporters in use. One that is not used is not imported, because its libraries cost memory."""

    def __init__(self, context: ExporterContext) -> None:
        self._context = context
        self._running: dict[str, _Running] = {}
        self.errors: list[TracetapError] = []  # Why exporters that the settings ask for could not start.
        self.reconfigure(context.settings)

    def __iter__(self) -> Iterator[Exporter]:
        return (self[name] for name in EXPORTERS if name in self._running)

    def __getitem__(self, name: str) -> Exporter:
        return self._running[name].exporter

    def reconfigure(self, settings: Settings) -> None:
        errors = []
        for name, destination_of in EXPORTERS.items():
            destination, running = destination_of(settings), self._running.get(name)
            if running and running.destination == destination:
                running.exporter.reconfigure(settings)
                continue
            if running:  # Closing may wait for a destination that is down, and recording must go on.
                self._context.registry.unregister(self._running.pop(name).registry)
                threading.Thread(target=_close, args=[running.exporter], daemon=True).start()
            try:
                if destination:
                    self._start(name, destination, settings)
            except TracetapError as error:
                errors.append(error)
        self.errors = errors

    def close(self) -> None:
        for exporter in self:
            _close(exporter)

    def _start(self, name: str, destination: object, settings: Settings) -> None:
        context = replace(self._context, settings=settings, registry=CollectorRegistry())
        exporter = importlib.import_module(f"{__package__}.{name}").create(context)
        self._running[name] = _Running(exporter, destination, context.registry)
        self._context.registry.register(context.registry)


def _close(exporter: Exporter) -> None:
    try:
        exporter.close()
    except Exception as error:
        log.error("A bug in closing the %s exporter: %s.", exporter.name, describe_bug(error))
