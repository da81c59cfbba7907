"""The exporter that writes segments. A thread of its own waits for the disk, so that nothing else does."""

import errno
import logging
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime

from tracetap_capture.recorder.ledger import RecorderLedger, by_reason, settled
from tracetap_capture.recorder.quiet_log import QuietLog
from tracetap_capture.recorder.totals import manifest_rows
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_exporters.open_segment import Line, OpenSegment
from tracetap_exporters.table import ExporterContext
from tracetap_record.record import Record
from tracetap_record.times import DAY_S
from tracetap_store.manifest import Counts, Manifest
from tracetap_store.segment_format import new_stem
from tracetap_store.store import FolderStore
from tracetap_store.totals import BusyTime, UnrecordedUsage

log = logging.getLogger(__name__)

FLUSH_S = 0.1
BATCH_BYTES = 2**20  # Lines are flushed in batches of about this size, at most.
QUEUE_BYTES = 64 * 2**20  # Lines that may wait for a slow disk. One longer line may wait alone.
CLOSE_S = 20.0
SEGMENTS_PER_QUOTA = 8  # Only sealed segments can be deleted or uploaded, so a quota must hold several.


class SegmentWriter:
    name = "segments"

    def __init__(
        self, settings: RecorderSettings, ledger: RecorderLedger, housekeeper: Housekeeper, first_number: int
    ) -> None:
        self._store, self._ledger, self._housekeeper = FolderStore(settings.out), ledger, housekeeper
        self._max_age_s, self._max_bytes = settings.segment_seconds, int(settings.segment_bytes)
        if settings.disk_quota_bytes:
            self._max_bytes = min(self._max_bytes, settings.disk_quota_bytes // SEGMENTS_PER_QUOTA + 1)
        if settings.retention_days:
            self._max_age_s = min(self._max_age_s, settings.retention_days * DAY_S)
        self._number = first_number
        self._queue: deque[Line | Manifest] = deque()
        self._bytes_in = self._bytes_out = 0  # Each has one writing thread, so they need no lock.
        self._template = Manifest()
        self._segment: OpenSegment | None = None
        self._last_sealed_at = time.monotonic()
        self._counts_complete = True
        self._closing = threading.Event()
        self._failures = QuietLog(log)
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        self._thread.start()

    def describe(self, template: Manifest) -> None:
        """Say what the records from now on are made with."""
        self._queue.append(template)

    def export(self, record: Record, line: bytes) -> None:
        waiting_bytes = self._bytes_in - self._bytes_out
        if waiting_bytes and waiting_bytes + len(line) > QUEUE_BYTES:
            self._lose(1, "disk_slow", "the disk is too slow")
            return
        self._bytes_in += len(line)
        self._queue.append(Line(line, record["timestamp"]))

    def mark_incomplete(self) -> None:
        """The proxy died, and with it the count of the requests in flight."""
        self._counts_complete = False

    def close(self) -> None:
        self._closing.set()
        self._thread.join(CLOSE_S)
        if self._thread.is_alive():
            log.error(
                "The disk does not answer. The next start will seal what reached %s.", self._store.folder
            )

    def _run(self) -> None:
        while not self._closing.wait(FLUSH_S):
            self._drain()
            if self._is_due():
                self._try_to_seal()
        self._drain()
        self._try_to_seal()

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
        """A manifest must hold for all its records, so a change starts a new segment."""
        if segment := self._segment:
            if segment.template.engine is None:  # The engine was there all along, only not yet found.
                segment.template = segment.template.model_copy(update={"engine": template.engine})
            segment.finished |= segment.template != template
        self._template = template

    def _write(self, batch: list[Line]) -> None:
        try:
            if self._segment and self._segment.was_deleted:
                self._drop_segment()
            if self._segment and self._is_due():
                self._seal()
            if not self._housekeeper.make_room():
                self._lose(len(batch), "over_quota", "the folder is over its quota")
                return
            self._housekeeper.note_written(self._open().append(batch, self._ledger.announce))
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            self._lose(len(batch), "disk_full" if full else "disk_error", error.strerror)
            if self._segment and not self._segment.contents.records:
                with suppress(OSError):
                    self._drop_segment()
        else:
            self._ledger.count("written", number=len(batch))

    def _is_due(self) -> bool:
        if segment := self._segment:
            too_old = time.monotonic() - segment.opened_at >= self._max_age_s
            return segment.finished or too_old or segment.contents.size_bytes >= self._max_bytes
        # Counts without records get an empty segment, but not at the price of the quota, again and again.
        return time.monotonic() - self._last_sealed_at >= self._max_age_s and not self._housekeeper.is_full

    def _try_to_seal(self) -> None:
        try:
            if self._segment and self._segment.was_deleted:
                self._drop_segment()
            if self._segment or self._ledger.unsealed():
                self._seal()
        except OSError as error:
            self._failures.error(
                "seal", "Cannot seal a segment in %s: %s.", self._store.folder, error.strerror
            )

    def _open(self) -> OpenSegment:
        if not self._segment:
            stem = new_stem(datetime.now(UTC), self._template.instance or "", self._number)
            self._segment = OpenSegment(self._store, stem, self._template)
        return self._segment

    def _seal(self) -> None:
        segment, tally = self._open(), self._ledger.unsealed()
        counts = Counts(
            seen=segment.contents.records + settled(tally),
            written=segment.contents.records,
            left_out=by_reason(tally, "left_out"),
            lost=by_reason(tally, "lost"),
            noise=by_reason(tally, "noise"),
        )
        totals = {
            "unrecorded": [UnrecordedUsage(**row) for row in manifest_rows(tally, "unrecorded")],
            "busy": [BusyTime(**row) for row in manifest_rows(tally, "busy")],
        }
        segment.seal(counts, complete=self._counts_complete, **totals)
        self._segment, self._last_sealed_at = None, time.monotonic()
        self._number += 1
        self._ledger.sealed(tally)

    def _drop_segment(self) -> None:
        segment, self._segment = self._segment, None
        if segment:
            segment.discard()

    def _lose(self, number: int, reason: str, cause: str | None) -> None:
        self._ledger.count("lost", reason, number)
        self._failures.error(reason, "Losing records for %s: %s.", self._store.folder, cause)


def create(context: ExporterContext) -> SegmentWriter:
    return SegmentWriter(context.settings, context.ledger, context.housekeeper, context.first_segment)
