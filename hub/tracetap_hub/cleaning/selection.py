"""The steps that need the order of arrival: duplicates, conversations, bots and sample pools.

A first pass notes each record in a table and sets it aside. The table then says which ones go, and it
decides for whole conversations, so that none is ever split.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import orjson

from tracetap_capture.sessions import SessionTracker
from tracetap_hub.cleaning.cleaner import NOTICE, Facts, Job
from tracetap_record.errors import TracetapError
from tracetap_record.record import Record
from tracetap_store.scratch import scratch_database
from tracetap_store.sorting import Spool

OPEN_CONVERSATIONS = 300_000  # About 50 MB. A conversation is found again within so many later turns.
_BATCH_ROWS = 2000

_MARK_BOTS = """
UPDATE seen SET unwanted = 'bot' WHERE unwanted IS NULL AND flood IN (
    SELECT flood FROM (
        SELECT flood, julianday(at) - julianday(lag(at, :n - 1) OVER alike) AS days
        FROM seen WHERE flood NOT NULL WINDOW alike AS (PARTITION BY flood ORDER BY place))
    WHERE days <= 1.0 / 24)"""
_SPARE_CONVERSATIONS = """
UPDATE seen SET unwanted = NULL WHERE unwanted NOT NULL AND session IN (
    SELECT session FROM seen WHERE unwanted IS NULL)"""
_DRAW_POOLS = (
    "UPDATE seen SET unwanted = 'flagged' WHERE unwanted IS NULL AND stratum IS NULL",
    """UPDATE seen SET unwanted = 'another turn of its conversation' WHERE place IN (
        SELECT place FROM (
            SELECT place, row_number() OVER (PARTITION BY session ORDER BY draw(place, 1)) AS rank
            FROM seen WHERE unwanted IS NULL AND session NOT NULL)
        WHERE rank > 1)""",
    """UPDATE seen SET unwanted = 'stratum full' WHERE place IN (
        SELECT place FROM (
            SELECT place, row_number() OVER (PARTITION BY stratum ORDER BY draw(place, 2)) AS rank
            FROM seen WHERE unwanted IS NULL)
        WHERE rank > :size)""",
)


@dataclass(frozen=True, slots=True)
class Pool:
    per_stratum: int
    seed: int

    def draw(self, place: int, purpose: int) -> bytes:
        return hashlib.blake2b(f"{self.seed}/{purpose}/{place}".encode(), digest_size=8).digest()


class Selection:
    def __init__(self, job: Job, pool: Pool | None, report_bad_row: Callable[[str], None]) -> None:
        self._job, self._pool, self._report_bad_row = job, pool, report_bad_row
        self._sessions = SessionTracker(job.keys, OPEN_CONVERSATIONS)
        self._rows: list[tuple[object, ...]] = []
        self.counts: Counter[str] = Counter()
        self.damaged_segments = 0

    def records(self, lines: Iterable[bytes], folder: Path) -> Iterator[Record]:
        """From a runner's sorted lines, the records that stay."""
        with closing(scratch_database()) as self._database:
            self._database.execute(
                "CREATE TABLE seen (place INTEGER PRIMARY KEY, session, at, flood, unwanted, stratum)"
            )
            set_aside = Spool(self._noted(self._distinct(lines)), folder)
            self._decide()
            verdicts = self._database.execute("SELECT unwanted FROM seen ORDER BY place")
            for line, (unwanted,) in zip(set_aside, verdicts, strict=True):
                self.counts[f"left out: {unwanted}" if unwanted else "kept"] += 1
                if not unwanted:
                    yield orjson.loads(line)

    def _distinct(self, lines: Iterable[bytes]) -> Iterator[tuple[Facts, bytes]]:
        previous = b""
        for line in lines:
            self.counts["read"] += 1
            if line.startswith(NOTICE):
                self._take_notice(json.loads(line[len(NOTICE) :]))
                continue
            key, listed, body = line.split(b"\t", 2)
            if key == previous:
                self.counts["left out: duplicate"] += 1
                continue
            previous, facts = key, Facts(*orjson.loads(listed))
            for step in facts.done:
                self.counts[step] += 1
            if body != b"\n":
                yield facts, body

    def _take_notice(self, notice: dict[str, str] | list[str] | str | None) -> None:
        if isinstance(notice, dict):
            if not self._job.allows_damage:
                raise TracetapError(f"{notice['damage']} To add what can be read, add --allow-damaged.")
            self._report_bad_row(notice["damage"])
            self.damaged_segments += 1
            self.counts["read"] -= 1
            return
        if isinstance(notice, str):
            raise TracetapError(notice)
        if notice is None:
            self.counts["left out: no answered question"] += 1
            return
        file, line, fault = notice
        if not self._job.skips_bad_rows:
            raise TracetapError(f"{file}, line {int(line)}: {fault}. Mend it, or add --skip-bad-rows.")
        self._report_bad_row(f"{file}, line {int(line)}: {fault}. Left out.")
        self.counts["left out: bad row"] += 1

    def _noted(self, records: Iterable[tuple[Facts, bytes]]) -> Iterator[bytes]:
        for facts, body in records:
            session = facts.session_id
            if not session and facts.has_messages:
                record: Record = orjson.loads(body)
                session = record["session_id"] = self._sessions.session_of(record)
                body = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
                self.counts["given a session"] += 1
            unwanted = None if facts.is_wanted else "not selected"
            self._rows.append(
                (session, facts.flood and facts.timestamp, facts.flood, unwanted, facts.stratum)
            )
            if len(self._rows) == _BATCH_ROWS:
                self._store_rows()
            yield body
        self._store_rows()

    def _store_rows(self) -> None:
        self._database.executemany("INSERT INTO seen VALUES (NULL, ?, ?, ?, ?, ?)", self._rows)
        self._rows.clear()

    def _decide(self) -> None:
        if limits := self._job.thresholds:
            self._database.execute(_MARK_BOTS, {"n": limits.bot_requests_an_hour})
        self._database.execute(_SPARE_CONVERSATIONS)
        if self._pool:
            self._database.create_function("draw", 2, self._pool.draw, deterministic=True)
            for statement in _DRAW_POOLS:
                self._database.execute(statement, {"size": self._pool.per_stratum})
