"""Least squares on a simulation, whose result moves in small jumps as admissions change their order.

A library's optimiser probes finely, sees those jumps as slopes, and stalls. This is Gauss-Newton with probes
that start coarse and shrink.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import lsq_linear

from tracetap_lab.simulate.phases import Floats

PROBES = (0.05, 0.04, 0.03, 0.02, 0.02, 0.01, 0.01, 0.005, 0.002)  # in units, one for each round
REACH = 5  # One round moves by at most this many probe lengths.
SHARES = (0, 1, 0.5, 0.2)  # shares of a round's move to try; the best is taken


class Unknown(NamedTuple):
    start: float
    unit: float
    """A typical size of the parameter. With 0, the parameter is not changed."""
    lowest: float = 0
    highest: float = np.inf


def descend(misses: Callable[[Floats], Floats], unknowns: Sequence[Unknown]) -> Floats:
    values, units, lowest, highest = np.array(unknowns, float).T
    free = np.flatnonzero(units)
    axes = np.diag(units)[free]
    for probe in PROBES:
        slopes = []
        for index, axis in zip(free, axes, strict=True):
            up, down = ((values + sign * probe * axis).clip(lowest, highest) for sign in (1, -1))
            slopes.append((misses(up) - misses(down)) * units[index] / (up - down)[index])
        bounds = [
            ((edge - values)[free] / units[free]).clip(-REACH * probe, REACH * probe)
            for edge in (lowest, highest)
        ]
        move = lsq_linear(np.transpose(slopes), -misses(values), bounds, "bvls").x @ axes
        tried = [(values + share * move).clip(lowest, highest) for share in SHARES]
        values = min(tried, key=lambda one: np.square(misses(one)).sum())
    return np.asarray(values)
