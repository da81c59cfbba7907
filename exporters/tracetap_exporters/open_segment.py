"""The segment that is being written. It stays locked for as long as its writer lives."""

import fcntl
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from tracetap_capture.recorder.ledger import Writing
from tracetap_store.manifest import Counts, Manifest
from tracetap_store.open_format import EntryEncoder
from tracetap_store.open_format import Line as Line
from tracetap_store.sealing import draft_path, seal
from tracetap_store.segment_format import OPEN
from tracetap_store.store import FolderStore, Segment


class OpenSegment:
    def __init__(self, store: FolderStore, stem: str, template: Manifest) -> None:
        self.template = template
        self._store, self._segment = store, Segment(stem + OPEN, 0)
        self.path = store.folder / self._segment.name
        self._encoder: EntryEncoder | None = EntryEncoder()
        self.records = self.size_bytes = self.text_bytes = 0
        self.opened_at = time.monotonic()
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # Lock it before it gets its name, or another sidecar could take it for an orphan.
        draft = draft_path(self.path)
        self._file = draft.open("w+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX)
            draft.rename(self.path)
        except OSError:
            self._file.close()
            draft.unlink(missing_ok=True)
            raise

    @property
    def is_finished(self) -> bool:
        return self._encoder is None

    @property
    def was_deleted(self) -> bool:
        """Whether the file was deleted, moved, or replaced by another."""
        try:
            return not os.path.samestat(os.fstat(self._file.fileno()), self.path.stat())
        except (FileNotFoundError, NotADirectoryError):
            return True

    @property
    def is_wanted_by_erase(self) -> bool:
        return self._store.is_held(self._segment)

    def append(self, lines: Sequence[Line], announce: Callable[[Writing], None]) -> int:
        """Write all the lines, or none and raise OSError. Return the bytes that they took."""
        # After a failed write the segment must be closed, because later entries would refer to missing text.
        encoder, self._encoder = self._encoder, None
        assert encoder
        data = bytearray()
        for line in lines:
            data += encoder.encode(line, self.size_bytes + len(data))
        announce(Writing(len(lines), str(self.path), self.size_bytes + len(data)))
        self._write(data)
        self._encoder = encoder
        self.records += len(lines)
        self.text_bytes += sum(len(line.data) for line in lines)
        return len(data)

    def finish(self) -> None:
        """Take no more lines, and free the encoder's memory."""
        self._encoder = None

    def seal(self, counts: Counts, *, complete: bool, **totals: object) -> Manifest:
        """May be tried again after an OSError."""
        self.finish()
        manifest = self.template.model_copy(update={"counts": counts, "complete": complete, **totals})
        manifest = seal(self._store, self._segment, self._file, manifest)
        self._file.close()
        return manifest

    def discard(self) -> None:
        with self._file, suppress(OSError):
            if not self.was_deleted:
                self.path.unlink()

    def _write(self, data: bytearray) -> None:
        rest = memoryview(data)
        try:
            self._file.seek(self.size_bytes)
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError:
            self._file.truncate(self.size_bytes)
            raise
        self.size_bytes += len(data)
