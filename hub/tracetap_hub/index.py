"""The SQLite index. It is derived from the datasets' files, and is brought up to date when it is opened."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import orjson

from tracetap_record.errors import TracetapError
from tracetap_record.progress import Progress, no_progress
from tracetap_store.hub_folder import CARD_FILE, INDEX_FILE, RECORDS_FILE, HubFolder
from tracetap_store.scratch import CACHE_KIB

BUSY_TIMEOUT_S = 600
SUMMARIES_FILE = "summaries.jsonl"  # Beside a draft, so that `commit` need not read the records.
# Append only. The index's version, in `user_version`, is the number of migrations applied.
MIGRATIONS = (
    """CREATE TABLE datasets (
        name TEXT PRIMARY KEY, kind TEXT, requests INTEGER, start TEXT, end TEXT, mean_input REAL,
        mean_output REAL, unit TEXT, model_version TEXT, licence TEXT, content_hash TEXT, card TEXT);
    CREATE TABLE requests (
        dataset TEXT NOT NULL, scenario TEXT, prompt_tokens INTEGER, completion_tokens INTEGER,
        flagged INTEGER NOT NULL, timestamp TEXT NOT NULL, flags TEXT,
        request_id TEXT NOT NULL, trace_id TEXT, session_id TEXT);
    CREATE INDEX by_dataset ON requests (dataset, scenario, flagged, prompt_tokens, completion_tokens);
    CREATE INDEX by_scenario ON requests (scenario, flagged, prompt_tokens, completion_tokens);""",
)


@contextmanager
def reading(hub: HubFolder) -> Iterator[sqlite3.Connection]:
    """A read-only connection to an up-to-date index."""
    hub.require()
    if not _is_current(hub):
        with _writing(hub) as database:
            _update(hub, database)
    with _connect(hub, "ro") as database:
        yield database


def content_hashes(hub: HubFolder) -> dict[str, str]:
    with reading(hub) as database:
        return dict(database.execute("SELECT name, content_hash FROM datasets"))


def reindex(hub: HubFolder, progress: Progress = no_progress) -> None:
    hub.require()
    with hub.locked():
        discard(hub)
        with _writing(hub) as database:
            _update(hub, database, progress)


def discard(hub: HubFolder) -> None:
    """Delete the index, which is rebuilt when it is next opened. Call with the hub locked."""
    for name in (INDEX_FILE, f"{INDEX_FILE}-journal"):
        (hub.root / name).unlink(missing_ok=True)


def commit(hub: HubFolder, draft: Path, name: str) -> None:
    """Add a draft to the index and the hub. If killed in between, the next reader fixes the index."""
    with _writing(hub) as database:
        with database:
            if (draft / CARD_FILE).exists():
                with (draft.parent / SUMMARIES_FILE).open("rb") as summaries:
                    _replace_rows(database, _dataset_row(name, draft), map(orjson.loads, summaries))
            else:
                _delete_rows(database, name)
        hub.commit(draft, name)


@contextmanager
def _connect(hub: HubFolder, mode: str) -> Iterator[sqlite3.Connection]:
    path = hub.root / INDEX_FILE
    try:
        uri = f"{path.absolute().as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True)) as database:
            if (version := _version(database)) > len(MIGRATIONS):
                raise TracetapError(
                    f"{path} has version {version}; this tracetap reads {len(MIGRATIONS)}. Upgrade it."
                )
            yield database
    except sqlite3.DatabaseError as error:
        raise TracetapError(f"Cannot use {path}: {error}. To rebuild it: tracetap hub reindex") from None


@contextmanager
def _writing(hub: HubFolder) -> Iterator[sqlite3.Connection]:
    with hub.locked(), _connect(hub, "rwc") as database:
        database.execute("PRAGMA secure_delete = ON")  # Erased ids must not linger in free pages.
        database.execute(f"PRAGMA cache_size = -{CACHE_KIB}")
        for version in range(_version(database), len(MIGRATIONS)):
            database.executescript(
                f"BEGIN; {MIGRATIONS[version]} PRAGMA user_version = {version + 1}; COMMIT"
            )
        yield database


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _cards(hub: HubFolder) -> dict[str, str]:
    return {name: (hub.root / name / CARD_FILE).read_text("utf-8-sig", "replace") for name in hub.names()}


def _is_current(hub: HubFolder) -> bool:
    # A journal is a write in progress, or one that was killed and that only a writer can roll back.
    if not (hub.root / INDEX_FILE).exists() or (hub.root / f"{INDEX_FILE}-journal").exists():
        return False
    with _connect(hub, "ro") as database:
        if _version(database) < len(MIGRATIONS):
            return False
        return dict(database.execute("SELECT name, card FROM datasets")) == _cards(hub)


def _update(hub: HubFolder, database: sqlite3.Connection, progress: Progress = no_progress) -> None:
    from tracetap_hub.summary import summary_of
    from tracetap_store.jsonl import read_records

    names, indexed = hub.names(), dict(database.execute("SELECT name, content_hash FROM datasets"))
    with database:
        for name in indexed.keys() - names:
            _delete_rows(database, name)
    for done, name in enumerate(names):
        progress("Indexing", done, len(names))
        row, path = _dataset_row(name, hub.root / name), hub.root / name / RECORDS_FILE
        with database:
            if indexed.get(name, "") != row["content_hash"]:
                _replace_rows(database, row, map(summary_of, read_records(path) if path.exists() else ()))
            else:
                _put_dataset(database, row)


def _replace_rows(database: sqlite3.Connection, dataset: dict[str, Any], summaries: Iterable[Any]) -> None:
    name = dataset["name"]
    _delete_rows(database, name)
    # Building an index anew takes a third of the time of adding the same rows to it one by one.
    [(others,)] = database.execute("SELECT total(requests) FROM datasets")
    listed = database.execute(
        "SELECT name, sql FROM sqlite_master WHERE name IN ('by_dataset', 'by_scenario')"
    )
    rebuilt = {index: sql for index, sql in listed if (dataset["requests"] or 0) > others}
    for index in rebuilt:
        database.execute(f"DROP INDEX {index}")
    before = itemgetter("scenario", "input_tokens", "output_tokens", "flagged", "arrival")
    after = itemgetter("request_id", "trace_id", "session_id")
    rows = ((name, *before(row), ",".join(row["flags"] or ()) or None, *after(row)) for row in summaries)
    database.executemany(f"INSERT INTO requests VALUES ({', '.join('?' * 10)})", rows)
    for statement in rebuilt.values():
        database.execute(statement)
    _put_dataset(database, dataset)


def _dataset_row(name: str, folder: Path) -> dict[str, object]:
    from tracetap_store.card import read_card  # A query starts without pydantic.

    card = read_card(folder)
    return {
        "name": name,
        "kind": name.partition("/")[0],
        "requests": card.request_count,
        "start": card.time_range and card.time_range.start,
        "end": card.time_range and card.time_range.end,
        "mean_input": card.mean_input_length,
        "mean_output": card.mean_output_length,
        "unit": card.length_unit,
        "model_version": card.model_version,
        "licence": card.licence,
        "content_hash": card.content_hash,
        "card": (folder / CARD_FILE).read_text("utf-8-sig", "replace"),
    }


def _put_dataset(database: sqlite3.Connection, row: dict[str, object]) -> None:
    database.execute(f"REPLACE INTO datasets ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)


def _delete_rows(database: sqlite3.Connection, name: str) -> None:
    database.execute("DELETE FROM requests WHERE dataset = ?", (name,))
    database.execute("DELETE FROM datasets WHERE name = ?", (name,))
