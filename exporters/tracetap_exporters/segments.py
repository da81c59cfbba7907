"""The exporter that writes segments. It has its own thread, so that nothing else waits for the disk."""

import errno
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from tracetap_capture.recorder.ledger import RecorderLedger
from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_exporters.open_segment import Line, OpenSegment
from tracetap_exporters.sealer import Sealer
from tracetap_exporters.table import ExporterContext
from tracetap_record.record import Record
from tracetap_record.times import DAY_S
from tracetap_store.manifest import Manifest
from tracetap_store.segment_format import OPEN, SEALED, new_stem
from tracetap_store.store import FolderStore

log = logging.getLogger(__name__)

FLUSH_S = 0.1
BATCH_BYTES = 2**20  # Lines are flushed in batches of about this size, at most.
QUEUE_BYTES = 64 * 2**20  # Lines that may wait for a slow disk. One longer line may wait alone.
MAX_TEXT_BYTES = 6 * 2**30  # Of JSON in one segment. This bounds the time that sealing takes at shutdown.
CLOSE_S = 40.0
SEGMENTS_PER_QUOTA = 8  # Only sealed segments can be deleted or uploaded, so a quota must hold several.


class SegmentWriter:
    name = "segments"

    def __init__(
        self, settings: RecorderSettings, ledger: RecorderLedger, housekeeper: Housekeeper, first_number: int
    ) -> None:
        self._store, self._ledger, self._housekeeper = FolderStore(settings.out), ledger, housekeeper
        self.reconfigure(settings)
        self._number = first_number
        self._queue: deque[Line | Manifest] = deque()
        self._bytes_in = self._bytes_out = 0  # Each has one writing thread, so they need no lock.
        self._template = Manifest()
        self._segment: OpenSegment | None = None
        self._last_finished_at = time.monotonic()
        self._sealer = Sealer(ledger)
        self._closing = threading.Event()
        self._failures = RateLimitedLog(log)
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        self._thread.start()

    def reconfigure(self, settings: RecorderSettings) -> None:
        self._max_age_s, self._max_bytes = settings.segment_seconds, int(settings.segment_bytes)
        if settings.disk_quota_bytes:
            self._max_bytes = min(self._max_bytes, settings.disk_quota_bytes // SEGMENTS_PER_QUOTA + 1)
        if settings.retention_days:
            self._max_age_s = min(self._max_age_s, settings.retention_days * DAY_S)

    def describe(self, template: Manifest) -> None:
        """Set the manifest's fields for the records that follow."""
        self._queue.append(template)

    def export(self, record: Record, line: bytes) -> None:
        waiting_bytes = self._bytes_in - self._bytes_out
        if waiting_bytes and waiting_bytes + len(line) > QUEUE_BYTES:
            self._lose(1, "disk_slow", "the disk is too slow")
            return
        self._bytes_in += len(line)
        self._queue.append(Line(line, record["timestamp"], record.get("session_id")))

    def mark_incomplete(self) -> None:
        """Note that the proxy died, so that its requests in flight are missing from the counts."""
        self._sealer.proxy_died = True

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_S)
        if self._thread.is_alive():
            log.error("Sealing took too long. The next start will seal what reached %s.", self._store.folder)

    def _run(self) -> None:
        while not self._closing.wait(FLUSH_S):
            self._drain()
            with self._logging_errors():
                self._rotate_if_due()
                # Not while the disk is full, or these manifests would fill what is left.
                is_idle = time.monotonic() - self._last_finished_at >= self._max_age_s
                if is_idle and not (self._segment or self._housekeeper.is_full):
                    self._save_counts()
            self._ledger.report()
        self._drain()
        self._finish_segment()
        self._sealer.close()
        with self._logging_errors():
            self._save_counts()
        self._sealer.seal_all()

    def _drain(self) -> None:
        while self._queue:
            if isinstance(self._queue[0], Manifest):
                self._adopt(self._queue[0])
                self._queue.popleft()
                continue
            batch, size = [], 0
            room = min(BATCH_BYTES, self._max_bytes)
            while self._queue and size < room and isinstance(line := self._queue[0], Line):
                self._queue.popleft()
                batch.append(line)
                size += len(line.data)
            self._write(batch)
            self._bytes_out += size
            self._ledger.report()

    def _adopt(self, template: Manifest) -> None:
        """Start a new segment when the settings or the engine change, since a manifest describes all its
        records.
        """
        if segment := self._segment:
            # The engine has not changed: it has only now been identified.
            if segment.template.engine is None:
                segment.template = segment.template.model_copy(update={"engine": template.engine})
            if segment.template != template:
                self._finish_segment()
        self._template = template

    def _write(self, batch: list[Line]) -> None:
        try:
            self._rotate_if_due()
            if not self._housekeeper.make_room():
                self._lose(len(batch), "over_quota", "the folder is over its quota")
                return
            # Sealing writes a second copy of a segment before it removes the first.
            unsealed = filter(None, [self._segment, *self._sealer.waiting])
            if not self._housekeeper.has_free_disk(sum(segment.size_bytes for segment in unsealed)):
                self._lose(len(batch), "disk_full", "free space is down to --disk-min-free-bytes")
                return
            self._segment = self._segment or self._new_segment()
            self._housekeeper.note_written(self._segment.append(batch, self._ledger.announce))
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            self._lose(len(batch), "disk_full" if full else "disk_error", error.strerror)
            if self._segment and not self._segment.records:
                self._segment.discard()
                self._segment = None
        else:
            self._ledger.count("written", number=len(batch))

    def _rotate_if_due(self) -> None:
        if not (segment := self._segment):
            return
        if segment.was_deleted:
            self._segment = None
            self._sealer.count_deleted(segment)
        elif (
            segment.is_finished
            or time.monotonic() - segment.opened_at >= self._max_age_s
            or segment.size_bytes >= self._max_bytes
            or segment.text_bytes >= MAX_TEXT_BYTES
            or segment.is_wanted_by_erase
        ):
            self._finish_segment()

    def _finish_segment(self) -> None:
        if self._segment:
            self._sealer.add(self._segment)
            self._segment, self._last_finished_at = None, time.monotonic()

    def _save_counts(self) -> None:
        """Write an empty segment, so that requests without a record are still counted in a manifest."""
        if not self._sealer.waiting and self._ledger.unsealed():
            self._segment = self._new_segment()
            self._finish_segment()

    def _new_segment(self) -> OpenSegment:
        while True:  # A recorder that crashed within this second may have used the number.
            stem = new_stem(datetime.now(UTC), self._template.instance or "", self._number)
            if not any((self._store.folder / (stem + suffix)).exists() for suffix in (OPEN, SEALED)):
                segment = OpenSegment(self._store, stem, self._template)
                self._number += 1
                return segment
            self._number += 1

    @contextmanager
    def _logging_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._failures.error("seal", "Cannot write to %s: %s.", self._store.folder, error.strerror)

    def _lose(self, number: int, reason: str, cause: str | None) -> None:
        self._ledger.count("lost", reason, number)
        self._failures.error(reason, "Losing records for %s: %s.", self._store.folder, cause)


def create(context: ExporterContext) -> SegmentWriter:
    return SegmentWriter(context.settings, context.ledger, context.housekeeper, context.first_segment)
