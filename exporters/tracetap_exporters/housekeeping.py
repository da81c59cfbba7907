"""The capture folder's upkeep: orphans, the quota and retention."""

import logging
import shutil
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge

from tracetap_capture.recorder.quiet_log import QuietLog
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.open_segment import seal_orphan
from tracetap_record.errors import TracetapError
from tracetap_record.times import DAY_S
from tracetap_store.retention import Retention
from tracetap_store.segment_format import started_at_s
from tracetap_store.store import FolderStore, Segment, locked

log = logging.getLogger(__name__)

MIN_PAUSE_S = 1.0
PAUSE_PER_SCAN = 100  # A folder of many segments is scanned less often, so that this takes 1% of a core.
STALE_DRAFT_S = 3600.0  # A draft this old belongs to a process that was killed.
CLOSE_S = 20.0


class Housekeeper:
    def __init__(self, settings: RecorderSettings, registry: CollectorRegistry) -> None:
        self._store = FolderStore(settings.out)
        self._quota_bytes = settings.disk_quota_bytes
        self._may_delete = settings.over_quota == "delete_oldest"
        self._retention = Retention(self._store, settings.retention_days) if settings.retention_days else None
        self._used_bytes = 0
        self._measuring = threading.Lock()
        self._measured = False
        self._pause_s, self._next_sweep = MIN_PAUSE_S, 0.0
        self._closing = threading.Event()
        self._failures = QuietLog(log)
        self._thread = threading.Thread(target=self._run, name="housekeeping", daemon=True)

        self.deleted = Counter(
            "tracetap_segments_deleted", "Segments deleted, by rule.", ["reason"], registry=registry
        )
        for reason in ("retention", "quota"):
            self.deleted.labels(reason)
        self._recovered = Counter(
            "tracetap_segments_recovered", "Segments sealed after a crash.", registry=registry
        )
        self._free = Gauge("tracetap_disk_free_bytes", "Free space under the folder.", registry=registry)
        used = Gauge("tracetap_disk_used_bytes", "Size of the folder's segments.", registry=registry)
        used.set_function(lambda: self._used_bytes)
        if self._quota_bytes:
            Gauge("tracetap_disk_quota_bytes", "The folder's quota.", registry=registry).set(
                self._quota_bytes
            )

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Waits for the first round, so that even the shortest run seals the orphans."""
        self._closing.set()
        self._thread.join(CLOSE_S)

    @property
    def is_full(self) -> bool:
        return self._quota_bytes is not None and self._used_bytes >= self._quota_bytes

    def note_written(self, size: int) -> None:
        self._used_bytes += size  # An estimate until the next scan, which also sees other sidecars' files.

    def make_room(self) -> bool:
        """Whether the quota allows another write, after deleting what the operator allowed."""
        if self._quota_bytes and (not self._measured or (self._may_delete and self.is_full)):
            self._measure()
        return not self.is_full

    def _run(self) -> None:
        while True:
            try:
                self._tidy()
            except (OSError, TracetapError) as error:
                self._failures.error("tidy", "Cannot look after %s: %s", self._store.folder, error)
            if self._closing.wait(self._pause_s):
                return

    def _tidy(self) -> None:
        if self._retention:
            self.deleted.labels("retention").inc(self._retention.expire())
        began_s = time.thread_time()
        segments = self._measure()
        self._pause_s = max(MIN_PAUSE_S, PAUSE_PER_SCAN * (time.thread_time() - began_s))
        self._free.set(shutil.disk_usage(self._store.folder).free)
        for segment in segments:
            if segment.is_open and started_at_s(segment.name) and seal_orphan(self._store, segment):
                self._recovered.inc()
                log.warning("Sealed %s, which a crash left open.", segment.stem)
        if time.monotonic() >= self._next_sweep:
            self._next_sweep = time.monotonic() + STALE_DRAFT_S
            self._sweep()

    def _measure(self) -> list[Segment]:
        with self._measuring:
            segments = self._store.segments()
            self._used_bytes = sum(segment.size for segment in segments)
            self._measured = True
            for segment in segments:
                if not (self._may_delete and self.is_full):
                    break
                if not segment.is_open and started_at_s(segment.name):
                    self._delete(segment)
            return segments

    def _delete(self, segment: Segment) -> None:
        # Without waiting: an upload to a dead bucket holds the lock for minutes.
        with (
            suppress(BlockingIOError, FileNotFoundError),
            locked(self._store.folder / segment.name, wait=False),
        ):
            self._store.unlink(segment)
            self._used_bytes -= segment.size
            self.deleted.labels("quota").inc()

    def _sweep(self) -> None:
        """Remove drafts, which may hold records that retention would miss, and the folders of past days."""
        yesterday = f"{datetime.fromtimestamp(time.time() - DAY_S, UTC):%Y-%m-%d}"
        for day in self._store.folder.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]/"):
            with suppress(OSError):  # Another sidecar was quicker, or the folder is not empty.
                for draft in day.glob(".*Z-*.tmp"):
                    if time.time() - draft.stat().st_mtime > STALE_DRAFT_S:
                        draft.unlink()
                if day.name < yesterday:
                    day.rmdir()
