"""Upkeep of the capture folder: segments left open by a crash (orphans), disk space and retention.

Nothing found in the folder may stop or delay recording. So this runs on threads of its own, and an error
with one file is logged and holds up no other.
"""

import logging
import os
import shutil
import threading
import time
from collections import Counter as Tally
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry, Counter, Gauge

from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_record.errors import TracetapError, describe_bug
from tracetap_record.times import DAY_S
from tracetap_store.manifest import Manifest, UnreadableManifest
from tracetap_store.retention import Retention
from tracetap_store.sealing import seal_orphan
from tracetap_store.segment_format import DAMAGED, HOLD, started_at_s
from tracetap_store.store import FolderStore, Segment, locked

log = logging.getLogger(__name__)

MIN_PAUSE_S = 1.0
PAUSE_PER_SCAN = 100  # Pause this many times as long as a scan took, so that scans use at most 1% of a core.
STALE_DRAFT_S = 3600.0  # A draft this old belongs to a process that was killed.
RETRY_ORPHAN_S = 30.0
CLOSE_S = 5.0


class Housekeeper:
    def __init__(
        self, settings: RecorderSettings, registry: CollectorRegistry, ledger: RecorderLedger
    ) -> None:
        self._store, self._ledger, self._registry = FolderStore(settings.out), ledger, registry
        self.segments: list[Segment] = []  # Those that sidecars wrote, as of the last scan.
        self._used_bytes = 0
        self._measuring = threading.Lock()
        self._measured, self._is_writable, self._is_low = False, True, False
        self._pause_s, self._next_sweep = MIN_PAUSE_S, 0.0
        self._closing, self._scanned = threading.Event(), threading.Event()
        self._failures = RateLimitedLog(log)
        self._threads = [
            threading.Thread(target=self._keep_tidy, name="housekeeping", daemon=True),
            threading.Thread(target=self._keep_recovering, name="recovery", daemon=True),
        ]

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(f"tracetap_{name}", meaning, registry=registry)

        self.deleted = Counter(
            "tracetap_segments_deleted", "Segments deleted, by rule.", ["reason"], registry=registry
        )
        for reason in ("retention", "quota"):
            self.deleted.labels(reason)
        self._recovered = Counter(
            "tracetap_segments_recovered", "Segments sealed after a crash.", registry=registry
        )
        self._free = gauge("disk_free_bytes", "Free space under the folder.")
        self._min_free = gauge("disk_min_free_bytes", "Writing stops when only this much is free.")
        gauge("disk_used_bytes", "Size of the folder's segments.").set_function(lambda: self._used_bytes)
        gauge("folder_writable", "0 while the capture folder cannot be written.").set_function(
            lambda: self._is_writable
        )
        self._quota = gauge("disk_quota_bytes", "The folder's quota.")
        self._quota_bytes: int | None = None
        registry.unregister(self._quota)  # It is exported only while there is a quota.
        self.reconfigure(settings)

    def reconfigure(self, settings: RecorderSettings) -> None:
        if self._quota_bytes:
            self._registry.unregister(self._quota)
        self._settings, self._quota_bytes = settings, settings.disk_quota_bytes
        self._may_delete = settings.over_quota == "delete_oldest"
        self._retention = Retention(self._store, settings.retention_days) if settings.retention_days else None
        if self._quota_bytes:
            self._quota.set(self._quota_bytes)
            self._registry.register(self._quota)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Wait for the first round, so that even a very short run seals the orphans."""
        self._closing.set()
        deadline = time.monotonic() + CLOSE_S
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))

    @property
    def is_full(self) -> bool:
        return self._is_over_quota() or self._is_low

    def note_written(self, size: int) -> None:
        self._used_bytes += size  # An estimate until the next scan, which also sees other sidecars' files.

    def make_room(self) -> bool:
        """Whether the quota allows another write, after deleting old segments if the settings allow that."""
        if self._quota_bytes and (not self._measured or (self._may_delete and self._is_over_quota())):
            self._measure()
        return not self._is_over_quota()

    def has_free_disk(self, needed_bytes: int) -> bool:
        """Whether writing this much would leave the minimum free space. Creates the folder if needed."""
        self._store.folder.mkdir(parents=True, exist_ok=True)
        disk = shutil.disk_usage(self._store.folder)
        margin = self._settings.min_free_bytes(disk.total)  # Some network file systems report a total of 0.
        self._free.set(disk.free)
        self._min_free.set(margin)
        return not (disk.total and margin) or disk.free - needed_bytes > margin

    def _is_over_quota(self) -> bool:
        return self._quota_bytes is not None and self._used_bytes >= self._quota_bytes

    @contextmanager
    def _logging_errors(self, task: str) -> Iterator[None]:
        try:
            yield
        except (OSError, TracetapError) as error:
            self._failures.error(task, "Cannot %s: %s", task, error)
        except Exception as error:
            self._ledger.count("bug", "housekeeping")
            self._failures.error(task, "Cannot %s, because of a bug: %s.", task, describe_bug(error))

    def _keep_tidy(self) -> None:
        while True:
            self._check_folder()
            with self._logging_errors(f"expire segments in {self._store.folder}"):
                if self._retention:
                    self.deleted.labels("retention").inc(self._retention.expire())
            with self._logging_errors(f"scan {self._store.folder}"):
                began_s = time.thread_time()
                self._measure()
                self._pause_s = max(MIN_PAUSE_S, PAUSE_PER_SCAN * (time.thread_time() - began_s))
                if time.monotonic() >= self._next_sweep:
                    self._next_sweep = time.monotonic() + STALE_DRAFT_S
                    self._sweep()
            self._scanned.set()
            if self._closing.wait(self._pause_s):
                return

    def _check_folder(self) -> None:
        folder, problem = self._store.folder, None
        try:
            self._is_low = not self.has_free_disk(0)
            today = folder / f"{datetime.now(UTC):%Y-%m-%d}"
            if not os.access(today if today.exists() else folder, os.W_OK | os.X_OK):
                problem = "it is read-only"
        except OSError as error:
            problem = error.strerror
        if problem:
            message = "Nothing is stored, because %s cannot be written: %s. Traffic still passes."
            self._failures.error("folder", message, folder, problem)
        elif not self._is_writable:
            log.info("%s can be written again, so records are stored.", folder)
        self._is_writable = not problem

    def _keep_recovering(self) -> None:
        retry_at: dict[str, float] = {}
        self._scanned.wait()
        while True:
            for segment in self.segments:
                if segment.is_open and time.monotonic() >= retry_at.get(segment.name, 0.0):
                    retry_at[segment.name] = time.monotonic() + RETRY_ORPHAN_S
                    with self._logging_errors(f"recover {segment.name}"):
                        self._recover(segment)
                        del retry_at[segment.name]
            if self._closing.wait(MIN_PAUSE_S):
                return

    def _recover(self, segment: Segment) -> None:
        if manifest := seal_orphan(self._store, segment):
            self._recovered.inc()
            log.warning("Sealed %s, which a crash left open. Records: %d.", segment.stem, manifest.records)
            if (damaged := self._store.folder / (segment.stem + DAMAGED)).exists():
                log.warning("The part of it that could not be read is in %s.", damaged)

    def _measure(self) -> None:
        with self._measuring:
            segments = self._store.segments()
            self._used_bytes = sum(segment.size for segment in segments)
            self._measured = True
            self.segments = [segment for segment in segments if started_at_s(segment.name)]
            for segment in self.segments:
                if not (self._may_delete and self._is_over_quota()):
                    break
                if not segment.is_open:
                    self._delete(segment)

    def _delete(self, segment: Segment) -> None:
        # Do not wait for the lock: an upload to an unreachable bucket holds it for minutes.
        with (
            suppress(BlockingIOError, FileNotFoundError),
            locked(self._store.folder / segment.name, wait=False),
        ):
            manifest = None
            with suppress(UnreadableManifest):
                manifest = self._store.manifest(segment)
            self._store.unlink(segment)
            self._used_bytes -= segment.size
            self.deleted.labels("quota").inc()
            if self._settings.s3_url:  # Uploading removes a segment, so this one never reached the bucket.
                self._count_not_uploaded(segment, manifest or Manifest())

    def _count_not_uploaded(self, segment: Segment, manifest: Manifest) -> None:
        self._ledger.removed("not_uploaded", manifest.records)
        # Its manifest was deleted too, so carry its counts over to the next one.
        counts = manifest.counts
        self._ledger.carry(Tally({("lost", reason): n for reason, n in counts.lost.items()}))
        self._ledger.carry(Tally({("left_out", reason): n for reason, n in counts.left_out.items()}))
        message = "Deleted %s to stay under the quota, before it was uploaded. Records lost: %d."
        self._failures.error("not_uploaded", message, segment.name, manifest.records)

    def _sweep(self) -> None:
        """Remove stale drafts, whose records retention would miss, and the empty folders of past days."""
        yesterday = f"{datetime.fromtimestamp(time.time() - DAY_S, UTC):%Y-%m-%d}"
        for day in self._store.folder.glob("[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]/"):
            with suppress(OSError):  # Another sidecar was quicker, or the folder is not empty.
                for draft in [*day.glob(".*Z-*.tmp"), *day.glob(f"*Z-*{HOLD}")]:
                    if time.time() - draft.stat().st_mtime > STALE_DRAFT_S:
                        draft.unlink()
                if day.name < yesterday:
                    day.rmdir()
