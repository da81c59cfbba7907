"""Which of the engine's fields a record has, and how to get the missing ones."""

from dataclasses import dataclass

from tracetap_capture.engines.adapter import TIMINGS, Adapter
from tracetap_capture.engines.figures import role_of, timings_of
from tracetap_capture.engines.series import GAUGES
from tracetap_capture.engines.table import adapter_for
from tracetap_record.fields import lookup, server_metrics, usage
from tracetap_record.record import Record

COUNTS = ("prompt_tokens", "completion_tokens", "cached_tokens")
USUAL_OTLP_ADDRESS = "127.0.0.1:4318"
UNRECOGNISED = "The engine was not recognised. If it is one that tracetap knows, name it with --engine."


@dataclass(frozen=True, slots=True)
class FieldCheck:
    field: str
    filled: bool
    source: str | None = None
    value: object = None
    advice: str | None = None  # None for a missing field: this engine cannot report it


@dataclass(frozen=True, slots=True)
class Problems:
    """Why the sidecar's own readings fail. Each message gives the cause and the fix."""

    scrape: str | None = None
    gpu: str | None = None


def check_fields(
    record: Record, problems: Problems, otlp_listen: str | None, declared_version: str | None
) -> list[FieldCheck]:
    """Check the record of a plain chat request that succeeded."""
    adapter, role = adapter_for(lookup(record, "engine.name")), role_of(record)
    metrics = server_metrics(record)
    sources = dict.fromkeys(COUNTS, adapter.source) | (metrics.get("source") or {})
    sources["model_version"] = "declared" if record.get("model_version") == declared_version else "discovered"
    values = {**usage(record), **metrics, "model_version": record.get("model_version")}
    possible = set(adapter.timings) & set(timings_of(role))
    cached_hint = None if role == "decode" else adapter.fix_hints.get("cached_tokens")
    fix_hints = {
        **{name: _timings_hint(adapter, otlp_listen) if name in possible else None for name in TIMINGS},
        **dict.fromkeys(COUNTS, None),
        **dict.fromkeys(("cached_tokens", "kv_cache_hit_ratio"), cached_hint),
        **{name: _load_hint(name, adapter, problems) for name in (*GAUGES, "window")},
        "gpu_util": problems.gpu,
        "scheduler": "Declare the engine's scheduling policy with tracetap's --scheduler.",
        "model_version": "Declare the model's snapshot with tracetap's --model-version.",
    }
    return [
        FieldCheck(name, False, advice=hint)
        if values.get(name) is None
        else FieldCheck(name, True, sources.get(name), values[name])
        for name, hint in fix_hints.items()
    ]


def _load_hint(name: str, adapter: Adapter, problems: Problems) -> str | None:
    if not adapter.series:
        return problems.scrape if adapter.name == Adapter.name else adapter.fix_hints.get("load")
    if ("queue_delay_ms" if name == "window" else name) not in adapter.series.names:
        return None
    return problems.scrape


def _timings_hint(adapter: Adapter, otlp_listen: str | None) -> str | None:
    if adapter.name == Adapter.name:
        return UNRECOGNISED
    in_reply, spans = adapter.fix_hints.get("timings"), adapter.fix_hints.get("spans")
    if not spans:
        return in_reply
    address = otlp_listen or USUAL_OTLP_ADDRESS
    spans = spans.format(otlp=address if address[0] != ":" else f"127.0.0.1{address}")
    spans += "." if otlp_listen else f", and tracetap with --otlp-listen {address}."
    return f"{in_reply} Or {spans}" if in_reply else spans[0].upper() + spans[1:]
