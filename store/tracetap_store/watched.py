"""Sources that stay open for a long time and keep changing, read by several threads."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from tracetap_record.progress import Progress
from tracetap_record.times import Clock
from tracetap_store.inputs import locate
from tracetap_store.reader import Reader
from tracetap_store.sidecar_client import is_sidecar
from tracetap_store.store import Store, open_store

MIN_CHECK_INTERVAL_S = 0.5
CHECK_TIME_SHARE = 0.2  # A source that is slow to list is checked less often.


class WatchedSources:
    def __init__(self, sources: Sequence[str], hub: Path, progress: Progress) -> None:
        self._sources, self._hub, self._progress = sources, hub, progress
        places = [locate(source, hub) for source in sources]
        # A bucket's client is kept, since making one takes long and can fetch credentials.
        self._places = [
            open_store(one) if isinstance(one, str) and not is_sidecar(one) else one for one in places
        ]
        self._lock = threading.Lock()
        self._reader: Reader | None = None
        self._state: list[object] = []
        self._next_check_s = 0.0

    def reader(self, *, is_stale: bool = False) -> Reader:
        """A recent reader of the sources. Pass `is_stale` if the previous reader failed."""
        with self._lock:
            began_s = time.monotonic()
            if self._reader is None or is_stale or began_s >= self._next_check_s:
                state = [_state_of(place) for place in self._places]
                if self._reader is None or is_stale or state != self._state:
                    self._reader = Reader(self._sources, self._hub, self._progress)
                    self._state = state
                took_s = time.monotonic() - began_s
                self._next_check_s = began_s + max(MIN_CHECK_INTERVAL_S, took_s / CHECK_TIME_SHARE)
            reader = self._reader
            reader.clock = Clock(newest_s=lambda: reader.newest_s)
            return reader


def _state_of(place: Path | Store | str) -> object:
    """Something that changes whenever the source's records do."""
    if not isinstance(place, Path):
        return time.monotonic() if isinstance(place, str) else place.segments()
    paths, state = [] if place.is_dir() else [place], []
    for parent, _, names in place.walk():
        paths += [parent / name for name in names if not name.startswith(".")]
    for path in paths:
        with suppress(FileNotFoundError):
            status = path.stat()
            state.append((path, status.st_size, status.st_mtime_ns))
    return state
