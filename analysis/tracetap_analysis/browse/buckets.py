"""Dividing a period into equal buckets, and requests into a few groups that a legend can hold."""

import math
from dataclasses import dataclass

from tracetap_analysis.explain.senders import UNNAMED
from tracetap_record.columns import sql_text
from tracetap_record.times import DAY_S
from tracetap_store.table import RowTable

MAX_GROUPS = 8
OTHERS = "(others)"
_ROUND_WIDTHS_S = (
    *(0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
    *(DAY_S * 2**power for power in range(30)),
)


@dataclass(frozen=True, slots=True)
class Buckets:
    start_s: float
    width_s: float
    count: int

    @classmethod
    def on_the_clock(cls, since_s: float, until_s: float, most: float) -> "Buckets":
        """Buckets of a round width that start at a round time.

        The first and last may extend past the period.
        """
        width_s = next(width_s for width_s in _ROUND_WIDTHS_S if (until_s - since_s) / width_s <= most)
        start_s = since_s // width_s * width_s
        return cls(start_s, width_s, max(1, math.ceil((until_s - start_s) / width_s)))

    def edges_s(self) -> list[float]:
        return [self.start_s + index * self.width_s for index in range(self.count + 1)]

    def position_sql(self, time_s: str) -> str:
        """SQL for a time's position in buckets from the start, as a fraction between 0 and `count`."""
        distance = f"({time_s} - {self.start_s!r}::DOUBLE) / {self.width_s!r}::DOUBLE"
        return f"least(greatest({distance}, 0), {self.count})"

    def index_sql(self, time_s: str) -> str:
        return f"least(floor({self.position_sql(time_s)})::INTEGER, {self.count - 1})"


def name_sql(table: RowTable, by: str | None) -> str:
    """SQL for the name of a request's group. `by` is a label or a column; without it there is one group."""
    return f"coalesce({table.column(by)}::VARCHAR, '{UNNAMED}')" if by else "'all'"


def largest_groups(table: RowTable, rows: str, weight: str = "count(*)") -> tuple[list[str], str]:
    """The largest values of the column `name`, then `OTHERS` if there are more; and SQL for a row's index."""
    found = table.query(
        f"SELECT name FROM {rows} GROUP BY 1 ORDER BY {weight} DESC, 1 LIMIT {MAX_GROUPS + 1}"
    )
    names = [row["name"] for row in found[:MAX_GROUPS]]
    cases = "".join(f" WHEN {sql_text(name)} THEN {index}" for index, name in enumerate(names))
    index_sql = f"CASE name{cases} ELSE {MAX_GROUPS} END" if names else "0"
    return names + [OTHERS] * (len(found) > MAX_GROUPS), index_sql
