"""Sources that stay open for a long time and keep changing, read by several threads."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tracetap_record.progress import Progress
from tracetap_record.selection import Period
from tracetap_record.times import Clock
from tracetap_store.derive import DerivedTable
from tracetap_store.inputs import locate
from tracetap_store.merged_tables import MergedTables
from tracetap_store.missing import Missing
from tracetap_store.parts import SourcePart
from tracetap_store.reader import ALL_TIME, Reader
from tracetap_store.sidecar_client import is_sidecar
from tracetap_store.store import open_store

MIN_CHECK_INTERVAL_S = 0.5
CHECK_TIME_SHARE = 0.2  # A source that is slow to list is checked less often.
MERGE_DELAY_S = 2  # Let the query that loaded the tables finish first.


class WatchedSources:
    def __init__(self, sources: Sequence[str], hub: Path, progress: Progress) -> None:
        self._sources, self._hub, self._progress = sources, hub, progress
        self._places = [locate(source, hub) for source in sources]
        self._lock, self._merged = threading.Lock(), MergedTables()
        self._reader: _SharedReader | None = None
        self._state: list[object] = []
        self._next_check_s = 0.0
        self._has_loaded = threading.Event()
        self._merger = threading.Thread(target=self._keep_merged, daemon=True)
        self._closed = threading.Event()
        self._merger.start()

    def reader(self, *, is_stale: bool = False) -> Reader:
        """A recent reader of the sources. Pass `is_stale` if the previous reader failed."""
        with self._lock:
            began_s = time.monotonic()
            if self._reader is None or is_stale or began_s >= self._next_check_s:
                state = [_state_of(place) for place in self._places]
                if self._reader is None or is_stale or state != self._state:
                    self._reader = _SharedReader(self)
                    self._state = state
                took_s = time.monotonic() - began_s
                self._next_check_s = began_s + max(MIN_CHECK_INTERVAL_S, took_s / CHECK_TIME_SHARE)
            reader = self._reader
            reader.clock = Clock(newest_s=lambda: reader.newest_s)
            return reader

    def close(self) -> None:
        self._closed.set()
        self._has_loaded.set()
        self._merger.join()

    def _keep_merged(self) -> None:
        while not self._closed.is_set() and self._has_loaded.wait() and not self._closed.wait(MERGE_DELAY_S):
            self._has_loaded.clear()
            if self._reader:
                self._merged.update(self._reader.kept_tables(), self._closed)


class _SharedReader(Reader):
    def __init__(self, watched: WatchedSources) -> None:
        super().__init__(watched._sources, watched._hub, watched._progress)
        self._lock, self._has_loaded = threading.RLock(), watched._has_loaded
        self.read_tables = watched._merged.read

    def kept_tables(self) -> list[Path]:
        with self._lock:
            tables = (table for _, table in self._loaded.values() if table.rows)
            return [table.path for table in tables if not table.path.is_relative_to(self._scratch)]

    def missing(self, period: Period = ALL_TIME) -> Missing:
        with self._lock:
            return super().missing(period)

    def _load(self, parts: list[SourcePart]) -> list[tuple[SourcePart, DerivedTable]]:
        with self._lock:
            known, loaded = len(self._loaded), super()._load(parts)
            if len(self._loaded) > known:
                self._has_loaded.set()
            return loaded


def _state_of(place: Path | str) -> object:
    """Something that changes whenever the source's records do."""
    if isinstance(place, str):
        return time.monotonic() if is_sidecar(place) else open_store(place).segments()
    paths, state = [] if place.is_dir() else [place], []
    for parent, _, names in place.walk():
        paths += [parent / name for name in names if not name.startswith(".")]
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            state.append((path, status.st_size, status.st_mtime_ns))
    return state
