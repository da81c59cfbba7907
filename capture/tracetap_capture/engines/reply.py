"""What a reply tells of the engine that wrote it."""

import socket
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from tracetap_capture.engines.adapter import Answer, EngineInfo, Figures
from tracetap_capture.engines.figures import apply_figures, has_several_sequences, put
from tracetap_capture.engines.simulated import Simulated
from tracetap_capture.engines.table import ADAPTERS, adapter_for, from_fingerprint
from tracetap_capture.exchange import Exchange
from tracetap_capture.settings import Settings
from tracetap_capture.settings.section import is_local
from tracetap_record.fields import add_flag, timing, usage
from tracetap_record.record import Record
from tracetap_record.values import label


def apply_reply(
    record: Record,
    exchange: Exchange,
    extras: Mapping[str, Any],
    engine: EngineInfo | None,
    settings: Settings | None = None,
) -> None:
    """Fill `engine`, `model_version`, `server_metrics` and the counts that only engines' own fields give.

    `engine` is what discovery found. The reply outranks it: the engine may have been replaced since, and
    a gateway may lead to several. The record's `timing` and `completion` must be there already.
    """
    answer = Answer(exchange, extras, timing(record).get("ttft_ms"))
    fingerprint = label(extras.get("system_fingerprint"))
    engine = _identify(answer, from_fingerprint(fingerprint), engine)
    adapter = adapter_for(engine.name if engine else None)
    figures = Figures() if has_several_sequences(record) else adapter.read_reply(answer)
    if not adapter.counts_cached and usage(record).get("cached_tokens") == 0:
        usage(record)["cached_tokens"] = None
    apply_figures(record, figures, adapter.source)
    if isinstance(adapter, Simulated):
        add_flag(record, "simulated_engine")

    record["engine"] = {
        "name": engine.name if engine else None,
        "version": engine.version if engine else None,
        "replica": (settings.replica or _local_host(settings.upstream)) if settings else None,
        "fingerprint": fingerprint,
    }
    record["model_version"] = figures.model_version or _snapshot(record, extras, engine)
    if engine:
        put(
            record,
            "simulated" if isinstance(adapter, Simulated) else "discovered",
            scheduler=engine.scheduler,
        )
    if settings:
        put(record, "declared", scheduler=settings.scheduler)
        record["model_version"] = record["model_version"] or settings.model_version


@cache
def _local_host(upstream: str) -> str | None:
    """A remote address may stand for many replicas, so it names none."""
    return socket.gethostname() if is_local(upstream) else None


def _identify(answer: Answer, signed: EngineInfo | None, found: EngineInfo | None) -> EngineInfo | None:
    if signed and found and signed.name == found.name:
        return found if signed.version in (None, found.version) else replace(found, version=signed.version)
    if signed:
        return signed
    writer = next((adapter for adapter in ADAPTERS.values() if adapter.matches_reply(answer)), None)
    if writer is None and answer.exchange.reply_headers.get("server") == "llama.cpp":
        writer = ADAPTERS["llama.cpp"]
    if writer is None or (found and isinstance(adapter_for(found.name), type(writer))):
        return found
    return writer.info()


def _snapshot(record: Record, extras: Mapping[str, Any], engine: EngineInfo | None) -> str | None:
    asked = record.get("model") or ""
    if engine and engine.models:
        # llama.cpp answers to any name, so the name in the reply counts first.
        served = extras.get("model")
        name = served if isinstance(served, str) and served in engine.models else asked
        return engine.models.get(name)
    # Hosted APIs answer `gpt-4o` as `gpt-4o-2024-08-06`.
    served = label(extras.get("model")) or ""
    return served if asked and served.startswith(f"{asked}-") else None
