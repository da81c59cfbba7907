"""Which of the engine's fields a record got, and what would add the rest."""

from dataclasses import dataclass

from tracetap_capture.engines.adapter import Adapter
from tracetap_capture.engines.series import GAUGES, PHASES
from tracetap_capture.engines.table import adapter_for
from tracetap_capture.settings.engine import EngineSettings
from tracetap_record.fields import lookup, server_metrics, usage
from tracetap_record.record import Record

TIMINGS = (*PHASES, "ttft_ms")
COUNTS = ("prompt_tokens", "completion_tokens", "cached_tokens")
USUAL_OTLP_ADDRESS = "127.0.0.1:4318"
_UNRECOGNISED = "The engine was not recognised. If it is one that tracetap knows, name it with --engine."


@dataclass(frozen=True, slots=True)
class FieldCheck:
    field: str
    filled: bool
    source: str | None = None
    value: object = None
    advice: str | None = None  # None for a missing field: this engine cannot report it


@dataclass(frozen=True, slots=True)
class Troubles:
    """Why the sidecar's own readings fail, each as a cause and a fix."""

    scrape: str | None = None
    gpu: str | None = None
    lacks_series: bool = False  # The engine answers, but not with its metrics.


def check_fields(record: Record, settings: EngineSettings, troubles: Troubles) -> list[FieldCheck]:
    """The record should be of a plain chat request that succeeded."""
    adapter = adapter_for(lookup(record, "engine.name"))
    metrics = server_metrics(record)
    sources = dict.fromkeys(COUNTS, adapter.source) | (metrics.get("source") or {})
    declared = record.get("model_version") == settings.model_version
    sources["model_version"] = "declared" if declared else "discovered"
    values = {**usage(record), **metrics, "model_version": record.get("model_version")}
    load_advice = adapter.fix_hints.get("load", troubles.scrape) if troubles.lacks_series else troubles.scrape
    fix_hints = {
        **dict.fromkeys(TIMINGS, _timings_hint(adapter, settings)),
        **dict.fromkeys(COUNTS, None),
        **dict.fromkeys(("cached_tokens", "kv_cache_hit_ratio"), adapter.fix_hints.get("cached_tokens")),
        **{name: load_advice if _is_scraped(name, adapter) else None for name in (*GAUGES, "window")},
        "gpu_util": troubles.gpu,
        "scheduler": "Declare the engine's policy with tracetap's --scheduler.",
        "model_version": "Declare the model's snapshot with tracetap's --model-version.",
    }
    return [
        FieldCheck(name, False, advice=hint)
        if values.get(name) is None
        else FieldCheck(name, True, sources.get(name), values[name])
        for name, hint in fix_hints.items()
    ]


def _is_scraped(name: str, adapter: Adapter) -> bool:
    role = "queue_delay_ms" if name == "window" else name
    return role in adapter.series.roles if adapter.series else adapter.name == Adapter.name


def _timings_hint(adapter: Adapter, settings: EngineSettings) -> str | None:
    if adapter.name == Adapter.name:
        return _UNRECOGNISED
    in_reply, spans = adapter.fix_hints.get("timings"), adapter.fix_hints.get("spans")
    if not spans:
        return in_reply
    address = settings.otlp_listen or USUAL_OTLP_ADDRESS
    spans = spans.format(otlp=address if address[0] != ":" else f"127.0.0.1{address}")
    spans += "." if settings.otlp_listen else f", and tracetap with --otlp-listen {address}."
    return f"{in_reply} Or {spans}" if in_reply else spans[0].upper() + spans[1:]
