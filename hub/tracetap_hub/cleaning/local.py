"""Building a dataset on this machine: worker processes clean, and DuckDB selects."""

import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import orjson

from tracetap_hub import index
from tracetap_hub.cleaning import selection, timeline
from tracetap_hub.cleaning.cleaner import FACTS, Cleaned, Cleaner, CleaningJob, Origin, lines_of
from tracetap_hub.cleaning.notices import Notice, StepCounts
from tracetap_hub.cleaning.sorting import sort_lines
from tracetap_hub.dataset import write_dataset
from tracetap_record.columns import sql_text
from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, tracked
from tracetap_store.card import Card
from tracetap_store.parts import Line, SourcePart
from tracetap_store.table import RowTable

BATCH_LINES, BATCH_BYTES = 500, 2 * 2**20
BATCHES_BEFORE_WORKERS = 20  # A small input is done before workers would have started.
MAX_WORKERS = 4  # Past this, the one process that sorts and writes is the limit.
DUCKDB_MEMORY = "300MB"

type Batch = tuple[Origin, list[Line]]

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
    """Write the dataset into `draft` and stage its index rows. None if no record stays."""

    def cleaned_lines(facts: IO[bytes]) -> Iterator[bytes]:
        batches, done = _batches(parts), 0
        inline = islice(batches, BATCHES_BEFORE_WORKERS if _worker_count() > 1 else None)
        with closing(_in_workers(job, batches)) as from_workers:
            for cleaned in chain((_clean(cleaner, batch) for batch in inline), from_workers):
                progress("Cleaning", done := done + len(cleaned), None)
                for item in cleaned:
                    if isinstance(item, Notice):
                        steps.note(item)
                        continue
                    facts.write(item[0])
                    if item[1]:
                        yield item[1]

    with TemporaryFile(dir=draft.parent) as facts:
        lines = sort_lines(cleaned_lines(facts), draft.parent)
        tables = _DuckTables(draft.parent)
        tables.load("facts", facts, FACTS)
    with closing(tables.db):
        if (start_s := selection.select(tables, job, steps.counts)) is None:
            return None
        kept = (
            (_next_with_id(lines, record_id.encode()), session)
            for record_id, session in tables.stream("SELECT id, inferred FROM kept ORDER BY id")
        )
        entries = tracked(timeline.entries(kept, job, start_s), progress, "Writing", steps.counts["kept"])
        return write_dataset(draft, index.staging(draft, card.name, entries), card)


class _DuckTables(RowTable):
    def __init__(self, scratch: Path) -> None:
        super().__init__()
        self._folder = scratch  # Unlike TMPDIR, it is cleared after a kill.
        spill = sql_text(str(scratch.absolute() / "duckdb"))
        self.db.execute(f"SET memory_limit = '{DUCKDB_MEMORY}'; SET temp_directory = {spill}")

    def load(self, name: str, lines: IO[bytes], columns: dict[str, str]) -> None:
        lines.seek(0)
        self.define(
            name,
            f"FROM read_json('/dev/fd/{lines.fileno()}', format = 'newline_delimited', columns = {columns})",
        )

    def define(self, name: str, query: str) -> None:
        self.query(f"CREATE TABLE {name} AS {query}")

    def define_sessions(self) -> None:
        histories = self.stream("FROM histories ORDER BY opening, id")
        with TemporaryFile(dir=self._folder) as lines:
            for record_id, session in selection.inferred_sessions(histories):
                lines.write(orjson.dumps({"id": record_id, "inferred": session}) + b"\n")
            self.load("sessions", lines, {"id": "STRING", "inferred": "STRING"})


def _next_with_id(lines: Iterator[bytes], record_id: bytes) -> bytes:
    while not (line := next(lines)).startswith(record_id):
        pass
    return line


def _batches(parts: list[SourcePart]) -> Iterator[Batch]:
    for part in parts:
        lines: list[Line] = []
        origin, size = Origin.of(part), 0
        for line in lines_of(part):
            lines.append(line)
            size += len(line[1]) if isinstance(line[1], bytes) else 0
            if len(lines) == BATCH_LINES or size >= BATCH_BYTES:
                yield origin, lines
                lines, size = [], 0
        yield origin, lines


def _clean(cleaner: Cleaner, batch: Batch) -> list[Cleaned | Notice]:
    return [cleaner.clean(batch[0], line) for line in batch[1]]


def _worker_count() -> int:
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, MAX_WORKERS)


def _in_workers(job: CleaningJob, batches: Iterator[Batch]) -> Generator[list[Cleaned | Notice], None, None]:
    if (first := next(batches, None)) is None:
        return
    pending: deque[Future[list[Cleaned | Notice]]] = deque()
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


def _work(batch: Batch) -> list[Cleaned | Notice]:
    return _clean(_worker, batch)
