"""Removing records from a capture folder or an S3 prefix.

Each file is rewritten atomically, and nothing is remembered between files: after a kill, the same command
finishes the job.
"""

import errno
import re
import time
from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_record.record import Record
from tracetap_store.integrity import is_damaged
from tracetap_store.jsonl import MAX_LINE_BYTES, parse_record, past_limits, read_lines, replacing
from tracetap_store.manifest import Manifest, parse_manifest
from tracetap_store.sealing import seal_orphan
from tracetap_store.segment_format import DAMAGED, MANIFEST, OPEN, SEALED
from tracetap_store.store import FolderStore, Segment, Store, locked
from tracetap_store.table_files import forget_tables, prune_tables
from tracetap_store.totals import without_matches

if TYPE_CHECKING:
    from tracetap_store.s3_store import OldVersion, S3Store

type Matches = Callable[[Record], bool]

SEAL_WAIT_S = 30.0
_DRAFT = re.compile(rf"\.(?P<stem>.+)(?P<suffix>{re.escape(SEALED)}|{re.escape(MANIFEST)})\.\d+\.tmp")


@dataclass(slots=True)
class Erasure:
    """The result of an erasure. Without `apply`, it counts the records that would be removed."""

    counts: Counter[str] = field(default_factory=Counter)  # By place.
    unchanged: dict[str, str] = field(
        default_factory=dict
    )  # Places that may still hold some, and what to do.
    open_segments: dict[str, int] = field(
        default_factory=dict
    )  # Matches in those that were not sealed in time.

    def add(self, place: str, count: int) -> None:
        if count:
            self.counts[place] += count

    @contextmanager
    def noting_errors(self, place: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            self.unchanged[place] = "It was uploaded or deleted while erasing. Erase again, in S3 too."
        except OSError as error:
            self.unchanged[place] = f"{error.strerror}."
        except TracetapError as error:
            self.unchanged[place] = str(error).removeprefix(f"{place}, ")
        except (ValueError, TypeError, AttributeError):
            self.unchanged[place] = "A record is invalid. See: tracetap validate"


def erase_from_store(
    store: Store, matches: Matches, apply: bool, erasure: Erasure, progress: Progress = no_progress
) -> None:
    eraser = _Eraser(store, matches, apply, erasure)
    if isinstance(store, FolderStore):
        if apply:
            _discard_drafts(store)
        segments = eraser.erase_from_open_segments(store)
        eraser.erase_from_segments(segments, progress)
        eraser.erase_from_plain_files(store)
    else:
        bucket, segments = cast("S3Store", store), store.segments()
        earlier = eraser.old_versions(bucket)
        eraser.erase_from_segments(segments, progress)
        eraser.delete_old_versions(bucket, set(earlier))
    if apply:
        prune_tables(store.location, (segment.name for segment in store.segments()))


class _Eraser:
    def __init__(self, store: Store, matches: Matches, apply: bool, erasure: Erasure) -> None:
        self._store, self._matches, self._apply, self._erasure = store, matches, apply, erasure

    def erase_from_open_segments(self, store: FolderStore) -> list[Segment]:
        """Ask for each open segment with a match to be sealed.

        Return the segments that were already sealed.
        """
        segments = store.segments()
        with ExitStack() as holds:
            held: list[tuple[Segment, int]] = []
            for segment in (segment for segment in segments if segment.is_open):
                with self._erasure.noting_errors(place := self._place(segment.name)):
                    if (count := self._count_in_open(segment)) is None or (count and self._apply):
                        holds.enter_context(store.holding(segment))
                        held.append((segment, count or 0))
                    else:
                        self._erasure.add(place, count)
            deadline = time.monotonic() + SEAL_WAIT_S
            for segment, count in held:
                with self._erasure.noting_errors(place := self._place(segment.name)):
                    if _wait_until_sealed(store, segment, deadline):
                        self.erase_from_segments([Segment(segment.stem + SEALED, 0)], no_progress)
                    else:
                        self._erasure.open_segments[place] = count
        return [segment for segment in segments if not segment.is_open]

    def _count_in_open(self, segment: Segment) -> int | None:
        """Count the matches.

        None if the segment is damaged, and must be sealed to separate the damaged part.
        """
        try:
            return sum(is_match for _, is_match in self._judged(segment, None))
        except (TracetapError, ValueError, TypeError, AttributeError):
            if not self._apply:
                raise
            return None

    def erase_from_segments(self, segments: list[Segment], progress: Progress) -> None:
        for done, segment in enumerate(segments):
            progress(f"Reading {self._store.location}", done, len(segments))
            with self._erasure.noting_errors(place := self._place(segment.name)):
                self._erasure.add(place, self._erase_from_segment(segment))
                if self._apply:
                    self._erase_from_manifest(segment)

    def _erase_from_segment(self, segment: Segment) -> int:
        store, manifest = self._store, self._store.manifest(segment)
        verdicts = Counter(is_match for _, is_match in self._judged(segment, manifest))
        # A kill between rewriting the segment and its manifest leaves a manifest with too many records.
        if self._apply and (verdicts[True] or (manifest and manifest.records > verdicts[False])):
            try:
                store.replace(segment, (line for line, gone in self._judged(segment, manifest) if not gone))
            except OSError as error:
                if verdicts[False] or error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                store.delete(segment)  # No record would stay, and there is no room even for its counts.
        return verdicts[True]

    def _judged(self, segment: Segment, manifest: Manifest | None) -> Iterator[tuple[bytes, bool]]:
        # The file is opened when it is first read, which for a rewrite is under the segment's lock.
        with self._store.open(segment) as source:
            if is_damaged(source, manifest):  # Rewriting it would give altered records a valid checksum.
                raise TracetapError("It is damaged: it does not match its checksum. Restore or delete it.")
            yield from self._judged_lines(source, self._place(segment.name))

    def _judged_lines(self, source: IO[bytes], name: str) -> Iterator[tuple[bytes, bool]]:
        for number, line in read_lines(source, name):
            yield line, self._matches(parse_record(line, name, number))

    def _erase_from_manifest(self, segment: Segment) -> None:
        """Remove matching rows from the manifest's usage totals, which hold the hashes of API keys."""
        store = self._store
        if (manifest := store.manifest(segment)) and self._drop_totals(manifest):
            with locked(store.folder / segment.name) if isinstance(store, FolderStore) else nullcontext():
                if (manifest := store.manifest(segment)) and self._drop_totals(manifest):
                    store.write_manifest(segment, manifest)

    def _drop_totals(self, manifest: Manifest) -> bool:
        before = len(manifest.unrecorded)
        manifest.unrecorded = without_matches(manifest.unrecorded, manifest.key_id, self._matches)
        return len(manifest.unrecorded) < before

    def erase_from_plain_files(self, store: FolderStore) -> None:
        """Erase from `.damaged` files, and from JSONL files such as a simulation's results."""
        for path in [*store.damaged_files(), *sorted(store.folder.rglob("*.jsonl"))]:
            with self._erasure.noting_errors(str(path)):
                verdicts = Counter(is_match for _, is_match in self._judged_plain(path))
                if verdicts[True] and self._apply:
                    with replacing(path) as file:
                        file.writelines(line for line, is_match in self._judged_plain(path) if not is_match)
                    forget_tables(str(path))
                self._erasure.add(str(path), verdicts[True])
                if verdicts[None] and path.suffix == DAMAGED:
                    raise TracetapError("This file holds damaged data that cannot be searched. Delete it.")

    def _judged_plain(self, path: Path) -> Iterator[tuple[bytes, bool | None]]:
        """Yield each line and whether it matches. The verdict is None for a line that is not a record."""
        with path.open("rb") as file:
            while line := file.readline(MAX_LINE_BYTES):
                verdict = None
                with suppress(TracetapError, ValueError, TypeError, AttributeError):
                    if not past_limits(line):
                        verdict = self._matches(parse_record(line.removeprefix(BOM_UTF8), "", 0))
                yield line, verdict

    def old_versions(self, bucket: "S3Store") -> list["OldVersion"]:
        with self._erasure.noting_errors(f"old versions under {bucket.location}"):
            return bucket.old_versions()
        return []

    def delete_old_versions(self, bucket: "S3Store", earlier: set["OldVersion"]) -> None:
        """A version cannot be rewritten, so one that holds a match is deleted whole.

        Records are counted only in the `earlier` ones. The others were left by this run's own rewrites.
        """
        for version in self.old_versions(bucket) if self._apply else sorted(earlier):
            place = f"{self._place(version.name)}?versionId={version.id}"
            with self._erasure.noting_errors(place), bucket.open_version(version) as file:
                if version.name.endswith(MANIFEST):
                    count, has_match = 0, self._drop_totals(parse_manifest(file.read(), place))
                else:
                    count = sum(is_match for _, is_match in self._judged_lines(file, version.name))
                    has_match = count > 0
                if has_match and self._apply:
                    bucket.delete_version(version)
                self._erasure.add(place, count if version in earlier else 0)

    def _place(self, name: str) -> str:
        return f"{self._store.location.rstrip('/')}/{name}"


def _wait_until_sealed(store: FolderStore, segment: Segment, deadline: float) -> bool:
    while not seal_orphan(store, segment) and (store.folder / segment.name).exists():
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.05)
    return True


def _discard_drafts(store: FolderStore) -> None:
    """Delete drafts left by a killed process, which hold records too. A draft in use is locked."""
    for draft in list(store.folder.rglob(".*.tmp")):
        if draft.name.endswith(f"{OPEN}.tmp"):
            # Keep it while the open segment exists, since sealing overwrites it. An empty one is a new
            # segment.
            with suppress(FileNotFoundError):
                if draft.stat().st_size and not draft.with_name(draft.stem[1:]).exists():
                    draft.unlink()
        elif found := _DRAFT.fullmatch(draft.name):
            try:
                with locked(draft.with_name(found["stem"] + SEALED)):
                    draft.unlink(missing_ok=True)
            except FileNotFoundError:
                if found["suffix"] == SEALED:  # A manifest's draft may belong to a segment being sealed.
                    draft.unlink(missing_ok=True)
