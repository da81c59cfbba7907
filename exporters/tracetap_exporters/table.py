"""The table of exporters. To add one, write a module with `create(context)` and add a row here."""

import importlib
import os
from collections.abc import Callable
from dataclasses import dataclass

from prometheus_client import CollectorRegistry

from tracetap_capture.recorder.exporter import Exporter
from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.settings import Settings
from tracetap_exporters.housekeeping import Housekeeper


@dataclass(frozen=True)
class ExporterContext:
    """What the recorder process offers to an exporter."""

    settings: Settings
    instance: str
    registry: CollectorRegistry
    ledger: RecorderLedger
    housekeeper: Housekeeper
    first_segment: int


def _wants_otlp(_: Settings) -> bool:
    """The standard variables decide. Without an endpoint nothing is sent, not even to the SDK's default."""
    variables = os.environ
    return (
        bool(
            variables.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
            or variables.get("OTEL_EXPORTER_OTLP_ENDPOINT")
        )
        and variables.get("OTEL_SDK_DISABLED", "").lower() != "true"
        and variables.get("OTEL_TRACES_EXPORTER", "").lower() != "none"
    )


# Each module of this package that is an exporter, and when it is used. They are closed in this order,
# so `s3` finds the last segment.
EXPORTERS: dict[str, Callable[[Settings], bool]] = {
    "segments": lambda _: True,
    "live": lambda _: True,
    "prometheus": lambda _: True,
    "s3": lambda settings: bool(settings.s3_url),
    "otlp": _wants_otlp,
}


def create_exporters(context: ExporterContext) -> dict[str, Exporter]:
    """An exporter that is not used is not imported, because its libraries cost time and memory."""
    return {
        name: importlib.import_module(f"{__package__}.{name}").create(context)
        for name, is_used in EXPORTERS.items()
        if is_used(context.settings)
    }
