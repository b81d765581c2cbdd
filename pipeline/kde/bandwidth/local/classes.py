"""Share each row between two classes of bandwidth, so that each class can be summed at one width.

Class k has the bandwidth h * trim / ratio^k. A row's level is its own bandwidth on that scale. Its
shares are linear in 1 / h², which keeps the height of its kernel in two columns.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pipeline.kde.bandwidth.local.pilot_table import PilotTable
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.smoothing import Smoothing

# Classes to each doubling of the bandwidth. With so many, sharing changes a row's kernel by under
# 0.5% of its peak.
CLASSES_TO_DOUBLE = {"gaussian": 5, "quartic": 10, "triweight": 6}


@dataclass(frozen=True)
class LocalBandwidths:
    """Arrays are per group. Only the input's own rows have bandwidths."""

    smoothing: Smoothing  # With h, the bandwidth where the pilot has its geometric mean.
    pilot: Smoothing
    table: PilotTable
    groups: Ints  # Each group's number in the table.
    log_means: Floats  # Of the pilot.
    log_ranges: Floats  # The pilot's least and greatest log among the rows.
    trim: float

    def of(self, groups: Ints) -> "LocalBandwidths":
        names = "groups", "log_means", "log_ranges"
        arrays = {name: getattr(self, name)[groups] for name in names}
        return replace(self, smoothing=self.smoothing.of(groups), **arrays)

    @property
    def log_ratio(self) -> float:
        return math.log(2) / CLASSES_TO_DOUBLE[self.smoothing.kernel.profile.name]

    def levels_of(self, log_pilots: Floats, log_means: Floats) -> Floats:
        levels = log_pilots - (log_means - 2 * math.log(self.trim))
        return np.maximum(levels / (2 * self.log_ratio), 0.0)

    @property
    def level_ranges(self) -> Floats:
        """These are each group's least and greatest level."""
        return self.levels_of(self.log_ranges, self.log_means[:, None])

    def factors(self, levels: Floats) -> Floats:
        """Return the bandwidths at these levels, as multiples of h."""
        return self.trim * np.exp(-self.log_ratio * levels)

    def smoothing_at(self, level: float | Floats) -> Smoothing:
        """Return the smoothing of a class, or at a level for each group."""
        factors = self.factors(np.reshape(level, (-1, 1)))
        return replace(self.smoothing, bandwidth=self.smoothing.bandwidth * factors)

    def levels(self, points: Points) -> Floats:
        logs = self.table.at(points, self.groups)
        logs = logs.clip(*(points.per_row(ends) for ends in self.log_ranges.T), out=logs)
        return self.levels_of(logs, points.per_row(self.log_means))

    def classes(self, points: Points) -> tuple[Ints, Floats]:
        """Return the wider of each row's two classes, and its share in the next."""
        levels = self.levels(points)
        wider, shares = np.empty(len(levels), np.int64), np.empty(len(levels))
        _share_out(levels, self.log_ratio, wider, shares)
        return wider, shares

    def shares_in(self, number: int, points: Points) -> Floats:
        wider, shares = self.classes(points)
        return (wider == number) * (1 - shares) + (wider + 1 == number) * shares

    def split(self, points: Points, numbers: range) -> Iterator[tuple[int, Points]]:
        """Yield the rows of each of these classes that has any, with their shares of the weight."""
        wider, shares = self.classes(points)
        ends = np.zeros((len(numbers), len(points.starts)), np.int64)
        _count(wider - numbers.start, shares, points.starts, ends)
        starts = ends.cumsum(axis=1)
        firsts = np.append(0, starts[:, -1].cumsum())
        entries, (x, *_), y = np.empty((3, firsts[-1])), points.columns, points.columns[-1]
        _deal(x, y, points.weights, wider - numbers.start, shares, firsts[:-1].copy(), entries)
        for k in np.flatnonzero(starts[:, -1]).tolist():
            *columns, weights = entries[:, firsts[k] : firsts[k + 1]]
            rows = Points.of(columns[: len(points.columns)], starts[k])
            yield numbers[k], rows.with_weights(weights)


@jit()
def _share_out(levels: Floats, log_ratio: float, wider: Ints, shares: Floats) -> None:
    for row in range(len(levels)):
        level = levels[row] if levels[row] > 0 else 0.0
        wider[row] = int(level)
        past = level - wider[row]
        shares[row] = past * (1 + (past - 1) * log_ratio)  # This is linear in 1 / h², nearly.


@jit()
def _count(wider: Ints, shares: Floats, starts: Ints, counts: Ints) -> None:
    """Count the entries of each class and group, in the place after that group's."""
    for group in range(len(starts) - 1):
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            if 0 <= wider[row] < len(counts):
                counts[wider[row], group + 1] += 1
            if 0 <= wider[row] + 1 < len(counts):
                counts[wider[row] + 1, group + 1] += shares[row] > 0


@jit()
def _deal(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    wider: Ints,
    shares: Floats,
    free: Ints,
    entries: Floats,
) -> None:
    for row in range(len(x)):
        weight = 1.0 if weights is None else weights[row]
        for number, share in ((wider[row], 1 - shares[row]), (wider[row] + 1, shares[row])):
            if 0 <= number < len(free) and (share > 0 or number == wider[row]):
                at = np.uint64(free[np.uint64(number)])
                entries[0, at], entries[1, at], entries[2, at] = x[row], y[row], weight * share
                free[np.uint64(number)] += 1
