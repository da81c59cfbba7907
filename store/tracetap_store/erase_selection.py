"""Which records `tracetap erase` removes."""

import re
from collections.abc import Iterable

from tracetap_record.fields import arrival_s, bare_id, lookup
from tracetap_record.keys import HASH_PATTERN, Keys
from tracetap_record.record import Record

_START_OF_ID = re.compile(r"[0-9a-f]{8,31}")


class EraseSelection:
    """The records that meet every given condition, each by any of its values.

    A key, user or session may be given as it was sent, or as the hash that records show.
    """

    def __init__(
        self,
        keys: Keys,
        *,
        api_keys: Iterable[str] = (),
        users: Iterable[str] = (),
        sessions: Iterable[str] = (),
        trace_ids: Iterable[str] = (),
        before_s: float | None = None,
    ) -> None:
        given = {
            "client.api_key_hash": ("api_key", set(api_keys)),
            "client.user_hash": ("user", set(users)),
            "session_id": ("session", set(sessions)),
        }
        self._hashes = {
            path: values | {keys.hash(purpose, value) for value in values}
            for path, (purpose, values) in given.items()
            if values
        }
        self._needs_secret = [
            path for path, (_, values) in given.items() if not all(map(HASH_PATTERN.fullmatch, values))
        ]
        self._key_id, self._before_s = keys.key_id, before_s
        self._trace_ids = set(map(bare_id, trace_ids))
        self._short_ids = tuple(given for given in self._trace_ids if _START_OF_ID.fullmatch(given))
        self.longer_ids: set[str] = set()
        """Trace ids that only start with a given id, such as one copied from `tail`. They are not erased."""
        self.other_secrets: set[str] = set()
        """The `key_id` of records that could not be judged, because another secret made their hashes."""

    def __bool__(self) -> bool:
        return bool(self._hashes or self._trace_ids) or self._before_s is not None

    def __call__(self, record: Record) -> bool:
        if self._before_s is not None and not _is_older(record, self._before_s):
            return False
        if self._trace_ids and (trace_id := bare_id(record.get("trace_id"))) not in self._trace_ids:
            if trace_id.startswith(self._short_ids):
                self.longer_ids.add(trace_id)
            return False
        if all(_has(record, path, hashes) for path, hashes in self._hashes.items()):
            return True
        key_id = record.get("key_id")
        if key_id and key_id != self._key_id and any(lookup(record, path) for path in self._needs_secret):
            self.other_secrets.add(key_id)
        return False


def _has(record: Record, path: str, hashes: set[str]) -> bool:
    """Whether the record has one of the ids. A session also matches its sub-agents."""
    return lookup(record, path) in hashes or (
        path == "session_id" and record.get("parent_session_id") in hashes
    )


def _is_older(record: Record, before_s: float) -> bool:
    """Whether the record is past the age. Traces with relative times are dated 1970, and never match."""
    return arrival_s(record) < before_s and "relative_time" not in (record.get("flags") or ())
