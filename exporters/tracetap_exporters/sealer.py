"""The thread that seals finished segments. That can take seconds, during which writing goes on."""

import logging
import threading
import time
from collections import deque

from tracetap_capture.recorder.ledger import RecorderLedger, by_reason, settled
from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_capture.recorder.totals import manifest_rows
from tracetap_exporters.open_segment import OpenSegment
from tracetap_store.manifest import Counts
from tracetap_store.totals import BusyTime, UnrecordedUsage

log = logging.getLogger(__name__)

RETRY_S = 1.0
PAUSE_PER_FAILURE = 10  # After a failure, wait this many times as long as the attempt took.


class Sealer:
    def __init__(self, ledger: RecorderLedger) -> None:
        self._ledger = ledger
        self._waiting: deque[OpenSegment] = deque()
        self._wake, self._closing = threading.Event(), threading.Event()
        self.proxy_died = False  # If so, the count of the requests in flight was lost.
        self._saw_deletion = False
        self._failures = RateLimitedLog(log)
        self._thread = threading.Thread(target=self._run, name="sealer", daemon=True)
        self._thread.start()

    @property
    def waiting(self) -> list[OpenSegment]:
        return list(self._waiting)

    def add(self, segment: OpenSegment) -> None:
        segment.finish()
        self._waiting.append(segment)
        self._wake.set()

    def count_deleted(self, segment: OpenSegment) -> None:
        """Count the records of a segment that someone else deleted as lost."""
        segment.discard()
        self._saw_deletion = True  # Sealed segments and their counts may have been deleted too.
        self._ledger.removed("deleted", segment.records)
        log.error("%s was deleted while it was open. Records lost: %d.", segment.path, segment.records)

    def close(self) -> None:
        """Try once more to seal all waiting segments."""
        self._closing.set()
        self._wake.set()
        self._thread.join()

    def _run(self) -> None:
        while not self._closing.is_set():
            self._wake.wait(RETRY_S)
            self._wake.clear()
            began = time.monotonic()
            if not self.seal_all():
                self._closing.wait(max(RETRY_S, PAUSE_PER_FAILURE * (time.monotonic() - began)))
        self.seal_all()

    def seal_all(self) -> bool:
        """Return whether all were sealed. Other threads may call this only after `close`."""
        succeeded = True
        for segment in self.waiting:
            try:
                self._seal(segment)
                self._waiting.remove(segment)
            except OSError as error:
                self._failures.error("seal", "Cannot seal %s: %s.", segment.path, error.strerror)
                succeeded = False
        return succeeded

    def _seal(self, segment: OpenSegment) -> None:
        if segment.was_deleted:
            self.count_deleted(segment)
            return
        tally, saw_deletion = self._ledger.unsealed(), self._saw_deletion
        counts = Counts(
            seen=segment.records + settled(tally),
            written=segment.records,
            left_out=by_reason(tally, "left_out"),
            lost=by_reason(tally, "lost"),
            noise=by_reason(tally, "noise"),
            uncaptured=by_reason(tally, "uncaptured"),
        )
        totals = {
            "unrecorded": [UnrecordedUsage(**row) for row in manifest_rows(tally, "unrecorded")],
            "busy": [BusyTime(**row) for row in manifest_rows(tally, "busy")],
        }
        manifest = segment.seal(counts, complete=not (self.proxy_died or saw_deletion), **totals)
        if saw_deletion:
            self._saw_deletion = False
        if damaged := segment.records - manifest.records:
            self._ledger.removed("damaged", damaged)
            tally["lost", "damaged"] += damaged  # This manifest already counts them.
            log.error("%s was damaged on disk. Records lost: %d.", segment.path, damaged)
        self._ledger.sealed(tally)
