"""Percentiles and ratios of numbers that are in memory. For stored records, see `aggregates`."""

import math
import statistics
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

PERCENTILES = (50, 90, 95, 99)


class Values:
    """Numbers in the order given, at 8 bytes each."""

    def __init__(self, values: Iterable[float] = ()) -> None:
        self.kept = array("d", values)
        self.add = self.kept.append

    @property
    def count(self) -> int:
        return len(self.kept)

    @property
    def total(self) -> float:
        return math.fsum(self.kept)

    def at(self, rank: int) -> float | None:
        return self._percentiles()[rank - 1]

    def summary(self) -> dict[str, Any]:
        """`count`, `mean`, `p50`, `p90`, `p95`, `p99` and `max`. Only the count is never None."""
        cuts = self._percentiles()
        return {
            "count": self.count,
            "mean": ratio(self.total, self.count),
            **{f"p{rank}": cuts[rank - 1] for rank in PERCENTILES},
            "max": max(self.kept, default=None),
        }

    def _percentiles(self) -> Sequence[float | None]:
        """From the 1st to the 99th, interpolated as in NumPy and DuckDB."""
        if self.count > 1:
            return statistics.quantiles(self.kept, n=100, method="inclusive")
        return [max(self.kept, default=None)] * 99


def distribution(values: Iterable[float]) -> dict[str, Any]:
    return Values(values).summary()


def ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if whole and part is not None else None
