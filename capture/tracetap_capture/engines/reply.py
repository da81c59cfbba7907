"""Filling a record with what a reply says about the engine that wrote it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tracetap_capture.engines.adapter import Adapter, Declared, EngineInfo, EngineReply, Figures, Split
from tracetap_capture.engines.figures import apply_figures, has_several_sequences, put
from tracetap_capture.engines.table import ADAPTERS, adapter_for, from_fingerprint
from tracetap_capture.exchange import Exchange
from tracetap_record.fields import add_flag, timing, usage
from tracetap_record.keys import Keys
from tracetap_record.record import Record
from tracetap_record.values import label


def apply_reply(
    record: Record,
    exchange: Exchange,
    extras: Mapping[str, Any],
    engine: EngineInfo | None,
    declared: Declared,
    request_fields: Mapping[str, Any],
    keys: Keys,
) -> None:
    """Fill `engine`, `model_version`, `server_metrics` and token counts from the engine's own fields.

    `engine` is what discovery found. The reply takes precedence, because the engine may have been replaced
    since, and a gateway may lead to several. The record must already have `timing` and `completion`.
    """
    streamed, first_output_ms = bool(record.get("stream")), timing(record).get("ttft_ms")
    reply = EngineReply(exchange, extras, request_fields, engine, streamed, first_output_ms)
    fingerprint = label(extras.get("system_fingerprint"))
    engine = _identify(reply, from_fingerprint(fingerprint), engine)
    reply, adapter = replace(reply, engine=engine), adapter_for(engine)
    figures = Figures() if has_several_sequences(record) else adapter.read_reply(reply)
    split = _split(record, reply, adapter, declared)

    local_host = None if engine and engine.is_frontend else declared.local_host
    record["engine"] = {
        "name": engine.name if engine else None,
        "version": engine.version if engine else None,
        "replica": figures.replica or declared.replica or local_host,
        "fingerprint": fingerprint,
    }
    if split.role:
        record["engine"]["role"] = split.role  # type: ignore[index]
    if split.key:
        record["engine"]["split_id"] = keys.hash("split", split.key)  # type: ignore[index]
    if (counts := usage(record)).get("prompt_tokens") is not None:
        is_inflated = split.role == "decode" and not split.has_real_cached_count
        cached = adapter.cached_tokens(reply, counts.get("cached_tokens"))
        counts["cached_tokens"] = None if is_inflated else cached
    apply_figures(record, figures, adapter.source)
    if adapter.is_simulated:
        add_flag(record, "simulated_engine")

    record["model_version"] = (
        figures.model_version or _snapshot(record, extras, engine) or declared.model_version
    )
    if engine:
        put(record, "simulated" if adapter.is_simulated else "discovered", scheduler=engine.scheduler)
    put(record, "declared", scheduler=declared.scheduler)


def _identify(reply: EngineReply, signed: EngineInfo | None, found: EngineInfo | None) -> EngineInfo | None:
    """`signed` is the engine named by the reply's fingerprint, and `found` the one discovered earlier."""
    if found and found.is_frontend:  # Its replies may look like those of the engines behind it.
        return found
    if signed and found and signed.name == found.name:
        return found if signed.version in (None, found.version) else replace(found, version=signed.version)
    if signed:
        return signed
    writer = next((adapter for adapter in ADAPTERS.values() if adapter.matches_reply(reply)), None)
    if writer is None or isinstance(adapter_for(found), type(writer)):
        return found
    return writer.info()


def _split(record: Record, reply: EngineReply, adapter: Adapter, declared: Declared) -> Split:
    if reply.engine and reply.engine.is_frontend:  # A frontend sees the whole request.
        return Split()
    split = adapter.read_split(reply)
    role = split.role or (reply.engine and reply.engine.role) or declared.role
    # Totals leave prefill halves out, so a request that generated a whole reply must never be marked as one.
    if role == "prefill" and (usage(record).get("completion_tokens") or 0) > _sequences(record):
        role = None
    return replace(split, role=role) if role else Split()


def _sequences(record: Record) -> int:
    return 1 + len((record.get("completion") or {}).get("other_choices") or ())


def _snapshot(record: Record, extras: Mapping[str, Any], engine: EngineInfo | None) -> str | None:
    asked = record.get("model") or ""
    if engine and engine.models:
        # Some engines answer to any model name, so prefer the name in the reply.
        served = extras.get("model")
        name = served if isinstance(served, str) and served in engine.models else asked
        return engine.models.get(name)
    # Hosted APIs answer a request for `gpt-4o` as `gpt-4o-2024-08-06`.
    served = label(extras.get("model")) or ""
    return served if asked and served.startswith(f"{asked}-") else None
