"""`tracetap sql`"""

from itertools import islice
from typing import Annotated

import orjson
import typer

from tracetap.flags.data import DEFAULT_HUB, HubFlag
from tracetap.flags.selection import Selection, with_selection
from tracetap.flags.sources import SourcesArgument
from tracetap.output import (
    CsvFlag,
    JsonFlag,
    cell,
    print_csv,
    print_json_rows,
    print_table,
    progress,
    remark,
    warn_of_missing,
)
from tracetap_record.errors import TracetapError

MAX_TABLE_ROWS = 1000


@with_selection
def sql(
    query: Annotated[str, typer.Argument(metavar="QUERY", help="One SELECT, in DuckDB's SQL.")],
    sources: SourcesArgument,
    selection: Selection,
    hub: HubFlag = DEFAULT_HUB,
    json: JsonFlag = False,
    csv: CsvFlag = False,
) -> None:
    """Query the table `requests`, which has a row for each request and no conversation text.

    Times are in UTC. "DESCRIBE requests" lists the columns.

    Example: tracetap sql "SELECT model, median(ttft_ms) FROM requests GROUP BY 1" captures
    """
    from tracetap_store.reader import open_requests
    from tracetap_store.user_sql import run_sql

    if json and csv:
        raise TracetapError("Give --json or --csv, not both.")
    with progress() as update:
        requests = open_requests(sources, selection, hub, update)
    names, rows = run_sql(requests, query)
    warn_of_missing(requests)
    if json:
        print_json_rows((dict(zip(names, row, strict=True)) for row in rows), missing=requests.missing)
    elif csv:
        print_csv(names, rows)
    else:
        print_table(names, islice(rows, MAX_TABLE_ROWS), show=_unrounded)
        if next(rows, None):
            remark(
                f"Only the first {MAX_TABLE_ROWS:,} rows are shown. For all, add --csv or --json.", "yellow"
            )


def _unrounded(value: object) -> str:
    if isinstance(value, list | dict):
        return cell(orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS).decode())
    return f"{value:,.13g}" if isinstance(value, float) else cell(value)
