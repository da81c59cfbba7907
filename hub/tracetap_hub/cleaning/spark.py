"""Building a dataset on Spark. Records stay on the executors; the driver gets only counts and warnings.

Executors read the sources and write into the hub's draft folder, so they need the driver's paths.
"""

import hashlib
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import orjson
import zstandard

from tracetap_hub.cleaning import selection, timeline
from tracetap_hub.cleaning.cleaner import FACTS, Cleaner, CleaningJob, Origin, lines_of
from tracetap_hub.cleaning.notices import Notice, StepCounts
from tracetap_hub.dataset import describe_dataset, write_entries
from tracetap_hub.index import SUMMARIES_FILE
from tracetap_record.errors import TracetapError, require_extra
from tracetap_record.progress import Progress
from tracetap_store.card import Card
from tracetap_store.hub_folder import RECORDS_FILE
from tracetap_store.parts import SourcePart

PARTITION_BYTES = 128 * 2**20
TASKS_PER_CORE = 4
_PLACES_PER_TASK = 2**40
_SETTINGS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.autoBroadcastJoinThreshold": "-1",  # A broadcast table passes through the driver.
    # The driver keeps the history of past tasks for Spark's web UI.
    "spark.ui.retainedTasks": "1000",
}


def build_on_spark(
    parts: list[SourcePart],
    job: CleaningJob,
    draft: Path,
    card: Card,
    steps: StepCounts,
    progress: Progress,
    master: str,
) -> Card | None:
    """Write the dataset into `draft`. None if no record stays."""
    draft = draft.absolute()
    with _session(master) as spark:
        from pyspark import StorageLevel

        progress("Cleaning on Spark", 0, None)
        context = spark.sparkContext
        cleaned = context.parallelize(parts, min(len(parts), TASKS_PER_CORE * context.defaultParallelism))
        cleaned = cleaned.mapPartitionsWithIndex(partial(_clean, job, draft, Path.cwd())).persist(
            StorageLevel.DISK_ONLY
        )
        totals = cleaned.mapPartitions(_count).collect()
        if any(notices for notices, _ in totals):
            for notice in cleaned.filter(lambda item: isinstance(item, Notice)).toLocalIterator():
                steps.note(notice)

        progress("Selecting on Spark", 0, None)
        partitions = max(context.defaultParallelism, sum(size for _, size in totals) // PARTITION_BYTES)
        spark.conf.set("spark.sql.shuffle.partitions", partitions)
        rows = cleaned.filter(lambda item: not isinstance(item, Notice))
        schema = ", ".join(f"{name} {kind}" for name, kind in FACTS.items())
        lines = spark.createDataFrame(rows, "facts BINARY, line BINARY", verifySchema=False)
        facts = lines.selectExpr(f"from_json(CAST(facts AS STRING), '{schema}') AS facts", "line")
        facts.select("facts.*", "line").createOrReplaceTempView("facts")
        if (start_s := selection.select(_SparkTables(spark), job, steps.counts)) is None:
            return None

        progress("Writing on Spark", 0, None)
        kept = spark.sql("SELECT kept.id, line, kept.arrival_s, inferred FROM facts JOIN kept USING (place)")
        kept = kept.repartitionByRange(partitions, "id").sortWithinPartitions("id").rdd
        sizes = kept.mapPartitions(lambda rows: [sum(1 for _ in rows)]).collect() if job.renumbers else []
        first_orders = dict(enumerate(accumulate(sizes, initial=0)))
        pieces = kept.mapPartitionsWithIndex(partial(_write, job, draft, start_s, first_orders)).collect()
        [written] = context.parallelize([pieces], 1).map(partial(_assemble, draft, card)).collect()
    if not isinstance(written, Card) or written.request_count != steps.counts["kept"]:
        raise TracetapError("Spark wrote fewer or more records than it selected, so nothing was added.")
    return written


@contextmanager
def _session(master: str) -> Iterator[Any]:
    require_extra("spark", "pyspark")
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    builder = SparkSession.Builder().master(master).appName("tracetap hub add").config(map=dict(_SETTINGS))
    if master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        builder = builder.config("spark.ui.enabled", "false")
    try:
        with builder.getOrCreate() as spark:
            yield spark
    except (Py4JError, PySparkException) as error:
        # A Python traceback ends with its cause, and a Java one has it on a line that starts with a colon.
        lines = str(error).splitlines() or [type(error).__name__]
        causes = [line for line in lines if line.partition(": ")[0].endswith("Error")]
        cause = next(iter(causes or [line for line in lines if line.startswith(": ")] or lines))
        raise TracetapError(
            f"Spark failed on {master}: {cause.strip(': .')[:300]}. Check the master, Java and the executors."
        ) from None


class _SparkTables:
    def __init__(self, spark: Any) -> None:
        self._spark = spark

    def define(self, name: str, select: str) -> None:
        self._keep(name, self._spark.sql(select))

    def define_sessions(self) -> None:
        histories = (
            self._spark.table("histories").repartition("opening").sortWithinPartitions("opening", "id")
        )
        sessions = histories.rdd.mapPartitions(selection.inferred_sessions)
        self._keep("sessions", self._spark.createDataFrame(sessions, "id STRING, inferred STRING"))

    def stream(self, sql: str) -> Iterator[tuple[Any, ...]]:
        yield from self._spark.sql(sql).collect()

    def _keep(self, name: str, table: Any) -> None:
        from pyspark import StorageLevel

        table.persist(StorageLevel.DISK_ONLY).createOrReplaceTempView(name)


# The functions below run on the executors.


def _clean(
    job: CleaningJob, draft: Path, driver_folder: Path, number: int, parts: Iterable[SourcePart]
) -> Iterator[tuple[bytes, bytes] | Notice]:
    if not os.access(draft, os.W_OK):
        yield Notice(
            "fatal",
            f"A Spark executor cannot write to {draft}. Put the hub on a file system that every executor "
            "mounts at that path, and can write to.",
        )
        return
    try:
        with chdir(driver_folder if driver_folder.is_dir() else "."):  # For relative paths.
            cleaner, place = Cleaner(job), number * _PLACES_PER_TASK
            for part in parts:
                origin = Origin.of(part)
                for line in lines_of(part):
                    item, place = cleaner.clean(origin, line), place + 1
                    yield (
                        item
                        if isinstance(item, Notice)
                        else (orjson.dumps(item[0] | {"place": place}), item[1])
                    )
    except (TracetapError, OSError) as error:
        yield Notice("fatal", str(error))


def _count(items: Iterable[tuple[bytes, bytes] | Notice]) -> Iterator[tuple[int, int]]:
    """The number of notices and the bytes of the lines."""
    notices = size = 0
    for item in items:
        if isinstance(item, Notice):
            notices += 1
        else:
            size += len(item[1])
    yield notices, size


def _write(
    job: CleaningJob,
    draft: Path,
    start_s: float,
    first_orders: dict[int, int],
    number: int,
    rows: Iterable[Any],
) -> Iterator[Path]:
    """Write one range of the dataset. Each attempt of a task has its own folder, so retries are safe."""
    piece = draft.parent / f"piece-{number}-{secrets.token_hex(4)}" / draft.name
    piece.mkdir(parents=True)
    kept = ((bytes(row.line), row.arrival_s, row.inferred) for row in rows)
    write_entries(timeline.entries(kept, job, start_s, first_orders.get(number, 0)), piece)
    yield piece


def _assemble(draft: Path, card: Card, pieces: list[Path]) -> Card | None:
    """One task joins the pieces, because a dataset is one file with one hash and one SQLite index."""
    for name in (RECORDS_FILE, f"../{SUMMARIES_FILE}"):
        with (draft / name).open("wb") as whole:
            for piece in pieces:
                with (piece / name).open("rb") as file:
                    shutil.copyfileobj(file, whole)
    with zstandard.open(draft / RECORDS_FILE) as records:
        digest = hashlib.file_digest(records, "sha256")
    return describe_dataset(draft, f"sha256:{digest.hexdigest()}", card)
