"""Find counts, extremes and central moments that merge without losing digits.

Squares merge as in (Chan, Golub and LeVeque, 1979), and cubes as in (Pébay, 2008). The effective
number of weighted rows is that of (Kish, 1965).
"""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit, unless_short
from pipeline.kde.compiled.simd import smaller
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction

# The mean is an anchor near the data plus a small offset, so that a column like 1e9 ± 1 keeps all
# the digits of its spread through every merge.
_ROWS, _WEIGHT, _WEIGHT2, _ANCHOR, _OFFSET, _SQUARES, _CUBES, _MIN, _MAX = range(9)
_FIELDS = 9
_ONE = 1 + 1e-12  # Up to so many effective rows have no spread.
_BLOCK = 2048  # Read twice, so it should stay in the first-level cache.


@jit(inline=True)
def _absorb(total: Floats, other: Floats) -> None:
    """Merge the moments of `other` into `total`."""
    if other[_ROWS] == 0:
        return
    if total[_ROWS] == 0:
        for field in range(_FIELDS):
            total[field] = other[field]
        return
    share = other[_WEIGHT] / (total[_WEIGHT] + other[_WEIGHT])
    gap = (other[_ANCHOR] - total[_ANCHOR]) + (other[_OFFSET] - total[_OFFSET])
    total[_CUBES] += other[_CUBES] + gap * (
        gap * gap * total[_WEIGHT] * share * (1 - 2 * share)
        + 3 * ((1 - share) * other[_SQUARES] - share * total[_SQUARES])
    )
    total[_SQUARES] += other[_SQUARES] + gap * gap * total[_WEIGHT] * share
    if share > 0.5:  # The heavier side's anchor is the nearer to the new mean.
        total[_ANCHOR] = other[_ANCHOR]
        total[_OFFSET] = other[_OFFSET] - gap * (1 - share)
    else:
        total[_OFFSET] += gap * share
    for field in (_ROWS, _WEIGHT, _WEIGHT2):
        total[field] += other[field]
    total[_MIN] = min(total[_MIN], other[_MIN])
    total[_MAX] = max(total[_MAX], other[_MAX])


@jit(reorder=True, inline=True)
def _describe(values: Floats, weights: Floats | None, begin: int, end: int, out: Floats) -> None:
    weight = weight2 = total = 0.0
    low = negated_high = np.inf
    for i in range(np.uint64(begin), np.uint64(end)):
        w = 1.0 if weights is None else weights[i]
        weight += w
        weight2 += w * w
        total += w * values[i]
        low, negated_high = smaller(low, values[i]), smaller(negated_high, -values[i])
    high = -negated_high
    anchor = min(max(total / weight, low), high)
    first = second = third = 0.0
    for i in range(np.uint64(begin), np.uint64(end)):
        w = 1.0 if weights is None else weights[i]
        deviation = values[i] - anchor
        first += w * deviation
        second += w * deviation * deviation
        third += w * deviation * deviation * deviation
    out[_ROWS], out[_WEIGHT], out[_WEIGHT2] = end - begin, weight, weight2
    out[_ANCHOR], out[_OFFSET] = anchor, first / weight
    out[_SQUARES], out[_MIN], out[_MAX] = second - first * (first / weight), low, high
    out[_CUBES] = third - (first / weight) * (3 * second - 2 * first * (first / weight))


@jit()
def _add_column(
    values: Floats, weights: Floats | None, starts: Ints, table: Floats, block: Floats
) -> None:
    for group in range(len(starts) - 1):
        for begin in range(starts[group], starts[group + 1], _BLOCK):
            _describe(values, weights, begin, min(begin + _BLOCK, starts[group + 1]), block)
            _absorb(table[group], block)


@jit()
def merge_entries(state: Floats, groups: Ints, entries: Floats) -> None:
    """Merge entries into the state. They are indexed by entry and column, and have a group each."""
    for entry, group in enumerate(groups):
        for column in range(len(state)):
            _absorb(state[column, group], entries[entry, column])


@np.errstate(all="ignore")
def _read(fields: Floats, weights_are_counts: bool) -> tuple[Floats, Floats, Floats, Floats]:
    weight, squares = fields[_WEIGHT], fields[_SQUARES]
    n = weight if weights_are_counts else weight * (weight / fields[_WEIGHT2])
    n = np.where(fields[_ROWS] > 0, n, 0.0)[:, :1]
    std = np.where(n > _ONE, np.sqrt(np.maximum(squares, 0.0) / weight * (n / (n - 1))), 0.0)
    skewness = fields[_CUBES] / squares / np.sqrt(squares / weight)
    mean = fields[_ANCHOR] + fields[_OFFSET]
    return n[:, 0].copy(), mean.copy(), std.copy(), skewness.copy()  # In C order.


@dataclass
class CountMoments(Reduction[Floats]):
    """This reduction finds the state that `Moments` reads."""

    groups: int
    columns: int

    def __post_init__(self) -> None:
        self.size = self.groups * self.columns * _FIELDS

    def start(self) -> Floats:
        return np.zeros((self.columns, self.groups, _FIELDS))

    def add(self, state: Floats, points: Points) -> None:
        for table, values in zip(state, points.columns, strict=True):
            _add_column(values, points.weights, points.starts, table, np.empty(_FIELDS))

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = first.copy()
        merge = unless_short(merge_entries, 300 * self.size)  # There may be many merges.
        merge(merged, np.arange(self.groups), second.swapaxes(0, 1).copy())
        return merged


class Moments:
    """Moments are arrays per group, or per group and column. A group with no rows has zeros."""

    def __init__(self, state: Floats, weights_are_counts: bool) -> None:
        fields = state.transpose(2, 1, 0)
        self.rows: Ints = fields[_ROWS, :, 0].astype(np.int64)
        self.present: Flags = self.rows > 0
        self.weight: Floats = fields[_WEIGHT, :, 0]
        self.min: Floats = fields[_MIN]
        self.max: Floats = fields[_MAX]
        # With no spread, the deviation is 0 and the skewness is not finite.
        self.effective_rows, self.mean, self.std, self.skewness = _read(fields, weights_are_counts)

    @property
    def several(self) -> Flags:
        return self.effective_rows > _ONE

    @property
    def groups(self) -> Ints:
        """These groups have rows."""
        return np.flatnonzero(self.present)

    @property
    def nonempty_substitutes(self) -> Ints:
        """This maps each group to itself or, if it has no rows, to one that has."""
        return np.where(self.present, np.arange(len(self.rows)), self.present.argmax())

    @property
    def divisor(self) -> Floats:
        """This is each group's weight, or 1 where there is none to divide by."""
        return np.where(self.present, self.weight, 1.0)
