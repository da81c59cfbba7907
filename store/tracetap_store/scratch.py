"""Tables that would outgrow memory. SQLite keeps them in an unlinked file, freed even after SIGKILL."""

import sqlite3
from pathlib import Path

CACHE_KIB = 64 * 1024
_NEXT_NUMBER = "INSERT INTO scopes VALUES (?, 0) ON CONFLICT DO UPDATE SET last = last + 1 RETURNING last"


def scratch_database(path: Path | str = "") -> sqlite3.Connection:
    database = sqlite3.connect(path)
    database.executescript(f"PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA cache_size=-{CACHE_KIB}")
    return database


class Numbering:
    """Numbers values 0, 1, 2... in the order in which they are first seen, separately in each scope."""

    def __init__(self) -> None:
        self._database = scratch_database()
        self._database.executescript(
            "CREATE TABLE numbers (scope, value, number, PRIMARY KEY (scope, value)) WITHOUT ROWID;"
            "CREATE TABLE scopes (scope PRIMARY KEY, last) WITHOUT ROWID"
        )

    def number(self, value: str, scope: str = "") -> int:
        run = self._database.execute
        found = run("SELECT number FROM numbers WHERE scope = ? AND value = ?", (scope, value)).fetchone()
        if found is None:
            [found] = run(_NEXT_NUMBER, (scope,))
            run("INSERT INTO numbers VALUES (?, ?, ?)", (scope, value, *found))
        return int(found[0])

    def close(self) -> None:
        self._database.close()
