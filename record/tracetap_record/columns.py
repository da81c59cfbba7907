"""The columns of the flat row: the names that `--where`, `--by` and `tracetap sql` share.

*Fields* come from the record's types, so a new field gets a name without a change here. Numbers, true or
false values and fixed choices are stored in the derived tables. Text is stored only if it is listed in
`_STORED_TEXT`, so that no conversation text can get there by accident.

*Figures* are worked out from fields. Each has one definition, written for Python in `fields` and for SQL
here; a property test checks that the two agree.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    Literal,
    Required,
    TypeAliasType,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

from tracetap_record import fields
from tracetap_record.record import Ratio, Record

type Kind = Literal["number", "text", "boolean", "time", "list", "map", "any"]

_STORED_TEXT = {
    *("request_id", "trace_id", "otel_trace_id", "instance", "key_id", "replay_of", "timestamp"),
    *("session_id", "parent_session_id", "scenario", "model", "model_version", "endpoint"),
    *("client.region", "client.sdk_version", "client.api_key_hash", "client.user_hash"),
    *("engine.name", "engine.version", "engine.replica", "engine.fingerprint"),
    *("engine.role", "engine.split_id", "error.kind", "server_metrics.scheduler", "prefix.scheme"),
    *("sampling.tool_choice", "sampling.response_format", "sampling.reasoning_effort"),
    *("api", "completion.native_finish_reason", "sampling.thinking", "sampling.grammar_type"),
    *("flags", "labels", "scrubbed"),
}
# A field inside one of these objects is named by the last part of its path, unless that name is taken. Every
# other field is named by its whole path, with underscores for dots.
_SHORT_NAMES = ("", "timing", "completion.usage", "completion", "server_metrics", "client", "sampling")
_NAMES = {
    "engine.replica": "replica",
    "engine.role": "role",
    "engine.split_id": "split_id",
    "timing.ttft_ms": "proxy_ttft_ms",
    "timing.e2e_ms": "proxy_e2e_ms",
    "server_metrics.ttft_ms": "engine_ttft_ms",
    "completion.usage.prompt_tokens": "reported_prompt_tokens",
    "completion.usage.completion_tokens": "reported_completion_tokens",
    "completion.usage.cached_tokens": "reported_cached_tokens",
}
_SQL_TYPES: dict[Any, tuple[Kind, str]] = {
    int: ("number", "BIGINT"),
    float: ("number", "DOUBLE"),
    bool: ("boolean", "BOOLEAN"),
    str: ("text", "VARCHAR"),
    list[str]: ("list", "VARCHAR[]"),
    dict[str, str]: ("map", "MAP(VARCHAR, VARCHAR)"),
}


@dataclass(frozen=True, slots=True)
class Field:
    name: str
    path: str  # such as `client.region`
    kind: Kind
    sql_type: str | None  # None for a field that only the whole record holds
    choices: tuple[str, ...] = ()
    is_ratio: bool = False

    @property
    def read(self) -> Callable[[Record], Any]:
        return fields.arrival_s if self.kind == "time" else partial(fields.lookup, path=self.path)


@dataclass(frozen=True, slots=True)
class ComputedColumn:
    kind: Kind
    read: Callable[[Record], Any]
    sql: str  # It may use stored fields, and the figures defined before it.

    @property
    def meaning(self) -> str:
        return (self.read.__doc__ or "").partition("\n")[0]


_FAULT_FLAGS = ", ".join(f"'{flag}'" for flag in sorted(fields.FAULT_FLAGS))
FIGURES = {
    "client": ComputedColumn("text", fields.client, "coalesce(api_key_hash, user_hash, sdk_version)"),
    "prompt_tokens": ComputedColumn(
        "number", fields.prompt_tokens, "coalesce(reported_prompt_tokens, recount_prompt_tokens)"
    ),
    "completion_tokens": ComputedColumn(
        "number", fields.completion_tokens, "coalesce(reported_completion_tokens, recount_completion_tokens)"
    ),
    "cached_tokens": ComputedColumn(
        "number",
        fields.cached_tokens,
        "coalesce(reported_cached_tokens,"
        " try_cast(floor(kv_cache_hit_ratio * prompt_tokens + 0.5) AS BIGINT))",
    ),
    "ttft_ms": ComputedColumn("number", fields.ttft_ms, "coalesce(proxy_ttft_ms, engine_ttft_ms)"),
    "e2e_ms": ComputedColumn(
        "number",
        fields.e2e_ms,
        "coalesce(proxy_e2e_ms, engine_ttft_ms + decode_dur_ms,"
        " queue_delay_ms + prefill_dur_ms + decode_dur_ms)",
    ),
    "tpot_ms": ComputedColumn(
        "number",
        fields.tpot_ms,
        "CASE WHEN completion_tokens > 1"
        " THEN coalesce(proxy_e2e_ms - proxy_ttft_ms, decode_dur_ms) / (completion_tokens - 1) END",
    ),
    "arrival_s": ComputedColumn("number", fields.arrival_s, "epoch_ms(timestamp) / 1000"),
    "ended_s": ComputedColumn("number", fields.ended_s, "arrival_s + coalesce(e2e_ms, 0) / 1000"),
    "failed": ComputedColumn(
        "boolean",
        fields.is_failure,
        "coalesce(finish_reason IN ('error', 'abort') OR has_error OR status >= 400, false)",
    ),
    "failure": ComputedColumn(
        "text",
        fields.failure,
        "CASE WHEN NOT failed THEN NULL"
        " WHEN status >= 400 AND coalesce(error_kind, 'http_error') = 'http_error' THEN 'http_' || status"
        " ELSE coalesce(error_kind, finish_reason, 'error') END",
    ),
    "flagged": ComputedColumn(
        "boolean",
        fields.is_flagged,
        "failed OR coalesce(len(list_filter(flags,"
        f" lambda flag: flag IN ({_FAULT_FLAGS}) OR starts_with(flag, 'outlier'))) > 0, false)",
    ),
    "abandoned": ComputedColumn(
        "boolean",
        fields.is_abandoned,
        "finish_reason IS NOT DISTINCT FROM 'abort' AND ttft_ms IS NULL AND e2e_ms IS NOT NULL",
    ),
    "prefill_half": ComputedColumn("boolean", fields.is_prefill_half, "role IS NOT DISTINCT FROM 'prefill'"),
}


@cache
def record_fields() -> dict[str, Field]:
    """Every field of the record, keyed by its path."""
    hints, names = dict(_walk(Record, "")), dict(_NAMES)
    taken = {*FIGURES, *names.values()}
    for parent in _SHORT_NAMES:
        for path in hints:
            start, _, last = path.rpartition(".")
            if start == parent and path not in names and last not in taken:
                names[path] = last
                taken.add(last)
    return {path: _field(names.get(path, path.replace(".", "_")), path, hint) for path, hint in hints.items()}


def stored_fields() -> list[Field]:
    return [field for field in record_fields().values() if field.sql_type]


@cache
def column_names() -> frozenset[str]:
    """The names that a label cannot take."""
    names = (field.name for field in record_fields().values())
    return frozenset(
        {*names, *FIGURES, "has_error", "text", "file", "position", "bare_trace_id", "bare_otel_trace_id"}
    )


def _walk(holder: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, hint in get_type_hints(holder, include_extras=True).items():
        yield prefix + name, (bare := _bare(hint))
        if is_typeddict(bare):
            yield from _walk(bare, f"{prefix}{name}.")


def _bare(hint: Any) -> Any:
    """A type without `Required`, `Annotated`, `| None` and aliases."""
    if isinstance(hint, TypeAliasType) and hint is not Ratio:
        return _bare(hint.__value__)
    if get_origin(hint) in (Required, Annotated):
        return _bare(get_args(hint)[0])
    if get_origin(hint) in (Union, UnionType):
        options = [option for option in get_args(hint) if option is not NoneType]
        return _bare(options[0]) if len(options) == 1 else Any
    return hint


def _field(name: str, path: str, hint: Any) -> Field:
    if path == "timestamp":
        return Field(name, path, "time", "TIMESTAMPTZ")
    if path == "scrubbed":
        return Field(name, path, "map", "MAP(VARCHAR, BIGINT)")
    if hint is Ratio:
        return Field(name, path, "number", "DOUBLE", is_ratio=True)
    if get_origin(hint) is Literal:
        return Field(name, path, "text", "VARCHAR", choices=get_args(hint))
    kind, sql_type = _SQL_TYPES.get(hint, ("any", ""))
    is_stored = kind in ("number", "boolean") or path in _STORED_TEXT
    return Field(name, path, kind, sql_type if is_stored else None)


def sql_text(text: str) -> str:
    """A SQL literal."""
    if text.isprintable():
        return "'" + text.replace("'", "''") + "'"
    return f"decode(unhex('{text.encode(errors='replace').hex()}'))"


def sql_name(name: str) -> str:
    """A quoted SQL identifier."""
    return '"' + name.replace('"', '""') + '"'
