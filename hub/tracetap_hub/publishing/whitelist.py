"""The fields that each tier publishes. A field that is not listed here stays private, at any depth."""

from typing import Any, cast

from tracetap_record.fields import FAULT_FLAGS
from tracetap_record.record import Record

type Fields = dict[str, "Fields | None"]  # None stands for a plain value, or a list of them.

_FREE_JSON: Fields = {}  # A tool's schema is the client's text: it has no fields to list, and is scrubbed.
_FLAGS = FAULT_FLAGS | {
    *("outlier_long", "outlier_long_output", "outlier_slow", "partial_history", "scrub_failed"),
    *("simulated_arrival", "simulated_engine", "relative_time", "outlier_in_source", "generated_prompt"),
}


def _plain(names: str) -> Fields:
    return dict.fromkeys(names.split())


_SAMPLING = _plain(
    "max_tokens min_tokens temperature top_p top_k min_p n frequency_penalty presence_penalty "
    "repetition_penalty priority ignore_eos parallel_tool_calls tool_choice response_format reasoning_effort "
    "response_strict grammar_type thinking thinking_budget"
)
_USAGE = _plain("prompt_tokens completion_tokens total_tokens reasoning_tokens")
_PREFIX = _plain("scheme unit block_size hashes reply_hashes length")
_TOOL_CALL: Fields = {**_plain("id type tool_type namespace"), "function": _plain("name arguments")}
_CHOICE: Fields = {**_plain("finish_reason content reasoning size"), "tool_calls": _TOOL_CALL}
_ENGINE_FIGURES = _plain(
    "scheduler queue_delay_ms prefill_dur_ms decode_dur_ms ttft_ms cache_hit kv_cache_hit_ratio gpu_util "
    "gpu_samples gpu_age_ms running waiting kv_cache_usage kv_transfer_ms frontend_wait_ms"
)

# The fields of a request without its text. No tier has `labels`, which name teams and customers.
LOAD: Fields = {
    **_plain("schema_version request_id origin timestamp arrival_order offset_ms session_id"),
    **_plain("scenario model model_version endpoint stream status flags"),
    **_plain("parent_session_id reply_id previous_reply_id api compaction"),
    "batch": _plain("unit prompt_lengths"),
    "sampling": _SAMPLING,
    "completion": {"finish_reason": None, "usage": _USAGE},
    "error": _plain("kind"),
    "engine": _plain("role"),  # Without it, both halves of a split request would be counted.
    "prefix": _PREFIX,
    "recount": _plain("tokenizer prompt_tokens completion_tokens"),
    "estimate": _plain("prompt_tokens completion_tokens"),
}
# No cached tokens and no timings: either tells a reader that a guess was in the engine's cache.
REGISTERED: Fields = LOAD | {
    "client": _plain("region sdk_version api_key_hash user_hash"),
    "sampling": _SAMPLING
    | _plain("stop tool_name grammar")
    | {"response_schema": _FREE_JSON, "chat_template_kwargs": _FREE_JSON},
    "messages": {
        **_plain("role name reasoning tool_call_id size"),
        "content": _plain("type text size hash width height"),
        "tool_calls": _TOOL_CALL,
    },
    "tools": {
        **_plain("type size tool_type namespace namespace_description"),
        "format": _FREE_JSON,
        "function": {**_plain("name description strict"), "parameters": _FREE_JSON},
    },
    "completion": _CHOICE | {"usage": _USAGE, "other_choices": _CHOICE},
}
# An open trace or generated load, with the measurements from its replay.
PUBLIC: Fields = LOAD | {
    "completion": {"finish_reason": None, "usage": _USAGE | _plain("cached_tokens cache_write_tokens")},
    "engine": _plain("name version role"),
    "timing": _plain("ttft_ms e2e_ms itl_p50_ms itl_p99_ms itl_max_ms send_lag_ms turn_wait_ms"),
    "server_metrics": _ENGINE_FIGURES | {"source": _ENGINE_FIGURES},
}


def only(fields: Fields, record: Record) -> Record:
    """A copy with nothing but these fields."""
    copy = cast(Record, _picked(fields, record))
    if flags := [flag for flag in copy.pop("flags", None) or () if flag in _FLAGS]:
        copy["flags"] = flags
    return copy


def _picked(fields: Fields | None, value: Any) -> Any:
    if fields is _FREE_JSON:
        return value
    if isinstance(value, list):
        return [_picked(fields, item) for item in value]
    if not isinstance(value, dict):
        return value
    listed = fields or {}
    return {
        name: _picked(inner, value[name]) for name, inner in listed.items() if value.get(name) is not None
    }
