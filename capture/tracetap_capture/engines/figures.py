"""Writing an engine's figures into a record, each with its source."""

from typing import Any, cast

from tracetap_capture.engines.adapter import PHASES_OF_ROLE, Figures
from tracetap_capture.engines.series import PHASES
from tracetap_record.fields import api_traits, server_metrics, usage
from tracetap_record.record import Record, ServerMetrics


def put(record: Record, source: str, **values: Any) -> None:
    """Fill fields of `server_metrics`. A field that already has a value keeps it."""
    metrics = cast(dict[str, Any], server_metrics(record))
    for name, value in values.items():
        if value is not None and metrics.get(name) is None:
            metrics[name] = value
            metrics["source"] = (metrics.get("source") or {}) | {name: source}
            record["server_metrics"] = cast(ServerMetrics, metrics)


def role_of(record: Record) -> str | None:
    return (record.get("engine") or {}).get("role")


def phases_of(role: str | None) -> tuple[str, ...]:
    return PHASES_OF_ROLE.get(role, PHASES)


def timings_of(role: str | None) -> tuple[str, ...]:
    """The timings that a worker can know. A decode worker's time to first token may omit the prefill."""
    return phases_of(role) if role == "decode" else (*phases_of(role), "ttft_ms")


def lacks_timings(record: Record) -> bool:
    return any(server_metrics(record).get(phase) is None for phase in phases_of(role_of(record)))


def has_all_phases(figures: Figures, record: Record) -> bool:
    phases = phases_of(role_of(record) or figures.role)
    return not figures.is_partial and all(getattr(figures, phase) is not None for phase in phases)


def has_several_sequences(record: Record) -> bool:
    """Whether the request has several prompts or choices. Engines report timings for only one sequence."""
    return (
        bool(record.get("batch"))
        or (not api_traits(record).generates and len(record.get("messages") or ()) > 1)  # older records
        or bool((record.get("completion") or {}).get("other_choices"))
        or ((record.get("sampling") or {}).get("n") or 1) > 1
    )


def apply_figures(record: Record, figures: Figures, source: str) -> None:
    if figures.role and not role_of(record):
        record["engine"] = {**(record.get("engine") or {}), "role": figures.role}
    for name in (*timings_of(role_of(record)), "kv_transfer_ms", "frontend_wait_ms"):
        put(record, "derived" if name in figures.derived else source, **{name: getattr(figures, name)})
    metrics = server_metrics(record)
    queue_ms, prefill_ms = metrics.get("queue_delay_ms"), metrics.get("prefill_dur_ms")
    if queue_ms is not None and prefill_ms is not None:
        summed = "simulated" if source == "simulated" else "derived"
        put(record, summed, ttft_ms=round(queue_ms + prefill_ms, 3))
    _complete_usage(record, figures)
    prompt, cached = usage(record).get("prompt_tokens"), usage(record).get("cached_tokens")
    if cached is not None:
        ratio = round(cached / prompt, 6) if prompt and cached <= prompt else None
        put(record, source, cache_hit=cached > 0, kv_cache_hit_ratio=ratio)


def _complete_usage(record: Record, figures: Figures) -> None:
    counts = usage(record)
    for name in ("prompt_tokens", "completion_tokens", "cached_tokens"):
        if counts.get(name) is None and (value := getattr(figures, name)) is not None:
            counts[name] = value
    prompt, output = counts.get("prompt_tokens"), counts.get("completion_tokens")
    if counts.get("total_tokens") is None and prompt is not None and output is not None:
        counts["total_tokens"] = prompt + output
    if counts:
        record["completion"] = record.get("completion") or {}
        record["completion"]["usage"] = counts  # type: ignore[index]
