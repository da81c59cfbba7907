"""Confidence intervals by the circular block bootstrap.

Neighbouring requests share a queue, so their latencies are not independent. Drawing runs of neighbours
keeps that, where drawing single requests would give intervals that are too narrow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tracetap_record.rounding import rounded

RESAMPLES = 400
MIN_VALUES = 5
MAX_VALUES = 5000  # Longer series are thinned, which only widens the interval.
_BOUNDS = (2.5, 97.5)

type Statistic = Callable[..., np.ndarray]  # of each row of its arrays


@dataclass(frozen=True, slots=True)
class IntervalEstimate:
    value: float | None = None
    low: float | None = None
    high: float | None = None
    resampled: np.ndarray | None = field(default=None, repr=False)

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)

    def json(self) -> dict[str, float | None]:
        return {"value": self.value, "low": self.low, "high": self.high}

    def scaled(self, factor: float) -> "IntervalEstimate":
        value, low, high = (
            None if one is None else one * factor for one in (self.value, self.low, self.high)
        )
        return IntervalEstimate(value, low, high)

    def spell(self, scale: int = 1) -> str:
        """The value as text, with its interval in brackets."""

        def number(value: float) -> str:
            return rounded(round(value * scale, 3) + 0)

        if self.value is None:
            return "-"
        if self.low is None or self.high is None:
            return number(self.value)
        return f"{number(self.value)} ({number(self.low)} to {number(self.high)})"

    def __sub__(self, other: "IntervalEstimate") -> "IntervalEstimate":
        if self.value is None or other.value is None:
            return IntervalEstimate()
        if self.resampled is None or other.resampled is None:
            return IntervalEstimate(self.value - other.value)
        return _bounded(self.value - other.value, self.resampled - other.resampled)


def mean(rows: np.ndarray) -> np.ndarray:
    return np.asarray(rows.mean(axis=-1))


def rank(percent: float) -> Statistic:
    return lambda rows: np.percentile(rows, percent, axis=-1)


def share(parts: np.ndarray, wholes: np.ndarray) -> np.ndarray:
    return np.asarray(parts.sum(axis=-1) / np.maximum(wholes.sum(axis=-1), 1))


def estimate(statistic: Statistic, *columns: Sequence[float], seed: int = 0) -> IntervalEstimate:
    """The columns hold one value for each request, in order of arrival."""
    arrays = [np.asarray(column, dtype=float) for column in columns]
    if not len(arrays[0]):
        return IntervalEstimate()
    value = float(statistic(*arrays))
    if len(arrays[0]) < MIN_VALUES:
        return IntervalEstimate(value)
    dice = np.random.default_rng(seed)
    if len(arrays[0]) > MAX_VALUES:
        kept = np.sort(dice.choice(len(arrays[0]), MAX_VALUES, replace=False))
        arrays = [array[kept] for array in arrays]
    count = len(arrays[0])
    block = round(math.sqrt(count))
    starts = dice.integers(count, size=(RESAMPLES, math.ceil(count / block), 1))
    places = (starts + np.arange(block)).reshape(RESAMPLES, -1)[:, :count] % count
    # Centre the interval on the full series' value, since the thinned series gives a slightly different one.
    return _bounded(value, statistic(*(array[places] for array in arrays)) - statistic(*arrays) + value)


def _bounded(value: float, resampled: np.ndarray) -> IntervalEstimate:
    low, high = np.percentile(resampled, _BOUNDS).tolist()
    return IntervalEstimate(value, min(low, value), max(high, value), resampled)
