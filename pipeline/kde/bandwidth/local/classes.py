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
from pipeline.kde.compiled.simd import smaller, whole_number
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.smoothing import Smoothing

# Classes to each doubling of the bandwidth. With so many, sharing changes a row's kernel by under
# 0.5% of its peak.
CLASSES_TO_DOUBLE = {"gaussian": 5, "quartic": 10, "triweight": 6}
_CLASS_BITS = 16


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

    def factors(self, levels: Floats | Ints) -> Floats:
        """Return the bandwidths at these levels, as multiples of h."""
        return self.trim * np.exp(-self.log_ratio * levels)

    def smoothing_at(self, level: float | Floats) -> Smoothing:
        """Return the smoothing of a class, or at a level for each group."""
        factors = self.factors(np.reshape(level, (-1, 1)))
        return replace(self.smoothing, bandwidth=self.smoothing.bandwidth * factors)

    def classes(self, points: Points) -> tuple[Ints, Floats]:
        """Return the wider of each row's two classes, and its share in the next."""
        logs = self.table.at(points, self.groups)
        wider, at_trim = np.empty(len(logs), np.int64), self.log_means - 2 * math.log(self.trim)
        _share_out(logs, points.starts, at_trim, self.level_ranges, self.log_ratio, wider)
        return wider, logs

    def shares_in(self, number: int, points: Points) -> Floats:
        wider, shares = self.classes(points)
        return (wider == number) * (1 - shares) + (wider + 1 == number) * shares

    def split(self, points: Points, numbers: range) -> Iterator[tuple[int, Points]]:
        """Yield the rows of each of these classes that has any, with their shares of the weight."""
        wider, shares = self.classes(points)
        # An entry is a row in one class. Those of all other classes are counted as one more class.
        counts = np.zeros((len(numbers) + 1, len(points.starts)), np.int64)
        kept = _count(wider, shares, numbers.start, points.starts, counts)
        starts = counts[:-1].cumsum(axis=1)
        firsts = np.append(0, starts[:, -1].cumsum())
        entries, (x, *_), y = np.empty((3, firsts[-1] + 1)), points.columns, points.columns[-1]
        _deal(x, y, points.weights, wider[:kept], shares, numbers.start, firsts.copy(), entries)
        for k in np.flatnonzero(starts[:, -1]).tolist():
            *columns, weights = entries[:, firsts[k] : firsts[k + 1]]
            rows = Points.of(columns[: len(points.columns)], starts[k])
            yield numbers[k], rows.with_weights(weights)


@jit()
def _share_out(
    logs: Floats, starts: Ints, at_trim: Floats, ranges: Floats, log_ratio: float, wider: Ints
) -> None:
    """Write each row's wider class, and replace the pilot's log by the share in the next class."""
    for group in range(len(at_trim)):
        least, greatest, zero = ranges[group, 0], ranges[group, 1], at_trim[group]
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            level = (logs[row] - zero) * (0.5 / log_ratio)
            level = smaller(level if level > least else least, greatest)
            wider[row], past = whole_number(np.floor(level)), level - np.floor(level)
            logs[row] = past * (1 + (past - 1) * log_ratio)  # This is linear in 1 / h², nearly.


@jit(inline=True)
def _slot(number: int, weighs: bool, slots: int) -> int:
    """Return an entry's class among those wanted, or the last slot if it is not wanted."""
    return number if weighs & (number >= 0) & (number < slots) else slots - 1


@jit()
def _count(wider: Ints, shares: Floats, first: int, starts: Ints, counts: Ints) -> int:
    """Count the entries of each class and group, in the place after that group's.

    The rows that have any are moved to the front, each as its index and class in one number.
    Return how many there are.
    """
    slots, kept = len(counts), 0
    for group in range(len(starts) - 1):
        before = kept
        for row in range(starts[group], starts[group + 1]):  # With no branch to mispredict.
            number = wider[np.uint64(row)]
            wider[np.uint64(kept)] = (row << _CLASS_BITS) + number
            kept += (number >= first - 1) & (number < first + slots - 1)
        for packed in wider[before:kept]:
            row, number = packed >> _CLASS_BITS, (packed & ((1 << _CLASS_BITS) - 1)) - first
            counts[np.uint64(_slot(number, True, slots)), group + 1] += 1
            counts[np.uint64(_slot(number + 1, shares[np.uint64(row)] > 0, slots)), group + 1] += 1
    return kept


@jit()
def _deal(
    x: Floats,
    y: Floats,
    weights: Floats | None,
    kept: Ints,
    shares: Floats,
    first: int,
    free: Ints,
    entries: Floats,
) -> None:
    """Copy rows to their classes. Entries that are not wanted all land on one spare place."""
    slots = len(free)
    for packed in kept:
        row, number = np.uint64(packed >> _CLASS_BITS), (packed & ((1 << _CLASS_BITS) - 1)) - first
        weight = 1.0 if weights is None else weights[row]
        for step in range(2):
            share = shares[row] if step else 1 - shares[row]
            slot = np.uint64(_slot(number + step, (step == 0) | (share > 0), slots))
            at = np.uint64(free[slot])
            entries[0, at], entries[1, at], entries[2, at] = x[row], y[row], weight * share
            free[slot] += slot < slots - 1
