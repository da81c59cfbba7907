"""The names and notes in a publication. Operators and clients choose them, so they can hold anything."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tracetap_record.record import Record

LOCAL_NAME = "local"
# Conversations, which the publication's scrubbing notes describe, and values that tracetap computes.
_NOT_LISTED = frozenset(
    {
        *("content", "reasoning", "arguments", "description", "namespace_description", "parameters"),
        *("timestamp", "time_range", "hash", "hashes", "reply_hashes", "api_key_hash", "user_hash"),
        *("id", "request_id", "trace_id", "span_id", "parent_span_id", "tool_call_id", "key_id", "replay_of"),
        *("session_id", "parent_session_id", "reply_id", "previous_reply_id"),
        *("content_hash", "scheme", "plots", "scrubbing_notes"),
    }
)
# In these objects the keys are text too.
_TEXT_KEYS = frozenset(
    {"labels", "model_versions", "scenarios", "flags", "chat_template_kwargs", "properties"}
)
_PATH = re.compile(r"^[/~.$]|^\w:/|^(?:home|Users)/|/.*/|/.*\.(?:gguf|bin|json|safetensors|model|pt)$", re.I)
_HUB_CACHE = re.compile(r"/models--([^/]+?)--([^/]+)/")
_HOME = re.compile(r"(?:^~|(?:^|/)(?:home|Users)/)([^/]+)", re.I)


class FreeText:
    """Gathers the distinct strings of each field."""

    def __init__(self) -> None:
        self._values: defaultdict[str, set[str]] = defaultdict(set)

    def gathering(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            self.add(record)
            yield record

    def add(self, value: object, field: str = "") -> None:
        if isinstance(value, str):
            self._values[field].add(value)
        elif isinstance(value, list):
            for item in value:
                self.add(item, field)
        elif isinstance(value, dict):
            has_text_keys = field.rpartition(".")[2] in _TEXT_KEYS
            for key, inner in value.items():
                if has_text_keys:
                    self.add(key, field)
                if has_text_keys or key not in _NOT_LISTED:
                    self.add(inner, f"{field}.{key}" if field else key)

    def by_field(self) -> dict[str, list[str]]:
        return {field: sorted(values) for field, values in sorted(self._values.items())}


def without_path(name: str) -> str:
    """A model's or tokenizer's name without its folders, which can name people, projects and hosts."""
    path = name.strip().replace("\\", "/")
    if not _PATH.search(path):
        return name
    if cached := _HUB_CACHE.search(path):
        return f"{cached[1]}/{cached[2]}"
    last = path.rstrip("/").rpartition("/")[2]
    names_its_owner = any(user.lower() in last.lower() for user in _HOME.findall(path))
    return LOCAL_NAME if names_its_owner or not last else last


def remove_paths(record: Record) -> None:
    for field in ("model", "model_version"):
        if isinstance(name := record.get(field), str):
            record[field] = without_path(name)
    if (recount := record.get("recount")) and (tokenizer := recount.get("tokenizer")):
        recount["tokenizer"] = without_path(tokenizer)
