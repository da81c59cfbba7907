"""Deleting expired segments, in any store."""

import time
from contextlib import suppress

from tracetap_record.times import DAY_S, parse_timestamp
from tracetap_store.manifest import UnreadableManifest
from tracetap_store.segment_format import DAMAGED, SEALED, started_at_s
from tracetap_store.store import FolderStore, Segment, Store
from tracetap_store.table_files import prune_tables

MAX_INTERVAL_S = 600.0


class Retention:
    """Deletes sealed segments whose last request is older than the period, whichever sidecar wrote them."""

    def __init__(self, store: Store, days: float) -> None:
        self._store, self._period_s = store, days * DAY_S
        self._next_check = 0.0

    def expire(self) -> int:
        """Return how many were deleted. Cheap to call often: it lists the store only when a check is due."""
        if time.monotonic() < self._next_check:
            return 0
        self._next_check = time.monotonic() + min(self._period_s / 10, MAX_INTERVAL_S)
        cutoff_s = time.time() - self._period_s
        segments = self._store.segments()
        expired = [segment for segment in segments if self._ended_before(segment, cutoff_s)]
        for segment in expired:
            self._store.delete(segment)
        prune_tables(self._store.location, (segment.name for segment in segments))
        for path in self._store.damaged_files() if isinstance(self._store, FolderStore) else ():
            if (started_at_s(path.name.removesuffix(DAMAGED) + SEALED) or cutoff_s) < cutoff_s:
                path.unlink(missing_ok=True)
        return len(expired)

    def _ended_before(self, segment: Segment, cutoff_s: float) -> bool:
        # Never delete a file that a sidecar did not name. Modification times cannot give the age, because
        # erasing and uploading both reset them.
        start_s = started_at_s(segment.name)
        if segment.is_open or start_s is None or start_s >= cutoff_s:
            return False
        with suppress(UnreadableManifest, ValueError):
            manifest = self._store.manifest(segment)
            if manifest and manifest.last_timestamp:
                return parse_timestamp(manifest.last_timestamp) < cutoff_s
        return True
