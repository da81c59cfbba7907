"""Building a dataset on this machine: worker processes clean, and DuckDB selects and sorts.

DuckDB holds 2,048 rows at a time, which can be gigabytes of conversations. So it gets only the facts, and
the lines wait in a spool file until their turn comes.
"""

import gc
import io
import multiprocessing
import os
import signal
import sys
import threading
from array import array
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import closing
from itertools import batched, chain, islice
from pathlib import Path
from tempfile import TemporaryFile

import zstandard
from cachetools import FIFOCache, cached

from tracetap_hub.cleaning import selection, timeline
from tracetap_hub.cleaning.cleaner import FACTS, Cleaner, CleaningJob, Origin, lines_of
from tracetap_hub.cleaning.notices import Notice, StepCounts
from tracetap_hub.dataset import describe_dataset, write_entries
from tracetap_hub.summary import ScratchTables, json_line
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, tracked
from tracetap_store.card import Card
from tracetap_store.parts import Line, SourcePart

BATCH_LINES, BATCH_BYTES = 512, 2**20
BATCHES_BEFORE_WORKERS = 30  # A small input is done before workers would have started.
MAX_WORKERS = 4  # Past this, the one process that reads and writes is the limit.
FRAME_LINES = 16  # Lines that are compressed together. With more, unsorted input is slower to read back.
CACHE_BYTES = 32 * 2**20

type Batch = tuple[Origin, int, list[Line]]  # The number is the first line's place in the spool.
type CleanedBatch = tuple[list[Notice], bytes, list[bytes]]  # with lines of facts, and frames for the spool

_worker: Cleaner


def build_locally(
    parts: list[SourcePart],
    job: CleaningJob,
    draft: Path,
    card: Card,
    steps: StepCounts,
    progress: Progress,
    cleaner: Cleaner,
) -> Card | None:
    """Write the dataset into `draft`. None if no record stays."""
    tables, offsets, done = _DuckTables(draft.parent), array("q", [0]), 0

    @cached(FIFOCache(CACHE_BYTES, getsizeof=lambda lines: sum(map(len, lines)) + 1000), key=int)
    def frame(number: int) -> list[bytes]:
        start, end = offsets[number : number + 2]
        return io.BytesIO(decompress(os.pread(spool.fileno(), end - start, start))).readlines()

    with TemporaryFile(dir=draft.parent) as spool, tables.db:
        with TemporaryFile(dir=draft.parent) as facts, closing(_cleaned(parts, job, cleaner)) as batches:
            for notices, rows, frames in batches:
                progress("Cleaning", done := done + len(notices) + rows.count(b"\n"), None)
                for notice in notices:
                    steps.note(notice)
                facts.write(rows)
                for data in frames:
                    offsets.append(offsets[-1] + spool.write(data))
            spool.flush()
            tables.load("facts", facts, FACTS)
        if (start_s := selection.select(tables, job, steps.counts)) is None:
            return None
        decompress = zstandard.ZstdDecompressor().decompress
        kept = (
            (frame(place // FRAME_LINES)[place % FRAME_LINES], arrival_s, session)
            for place, arrival_s, session in tables.stream(
                "SELECT place, arrival_s, inferred FROM kept ORDER BY id"
            )
        )
        entries = tracked(timeline.entries(kept, job, start_s), progress, "Writing", steps.counts["kept"])
        content_hash = write_entries(entries, draft)
    return describe_dataset(draft, content_hash, card)


class _DuckTables(ScratchTables):
    def define_sessions(self) -> None:
        histories = self.stream("FROM histories ORDER BY opening, id")
        with TemporaryFile(dir=self.scratch) as lines:
            for record_id, session in selection.inferred_sessions(histories):
                lines.write(json_line({"id": record_id, "inferred": session}))
            self.load("sessions", lines, {"id": "STRING", "inferred": "STRING"})


def _batches(parts: list[SourcePart]) -> Iterator[Batch]:
    place = 0
    for part in parts:
        origin, unread = Origin.of(part), lines_of(part)
        while lines := list(_one_batch(unread)):
            yield origin, place, lines
            place += len(lines) + -len(lines) % FRAME_LINES


def _one_batch(lines: Iterator[Line]) -> Iterator[Line]:
    size = 0
    for line in islice(lines, BATCH_LINES):
        yield line
        if isinstance(line[1], bytes) and (size := size + len(line[1])) >= BATCH_BYTES:
            return


def _clean(cleaner: Cleaner, batch: Batch) -> CleanedBatch:
    origin, first_place, lines = batch
    notices, rows, stored = [], [], []
    for place, line in enumerate(lines, first_place):
        if isinstance(item := cleaner.clean(origin, line), Notice):
            notices.append(item)
            stored.append(b"\n")
        else:
            item[0]["place"] = place
            rows.append(json_line(item[0]))
            stored.append(item[1])
    compress = zstandard.ZstdCompressor(level=1).compress
    return notices, b"".join(rows), [compress(b"".join(group)) for group in batched(stored, FRAME_LINES)]


def _worker_count() -> int:
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, MAX_WORKERS)


def _cleaned(parts: list[SourcePart], job: CleaningJob, cleaner: Cleaner) -> Generator[CleanedBatch]:
    batches = _batches(parts)
    for batch in islice(batches, BATCHES_BEFORE_WORKERS if _worker_count() > 1 else None):
        yield _clean(cleaner, batch)
    if (first := next(batches, None)) is None:
        return
    pending: deque[Future[CleanedBatch]] = deque()
    # A forked worker would inherit the hub's locks and hold them after this process is killed.
    with ProcessPoolExecutor(_worker_count(), multiprocessing.get_context("spawn"), _start, (job,)) as pool:
        try:
            for batch in chain([first], batches):
                pending.append(pool.submit(_work, batch))
                if len(pending) > 4 * _worker_count():
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        except BrokenExecutor:
            raise TracetapError("A cleaning process was killed, perhaps for lack of memory.") from None


def _start(job: CleaningJob) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker = Cleaner(job)
    gc.freeze()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(batch: Batch) -> CleanedBatch:
    return _clean(_worker, batch)
