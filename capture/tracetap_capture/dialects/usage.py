"""Token counts, under each vendor's names for them."""

from typing import Any, cast

from tracetap_capture.counts import count
from tracetap_capture.dialects.untrusted_json import Object, mapping
from tracetap_record.record import Usage

_ALWAYS_PRESENT = ("prompt_tokens", "completion_tokens", "cached_tokens", "total_tokens")
_NAMES = {
    "prompt_tokens": ("prompt_tokens", "input_tokens"),
    "completion_tokens": ("completion_tokens", "output_tokens"),
    "total_tokens": ("total_tokens",),
}
# These may also be inside one of the objects in `_DETAILS`.
_DETAIL_NAMES = {
    "cached_tokens": (
        "cached_tokens",
        "prompt_cache_hit_tokens",
        "cache_read_input_tokens",
        "cached_prompt_tokens",
        "num_cached_tokens",
    ),
    "cache_write_tokens": (
        "cache_write_tokens",
        "created_cache_tokens",
        "cache_creation_input_tokens",
        "cache_creation_tokens",
    ),
    "reasoning_tokens": ("reasoning_tokens", "thinking_tokens"),
}
_DETAILS = (
    "prompt_tokens_details",
    "prompt_token_details",
    "input_tokens_details",
    "completion_tokens_details",
    "output_tokens_details",
)


def read_usage(sent: Object) -> dict[str, int]:
    """The counts that a `usage` object holds, under the record's names."""
    places = [sent, *(mapping(sent[name]) for name in _DETAILS if name in sent)]
    counts: dict[str, int] = {}
    for names, sources in ((_NAMES, places[:1]), (_DETAIL_NAMES, places)):
        for ours, theirs in names.items():
            found = [count(source[name]) for source in sources for name in theirs if name in source]
            if known := [value for value in found if value is not None]:
                counts[ours] = next(filter(None, known), 0)
    return counts


def updated(usage: Usage, counts: Object) -> Usage:
    """Merge later counts into earlier ones. A zero or a null never replaces a real count."""
    merged: dict[str, Any] = dict.fromkeys(_ALWAYS_PRESENT) | usage
    for name, sent in counts.items():
        if (value := count(sent)) or (value == 0 and merged.get(name) is None):
            merged[name] = value
    prompt, completion = merged["prompt_tokens"], merged["completion_tokens"]
    if prompt is not None and completion is not None:
        merged["total_tokens"] = max(prompt + completion, count(counts.get("total_tokens")) or 0)
    return cast(Usage, merged)
