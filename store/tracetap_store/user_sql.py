"""Running SQL that a user typed. It can read the selected records and nothing else, and change nothing."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import duckdb

from tracetap_record.columns import sql_text
from tracetap_record.errors import TracetapError
from tracetap_store.reader import Requests

_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.%gZ"


def run_sql(requests: Requests, sql: str) -> tuple[list[str], Iterator[tuple[Any, ...]]]:
    """The names of the result's columns, each unique, and its rows as values that JSON can hold."""
    requests.forbid_other_files()
    with _explained():
        if [one.type for one in requests.db.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
            raise TracetapError('Give one SELECT statement, such as "SELECT count(*) FROM requests".')
        # As a subquery it gets unique column names, and DESCRIBE and SUMMARIZE work there too.
        subquery = f"FROM query({sql_text(sql)})"
        names, kinds, *_ = zip(*requests.db.execute(f"DESCRIBE {subquery}").fetchall(), strict=True)
        columns = ", ".join(_plain(f"#{number}", kind) for number, kind in enumerate(kinds, 1))
        result = requests.db.execute(f"SELECT {columns} {subquery}")
        first = result.fetchmany(4096)

    def rows() -> Iterator[tuple[Any, ...]]:
        with _explained():
            yield from first
            while batch := result.fetchmany(4096):
                yield from batch

    return list(names), map(_within_64_bits, rows()) if "HUGEINT" in " ".join(kinds) else rows()


def _within_64_bits(row: tuple[Any, ...]) -> tuple[Any, ...]:
    """Narrow sums to 64 bits, since JSON libraries refuse DuckDB's 128-bit integers."""
    return tuple(float(value) if isinstance(value, int) and abs(value) >= 2**63 else value for value in row)


def _plain(column: str, kind: str) -> str:
    """Make a value fit JSON. Times are written as in a record, and other types become numbers or text."""
    if re.fullmatch(r"TIMESTAMP[\w ]*", kind):
        return f"strftime({column}, '{_TIME_FORMAT}')"
    if re.fullmatch(r"DECIMAL\(.*\)", kind):
        return f"{column}::DOUBLE"
    has_other_types = re.search(r"\b(TIME\w*|INTERVAL|DATE|BLOB|BIT|UUID|DECIMAL)\b", kind)
    return f"{column}::VARCHAR" if has_other_types else column


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except duckdb.PermissionException:
        raise TracetapError("A query can read only the table `requests`. Give files as sources.") from None
    except duckdb.Error as error:
        message = " ".join(str(error).partition("\n\nLINE ")[0].split())
        hint = "Text needs 'single quotes'. To list the columns: DESCRIBE requests" * ("column" in message)
        raise TracetapError(f"Bad query: {message} {hint}".rstrip()) from None
