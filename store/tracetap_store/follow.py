"""Following SOURCEs as they grow: across rotations, restarts and broken connections."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

import zstandard

from tracetap_record.errors import TracetapError
from tracetap_record.plurals import plural
from tracetap_record.record import Record
from tracetap_store.history import segment_name
from tracetap_store.jsonl import MAX_LINE_BYTES, decoded, parse_valid_record, past_limits
from tracetap_store.parts import SegmentPart
from tracetap_store.sidecar_client import SidecarClient, UnreachableError, is_sidecar
from tracetap_store.store import FolderStore, Segment, Store, open_store

FOLLOWING = "Following"  # starts the notice that a source is being followed
POLL_S = 0.03
BUCKET_POLL_S = 5
RECONNECT_S = 0.5
_LISTING_SHARE = 0.05  # Spend at most this share of the time listing a large folder.
_QUEUE_RECORDS = 64


@dataclass(frozen=True, slots=True)
class FollowNotice:
    """Something that the viewer should know, such as what was missed."""

    text: str
    missed: int = 0
    is_warning: bool = False


type Item = Record | FollowNotice


def follow(sources: Sequence[str], *, from_start: bool, idle_s: float = 0.25) -> Iterator[Item | None]:
    """Yield the items of all sources as they arrive, for ever. Yield None after each `idle_s` without one.

    A source that cannot be opened at first is an error; one that goes away later is waited for.
    """
    items: queue.Queue[Item | Exception] = queue.Queue(_QUEUE_RECORDS)

    def pump(source: str) -> None:
        try:
            for item in _follow_one(source, from_start):
                items.put(item)
        except Exception as error:
            items.put(error)

    for source in dict.fromkeys(sources):
        threading.Thread(target=pump, args=(source,), daemon=True).start()
    while True:
        try:
            item = items.get(timeout=idle_s)
        except queue.Empty:
            yield None
            continue
        if isinstance(item, Exception):
            raise item
        yield item


def _follow_one(source: str, from_start: bool) -> Iterator[Item]:
    if is_sidecar(source):
        return _follow_sidecar(SidecarClient(source), from_start)
    if Path(source).is_file():
        return _follow_file(source, from_start)
    return _StoreFollower(open_store(source), from_start).items()


def _following(source: str) -> FollowNotice:
    return FollowNotice(f"{FOLLOWING} {source}")


def _follow_sidecar(client: SidecarClient, from_start: bool) -> Iterator[Item]:
    stream: str | None = None
    position, connected = 0, False
    while True:
        query = {"stream": stream, "position": position} if stream else {"from_start": int(from_start)}
        try:
            for item in client.tail(**query):
                if (status := item.get("tail")) is None:
                    position += 1
                    yield cast(Record, item)
                    continue
                yield from _notices(client.address, status, stream, connected)
                if "stream" in status:
                    stream, position, connected = status["stream"], status["position"], True
        except UnreachableError:
            if stream is None:
                raise
        if connected:
            yield FollowNotice(f"Lost {client.address}; reconnecting")
        connected = False
        time.sleep(RECONNECT_S)


def _notices(
    address: str, status: dict[str, str], stream: str | None, connected: bool
) -> Iterator[FollowNotice]:
    if "fault" in status:
        yield FollowNotice(f"{address}: {status['fault']}")
    elif stream is None:
        yield _following(address)
    elif status["stream"] != stream:
        yield FollowNotice(
            f"{address} restarted. Records that it made while it was unreachable are not shown"
        )
    elif not connected:
        yield FollowNotice(f"Reconnected to {address}")
    if missed := int(status.get("missed") or 0):
        yield FollowNotice(
            f"Missed {plural(missed, 'record')} of {address}; see its segments", missed, is_warning=True
        )


class _GrowingFile:
    """A file being followed. It stays open, so it is read to its end even if it is renamed or deleted."""

    def __init__(self, file: IO[bytes], name: str, *, skip: bool) -> None:
        self.file, self.name = file, name
        self._lines = decoded(file, name, may_be_open=True)
        self._partial, self._number, self._damaged = b"", 0, False
        self._skipped = list(self._read(skip=True)) if skip else []

    def read(self) -> Iterator[Item]:
        while self._skipped:
            yield self._skipped.pop()
        yield from self._read(skip=False)

    def _read(self, *, skip: bool) -> Iterator[Item]:
        try:
            while not self._damaged and (data := self._lines.readline(MAX_LINE_BYTES - len(self._partial))):
                line, self._partial = self._partial + data, b""
                if problem := past_limits(line):
                    self._damaged = True
                    where = f"{self.name}, line {self._number + 1}"
                    yield FollowNotice(
                        f"{where}: {problem}; the rest of the file is skipped", is_warning=True
                    )
                    return
                if not line.endswith(b"\n"):
                    self._partial = line
                    return
                self._number += 1
                if not (skip or line.isspace()):
                    yield _parsed(line, self.name, self._number)
        except zstandard.ZstdError:
            self._damaged = True
            yield FollowNotice(
                f"{self.name} is damaged after line {self._number}; the rest of it is skipped",
                is_warning=True,
            )


def _parsed(line: bytes, name: str, number: int) -> Item:
    try:
        return parse_valid_record(line, name, number)
    except TracetapError as error:
        return FollowNotice(str(error), missed=1, is_warning=True)


def _follow_file(path: str, from_start: bool) -> Iterator[Item]:
    with Path(path).open("rb") as file:
        growing = _GrowingFile(file, path, skip=not from_start)
        yield _following(path)
        while True:
            yield from growing.read()
            time.sleep(POLL_S)


class _StoreFollower:
    def __init__(self, store: Store, from_start: bool) -> None:
        self._store, self._from_start = store, from_start
        self._known: set[str] = set()
        self._growing: dict[str, _GrowingFile] = {}

    def items(self) -> Iterator[Item]:
        yield from self._take(self._store.segments(), skip=not self._from_start)
        yield _following(self._store.location)
        is_local, list_at_s = isinstance(self._store, FolderStore), 0.0
        while True:
            time.sleep(POLL_S if is_local else BUCKET_POLL_S)
            for growing in self._growing.values():
                yield from growing.read()
            if (started_s := time.monotonic()) < list_at_s:
                continue
            try:
                segments = self._store.segments()
                list_at_s = started_s + (time.monotonic() - started_s) / _LISTING_SHARE
                yield from self._take(segments, skip=False)
            except (TracetapError, OSError) as error:
                yield FollowNotice(f"{error} Trying again")
                time.sleep(BUCKET_POLL_S)

    def _take(self, segments: list[Segment], *, skip: bool) -> Iterator[Item]:
        for stem in self._growing.keys() - {segment.stem for segment in segments if segment.is_open}:
            with (sealed := self._growing.pop(stem)).file:
                yield from sealed.read()
        for segment in segments:
            if segment.stem not in self._known:
                yield from self._begin(segment, skip)
                self._known.add(segment.stem)

    def _begin(self, segment: Segment, skip: bool) -> Iterator[Item]:
        name = segment_name(self._store, segment)
        try:
            if segment.is_open:
                self._growing[segment.stem] = _GrowingFile(self._store.open(segment), name, skip=skip)
                yield from self._growing[segment.stem].read()
            elif not skip:
                for number, line in SegmentPart.of(self._store, segment).lines():
                    yield _parsed(line, name, number)
        except FileNotFoundError:
            yield FollowNotice(f"{name} was removed before it could be read")
        except TracetapError as error:
            yield FollowNotice(str(error), is_warning=True)
