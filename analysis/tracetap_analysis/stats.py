"""Percentiles and ratios, in bounded memory."""

import math
import random
from array import array
from collections.abc import Iterable, Sequence
from typing import Any

PERCENTILES = (50, 90, 95, 99)
MAX_KEPT_VALUES = 100_000  # Percentiles are exact up to here, and come from a uniform sample beyond.


def percentile(ordered: Sequence[float], rank: float) -> float:
    """Of sorted values, interpolated as NumPy does."""
    place = (len(ordered) - 1) * rank / 100
    below, above = ordered[math.floor(place)], ordered[math.ceil(place)]
    return below + (above - below) * (place % 1)


def distribution(values: Iterable[float]) -> dict[str, Any]:
    """`count`, `mean`, `p50`, `p90`, `p95`, `p99` and `max`; all but the count are None without values."""
    ordered = sorted(values)
    return {
        "count": len(ordered),
        "mean": ratio(math.fsum(ordered), len(ordered)),
        **{f"p{rank}": percentile(ordered, rank) if ordered else None for rank in PERCENTILES},
        "max": ordered[-1] if ordered else None,
    }


def ratio(part: float, whole: float | None) -> float | None:
    return part / whole if whole else None


class Values:
    """Numbers in the order given, thinned at random once there are too many. Count, sum and max are exact."""

    def __init__(self, limit: int = MAX_KEPT_VALUES) -> None:
        self.kept, self._limit = array("d"), limit
        self.count, self.total, self.largest = 0, 0.0, -math.inf
        self._share = 1.0
        self._dice: random.Random | None = None

    def add(self, value: float) -> None:
        self.count += 1
        self.total += value
        self.largest = max(self.largest, value)
        if self._dice is None or self._dice.random() < self._share:
            self.kept.append(value)
        if len(self.kept) > self._limit:
            self._dice = dice = self._dice or random.Random(0)
            self.kept = array("d", (kept for kept in self.kept if dice.random() < 0.5))
            self._share /= 2

    @property
    def mean(self) -> float | None:
        return ratio(self.total, self.count)

    def at(self, rank: float) -> float | None:
        return percentile(sorted(self.kept), rank) if self.kept else None

    def summary(self) -> dict[str, Any]:
        exact = {"count": self.count, "mean": self.mean, "max": self.largest} if self.count else {}
        return distribution(self.kept) | exact
