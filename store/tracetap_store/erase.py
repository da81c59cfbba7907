"""Removing records from the segments of a folder or an S3 prefix.

Each segment is rewritten atomically, and nothing is remembered between them: after a kill, the same command
finishes the job.
"""

import errno
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tracetap_record.errors import TracetapError
from tracetap_record.fields import arrival_s, bare_id, lookup
from tracetap_record.keys import Keys
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.history import segment_name
from tracetap_store.jsonl import parse_record, read_lines
from tracetap_store.segment_format import MANIFEST, SEALED
from tracetap_store.store import FolderStore, Segment, Store, locked

type Matches = Callable[[Record], bool]

_HASH = re.compile(r"[0-9a-f]{16}")
_START_OF_ID = re.compile(r"[0-9a-f]{8,31}")
_DRAFT = re.compile(rf"\.(?P<stem>.+)(?P<suffix>{re.escape(SEALED)}|{re.escape(MANIFEST)})\.\d+\.tmp")


class Selection:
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
            path for path, (_, values) in given.items() if not all(map(_HASH.fullmatch, values))
        ]
        self._key_id, self._before_s = keys.key_id, before_s
        self._trace_ids = set(map(bare_id, trace_ids))
        self._short_ids = tuple(given for given in self._trace_ids if _START_OF_ID.fullmatch(given))
        self.longer_ids: set[str] = set()
        """Trace ids of which only the start was given, as `tail` shows them. Too little to erase by."""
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
        if all(lookup(record, path) in hashes for path, hashes in self._hashes.items()):
            return True
        key_id = record.get("key_id")
        if key_id and key_id != self._key_id and any(lookup(record, path) for path in self._needs_secret):
            self.other_secrets.add(key_id)
        return False


def _is_older(record: Record, before_s: float) -> bool:
    """A public trace with only offsets is dated 1970, which is not its age."""
    return arrival_s(record) < before_s and "relative_time" not in (record.get("flags") or ())


@dataclass(slots=True)
class Erasure:
    """Counts are of records that were removed or, without `apply`, that would be."""

    counts: Counter[str] = field(default_factory=Counter)  # By place.
    unchanged: dict[str, str] = field(default_factory=dict)  # What may still hold such records, and the cure.
    open_segments: dict[str, int] = field(default_factory=dict)  # With their matching records so far.


def erase_from_store(
    store: Store, matches: Matches, apply: bool, erasure: Erasure, progress: Progress = no_progress
) -> None:
    if apply and isinstance(store, FolderStore):
        _discard_drafts(store)
    segments = store.segments()
    for done, segment in enumerate(segments):
        progress(f"Reading {store.location}", done, len(segments))
        place = segment_name(store, segment)
        try:
            count = _erase_from_segment(store, segment, matches, apply and not segment.is_open)
        except FileNotFoundError:
            erasure.unchanged[place] = "It was uploaded or deleted meanwhile. Erase again, in S3 too."
        except (TracetapError, OSError, ValueError, TypeError) as error:
            erasure.unchanged[place] = _cause(error).removeprefix(f"{place}, ")
        else:
            if segment.is_open:
                erasure.open_segments[place] = count
            elif count:
                erasure.counts[place] = count


def _erase_from_segment(store: Store, segment: Segment, matches: Matches, apply: bool) -> int:
    def judged() -> Iterator[tuple[bytes, bool]]:
        # Opened when first read, which for a rewrite is under the segment's lock.
        with store.open(segment) as source:
            for number, line in read_lines(source, place := segment_name(store, segment)):
                yield line, matches(parse_record(line, place, number))

    verdicts = Counter(is_match for _, is_match in judged())
    if not apply:
        return verdicts[True]
    # A kill between the segment and its manifest leaves the manifest behind, with too many records.
    if verdicts[True] or ((manifest := store.manifest(segment)) and manifest.records > verdicts[False]):
        try:
            store.replace(segment, (line for line, is_match in judged() if not is_match))
        except OSError as error:
            if verdicts[False] or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            store.delete(segment)  # No record would stay, and there is no room even for its counts.
    return verdicts[True]


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.strerror}."
    return str(error) if isinstance(error, TracetapError) else "A record is faulty. See: tracetap validate"


def _discard_drafts(store: FolderStore) -> None:
    """What a killed erasure left half written holds records too. One in use is under its segment's lock."""
    for draft in list(store.folder.rglob(".*.tmp")):
        if not (found := _DRAFT.fullmatch(draft.name)):
            continue
        try:
            with locked(draft.with_name(found["stem"] + SEALED)):
                draft.unlink(missing_ok=True)
        except FileNotFoundError:
            if found["suffix"] == SEALED:  # Its segment has gone. A manifest's may be about to be sealed.
                draft.unlink(missing_ok=True)
