"""Counts, extremes and central moments that merge without losing digits."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import smaller
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction

# The mean is an anchor near the data plus a small offset, so that a column like 1e9 ± 1 keeps all
# the digits of its spread through every merge.
_ROWS, _WEIGHT, _WEIGHT2, _ANCHOR, _OFFSET, _SQUARES, _CUBES, _MIN, _MAX = range(9)
_FIELDS = 9
_ONE = 1 + 1e-12  # Up to so many effective rows have no spread.
_BLOCK = 2048  # Read twice, so it should stay in the first-level cache.


@jit()
def _absorb(total: Floats, part: Floats) -> None:
    """Chan's update, and Pébay's for the cubes."""
    if part[_ROWS] == 0:
        return
    if total[_ROWS] == 0:
        for field in range(_FIELDS):
            total[field] = part[field]
        return
    share = part[_WEIGHT] / (total[_WEIGHT] + part[_WEIGHT])
    gap = (part[_ANCHOR] - total[_ANCHOR]) + (part[_OFFSET] - total[_OFFSET])
    total[_CUBES] += part[_CUBES] + gap * (
        gap * gap * total[_WEIGHT] * share * (1 - 2 * share)
        + 3 * ((1 - share) * part[_SQUARES] - share * total[_SQUARES])
    )
    total[_SQUARES] += part[_SQUARES] + gap * gap * total[_WEIGHT] * share
    if share > 0.5:  # The heavier side's anchor is the nearer to the new mean.
        total[_ANCHOR] = part[_ANCHOR]
        total[_OFFSET] = part[_OFFSET] - gap * (1 - share)
    else:
        total[_OFFSET] += gap * share
    for field in (_ROWS, _WEIGHT, _WEIGHT2):
        total[field] += part[field]
    total[_MIN] = min(total[_MIN], part[_MIN])
    total[_MAX] = max(total[_MAX], part[_MAX])


@jit(reorder=True)
def _describe(values: Floats, weights: Floats | None, begin: int, end: int, part: Floats) -> None:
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
    part[_ROWS], part[_WEIGHT], part[_WEIGHT2] = end - begin, weight, weight2
    part[_ANCHOR], part[_OFFSET] = anchor, first / weight
    part[_SQUARES], part[_MIN], part[_MAX] = second - first * (first / weight), low, high
    part[_CUBES] = third - (first / weight) * (3 * second - 2 * first * (first / weight))


@jit()
def _add_column(values: Floats, weights: Floats | None, starts: Ints, table: Floats) -> None:
    part = np.empty(_FIELDS)
    for group in range(len(starts) - 1):
        for begin in range(starts[group], starts[group + 1], _BLOCK):
            _describe(values, weights, begin, min(begin + _BLOCK, starts[group + 1]), part)
            _absorb(table[group], part)


@jit()
def _absorb_all(totals: Floats, parts: Floats) -> None:
    for row in range(len(totals)):
        _absorb(totals[row], parts[row])


@jit()
def merge_entries(state: Floats, groups: Ints, parts: Floats) -> None:
    """`parts` is by entry and column, and each entry is of one group."""
    for entry, group in enumerate(groups):
        for column in range(len(state)):
            _absorb(state[column, group], parts[entry, column])


@jit()
def _read(state: Floats, weights_are_counts: bool) -> tuple[Floats, Floats, Floats, Floats]:
    columns, groups, _ = state.shape
    effective, found = np.zeros(groups), np.zeros((3, groups, columns))
    for group in range(groups):
        for column in range(columns):
            own = state[column, group]
            weight, squares = own[_WEIGHT], own[_SQUARES]
            if own[_ROWS] and not column:
                kish = weight * (weight / own[_WEIGHT2])
                effective[group] = weight if weights_are_counts else kish
            n = effective[group]
            found[0, group, column] = own[_ANCHOR] + own[_OFFSET]
            if n > _ONE:
                found[1, group, column] = np.sqrt(np.maximum(squares, 0.0) / weight * (n / (n - 1)))
            found[2, group, column] = own[_CUBES] / squares / np.sqrt(squares / weight)
    return effective, found[0], found[1], found[2]


@dataclass
class CountMoments(Reduction[Floats]):
    """The reduction; `Moments` reads its state."""

    groups: int
    columns: int

    def __post_init__(self) -> None:
        self.size = self.groups * self.columns * _FIELDS

    def start(self) -> Floats:
        return np.zeros((self.columns, self.groups, _FIELDS))

    def add(self, state: Floats, points: Points) -> None:
        for table, values in zip(state, points.columns, strict=True):
            _add_column(values, points.weights, points.starts, table)

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = first.copy()
        _absorb_all(merged.reshape(-1, _FIELDS), second.reshape(-1, _FIELDS))
        return merged


class Moments:
    """Arrays per group, or per group and column. A group with no rows has zeros."""

    def __init__(self, state: Floats, weights_are_counts: bool) -> None:
        fields = state.transpose(2, 1, 0)
        self.rows: Ints = fields[_ROWS, :, 0].astype(np.int64)
        self.present: Flags = self.rows > 0
        self.weight: Floats = fields[_WEIGHT, :, 0]
        self.min: Floats = fields[_MIN]
        self.max: Floats = fields[_MAX]
        # With no spread, the deviation is 0 and the skewness is not finite.
        self.effective_rows, self.mean, self.std, self.skewness = _read(state, weights_are_counts)

    @property
    def several(self) -> Flags:
        return self.effective_rows > _ONE

    @property
    def groups(self) -> Ints:
        """Those that have rows."""
        return np.flatnonzero(self.present)

    @property
    def nonempty_substitutes(self) -> Ints:
        """Each group itself or, if it has no rows, one that has."""
        return np.where(self.present, np.arange(len(self.rows)), self.present.argmax())

    @property
    def divisor(self) -> Floats:
        """The weight, or 1 where there is none to divide by."""
        return np.where(self.present, self.weight, 1.0)
