"""Where the cleaner runs: here, in worker processes or on Spark. Each gives the same sorted lines."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from tracetap_hub.cleaning.cleaner import NOTICE, Cleaner, Damaged, Job, notice
from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.progress import Progress
from tracetap_store.inputs import Line, Part
from tracetap_store.integrity import DamageError
from tracetap_store.sorting import sort_lines

BATCH_LINES, BATCH_BYTES = 500, 2 * 2**20
BATCHES_BEFORE_WORKERS = 20  # A small input is done before workers would have started.
MAX_WORKERS = 4  # Past this, the one process that sorts and writes is the limit.
SPARK_PARTITION_BYTES = 32 * 2**20  # The driver holds one partition at a time.

type Batch = tuple[str, list[Line]]

_worker: Cleaner


def clean_here(
    parts: list[Part], job: Job, cleaner: Cleaner, folder: Path, progress: Progress
) -> Iterator[bytes]:
    def lines() -> Iterator[bytes]:
        batches, done = _batches(parts), 0
        inline = islice(batches, BATCHES_BEFORE_WORKERS if _worker_count() > 1 else None)
        for cleaned in chain((_clean(cleaner, batch) for batch in inline), _in_workers(job, batches)):
            progress("Cleaning", done := done + len(cleaned), None)
            yield from cleaned
            if _must_stop(job, cleaned):
                return

    return sort_lines(lines(), folder)


def clean_on_spark(parts: list[Part], job: Job, master: str, progress: Progress) -> Iterator[bytes]:
    """Executors read the parts themselves, so they need tracetap and the same paths or bucket."""
    require_extra("spark", "pyspark")
    from py4j.protocol import Py4JError
    from pyspark import SparkConf, SparkContext, SparkFiles, StorageLevel
    from pyspark.errors import PySparkException

    def clean_parts(some: Iterable[Part]) -> Iterator[bytes]:
        cleaner = Cleaner(replace(job, logs=job.logs and Path(SparkFiles.get(job.logs.name))))
        for part in some:
            try:
                yield from (cleaner.clean(part.name, line) for line in _lines(part))
            except (TracetapError, OSError) as error:
                yield notice(str(error))

    progress("Cleaning on Spark", 0, None)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    settings = SparkConf().setMaster(master).setAppName("tracetap hub add")
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        settings.set("spark.ui.enabled", "false")
    settings.set("spark.ui.showConsoleProgress", "false").set("spark.log.level", "ERROR")
    try:
        with SparkContext(conf=settings) as spark:
            if job.logs:
                spark.addFile(str(job.logs.absolute()))
            tasks = min(len(parts), 4 * spark.defaultParallelism)
            lines = spark.parallelize(parts, tasks).mapPartitions(clean_parts).persist(StorageLevel.DISK_ONLY)
            partitions = 1 + lines.map(len).sum() // SPARK_PARTITION_BYTES
            keyed: Any = lines.map(lambda line: (line, None))
            yield from (
                keyed.sortByKey(numPartitions=partitions).keys().toLocalIterator(prefetchPartitions=True)
            )
    except (Py4JError, PySparkException) as error:
        cause = next((line for line in str(error).splitlines() if line.startswith(": ")), str(error))
        raise TracetapError(
            f"Spark failed on {master}: {cause.strip(': .')[:300]}. Check the master and Java."
        ) from None


def _lines(part: Part) -> Iterator[Line]:
    try:
        yield from part.lines()
    except DamageError as error:
        yield 0, Damaged(str(error))


def _batches(parts: list[Part]) -> Iterator[Batch]:
    for part in parts:
        lines: list[Line] = []
        size = 0
        for line in _lines(part):
            lines.append(line)
            size += len(line[1]) if isinstance(line[1], bytes) else 0
            if len(lines) == BATCH_LINES or size >= BATCH_BYTES:
                yield part.name, lines
                lines, size = [], 0
        yield part.name, lines


def _clean(cleaner: Cleaner, batch: Batch) -> list[bytes]:
    return [cleaner.clean(batch[0], line) for line in batch[1]]


def _must_stop(job: Job, cleaned: list[bytes]) -> bool:
    fatal = (NOTICE + b"[",) * (not job.skips_bad_rows) + (NOTICE + b"{",) * (not job.allows_damage)
    return any(line.startswith(fatal) for line in cleaned)


def _worker_count() -> int:
    return min(len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1, MAX_WORKERS)


def _in_workers(job: Job, batches: Iterator[Batch]) -> Iterator[list[bytes]]:
    if (first := next(batches, None)) is None:
        return
    pending: deque[Future[list[bytes]]] = deque()
    # Spawned, since a forked worker would share our locks and keep them after a kill.
    with ProcessPoolExecutor(_worker_count(), multiprocessing.get_context("spawn"), _start, (job,)) as pool:
        try:
            for batch in chain([first], batches):
                pending.append(pool.submit(_work, batch))
                if len(pending) > 4 * _worker_count():
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)
        except BrokenExecutor:
            raise TracetapError("A cleaning process was killed, perhaps for lack of memory.") from None


def _start(job: Job) -> None:
    global _worker
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker = Cleaner(job)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _work(batch: Batch) -> list[bytes]:
    return _clean(_worker, batch)
