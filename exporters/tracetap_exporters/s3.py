"""The exporter that moves sealed segments to S3.

The folder is its queue: a sealed segment stays there until the bucket confirms it. An object has its file's
name, so repeating an upload after an outage or a restart makes no duplicate.
"""

import io
import logging
import random
import threading
import time
from contextlib import suppress
from itertools import takewhile

from prometheus_client import CollectorRegistry, Counter, Gauge

from tracetap_capture.recorder.rate_limited_log import RateLimitedLog
from tracetap_capture.settings.recorder import RecorderSettings
from tracetap_exporters.housekeeping import Housekeeper
from tracetap_exporters.table import ExporterContext
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.retention import Retention
from tracetap_store.s3_store import S3Store
from tracetap_store.segment_format import MANIFEST, started_at_s
from tracetap_store.store import FolderStore, Segment, locked

log = logging.getLogger(__name__)

PAUSE_S = 1.0
MAX_PAUSE_S = 15.0  # The pause doubles with each failure, up to this.


class S3Uploader:
    name = "s3"

    def __init__(
        self, settings: RecorderSettings, registry: CollectorRegistry, housekeeper: Housekeeper
    ) -> None:
        self._folder, self._housekeeper = FolderStore(settings.out), housekeeper
        self._bucket = S3Store(settings.s3_url or "", settings.s3_endpoint, settings.s3_region)
        self._deleted, self._has_given_up = housekeeper.deleted, False
        self.reconfigure(settings)
        self._uploads = Counter("tracetap_s3_uploads", "Uploads of segments.", ["result"], registry=registry)
        for result in ("ok", "failed"):
            self._uploads.labels(result)
        # These come from the housekeeper's scans, which go on while an upload hangs.
        backlog = Gauge("tracetap_s3_backlog_segments", "Sealed but not uploaded.", registry=registry)
        backlog.set_function(lambda: len(self._sealed_at_s()))
        oldest = Gauge(
            "tracetap_s3_oldest_waiting_seconds", "The longest wait of a sealed segment.", registry=registry
        )
        oldest.set_function(lambda: max((time.time() - at_s for at_s in self._sealed_at_s()), default=0))
        self._failures = RateLimitedLog(log)
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.name, daemon=True)
        self._thread.start()

    def reconfigure(self, settings: RecorderSettings) -> None:
        days = settings.retention_days
        self._retention = Retention(self._bucket, days) if days else None
        self._shutdown_s = settings.s3_shutdown_seconds

    def export(self, record: Record, line: bytes) -> None:
        """Do nothing: this exporter reads the sealed segments from the folder."""

    def close(self) -> None:
        self._closing.set()
        self._thread.join(self._shutdown_s)
        self._has_given_up = True  # After a reload, the segments belong to the new destination.
        if left := len(self._waiting()):
            log.error(
                "Segments not uploaded: %d. They stay in %s for the next start.", left, self._folder.folder
            )

    def _run(self) -> None:
        pause_s = PAUSE_S
        while not self._closing.is_set():
            if self._upload_all():
                pause_s = PAUSE_S
                self._expire()
            else:
                pause_s = min(2 * pause_s, MAX_PAUSE_S)
            self._closing.wait(pause_s * random.uniform(0.5, 1))
        while not (self._has_given_up or self._upload_all()):
            time.sleep(PAUSE_S)

    def _sealed_at_s(self) -> list[float]:
        """When the segment was sealed. A local segment's version is its modification time in nanoseconds."""
        return [int(segment.version) / 1e9 for segment in self._housekeeper.segments if not segment.is_open]

    def _waiting(self) -> list[Segment]:
        return [s for s in self._folder.segments() if not s.is_open and started_at_s(s.name)]

    def _upload_all(self) -> bool:
        """Return whether all succeeded. A file that cannot be read does not hold up those behind it."""
        all_well = True
        for segment in takewhile(lambda _: not self._has_given_up, self._waiting()):
            try:
                self._upload(segment)
            except (TracetapError, OSError) as error:
                self._uploads.labels("failed").inc()
                self._failures.error("upload", "An upload failed and will be tried again. %s", error)
                if isinstance(error, TracetapError):
                    return False
                all_well = False
        return all_well

    def _upload(self, segment: Segment) -> None:
        if self._folder.is_held(segment):
            return
        # If it is locked or gone, `erase` or another sidecar that shares the folder has it.
        with (
            suppress(BlockingIOError, FileNotFoundError),
            locked(self._folder.folder / segment.name, wait=False) as file,
        ):
            manifest = self._folder.manifest_path(segment)
            if manifest.exists():  # Upload it first, so that a segment in the bucket always has its manifest.
                self._bucket.put(segment.stem + MANIFEST, io.BytesIO(manifest.read_bytes()))
            self._bucket.put(segment.name, file)
            self._folder.unlink(segment)
            self._uploads.labels("ok").inc()

    def _expire(self) -> None:
        try:
            if self._retention:
                self._deleted.labels("retention").inc(self._retention.expire())
        except (TracetapError, OSError) as error:
            self._failures.error("expire", "Cannot expire old uploads. %s", error)


def create(context: ExporterContext) -> S3Uploader:
    return S3Uploader(context.settings, context.registry, context.housekeeper)
