"""Count the rows beyond the fences that lie 1.5 IQR from the quartiles (Tukey, 1977).

The fences are known only as well as the quartiles, so the scan that settles those also counts the
rows surely outside and keeps the few that are in doubt.
"""

from dataclasses import dataclass, field

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.summary.reductions.sample import SortedDraws
from pipeline.kde.summary.reductions.sifting import append_bits

_MOST_KEPT = 1 << 21


def fences(q1: Floats, q3: Floats) -> tuple[Floats, Floats]:
    return q1 - 1.5 * (q3 - q1), q3 + 1.5 * (q3 - q1)


@jit(inline=True)
def _compare(values: Floats, begin: int, count: int, ends: Floats) -> tuple[int, int]:
    """Count up to 64 values that are surely outliers, and set a bit for each that may be one."""
    a, b, c, d = ends[0], ends[1], ends[2], ends[3]
    outside = mask = 0
    for bit in range(count):
        value = values[np.uint64(begin + bit)]
        sure = (value < a) | (value > d)
        outside += sure
        mask |= int(((value < b) | (value > c)) & ~sure) << bit
    return outside, mask


@jit()
def _count(values: Floats, starts: Ints, ends: Floats, outside: Ints, doubtful: Ints) -> int:
    count = 0
    for group in range(len(starts) - 1):
        group_ends = ends[group]
        for begin in range(starts[group], starts[group + 1], 64):
            left = starts[group + 1] - begin
            if left >= 64:  # A constant count lets the comparisons unroll.
                sure, mask = _compare(values, begin, 64, group_ends)
            else:
                sure, mask = _compare(values, begin, left, group_ends)
            outside[group] += sure
            count = append_bits(mask, begin, doubtful, count)
    return count


@dataclass
class _Tally:
    outside: Ints  # Per column and group.
    doubtful: list[tuple[int, Ints, Floats]] = field(default_factory=list)  # Column, group, value.
    held: int = 0


class CountOutliers(Reduction[_Tally]):
    """This reduction starts from the least and the greatest quartiles per group and column."""

    def __init__(self, least: Floats, most: Floats) -> None:
        far_low, far_high = fences(least[..., 0], most[..., 2])
        near_low, near_high = fences(most[..., 0], least[..., 2])
        self.ends = np.array([far_low, near_low, near_high, far_high]).T.copy()
        self.size = far_low.size

    def start(self) -> _Tally:
        return _Tally(np.zeros(self.ends.shape[:2], np.int64))

    def add(self, state: _Tally, points: Points) -> None:
        rows = np.empty(points.starts[-1] + 1, np.int64)
        for c, values in enumerate(points.columns[: len(self.ends)]):
            count = _count(values, points.starts, self.ends[c], state.outside[c], rows)
            state.held += count
            if count and state.held <= _MOST_KEPT:
                groups = points.starts.searchsorted(rows[:count], "right") - 1
                state.doubtful.append((c, groups, values[rows[:count]]))

    def merge(self, first: _Tally, second: _Tally) -> _Tally:
        held = first.held + second.held
        doubtful = first.doubtful + second.doubtful if held <= _MOST_KEPT else []
        return _Tally(first.outside + second.outside, doubtful, held)

    def read(self, state: _Tally, quartiles: Floats) -> Ints | None:
        """Return the counts per group and column, or None if the fences left their brackets."""
        low, high = (fence.T for fence in fences(quartiles[..., 0], quartiles[..., 2]))
        a, b, c, d = self.ends.transpose(2, 0, 1)
        bracketed = (a <= low) & (low <= b) & (c <= high) & (high <= d)
        if state.held > _MOST_KEPT or not bracketed.all():
            return None
        outside = state.outside.copy()
        for column, groups, values in state.doubtful:
            beyond = (values < low[column, groups]) | (values > high[column, groups])
            np.add.at(outside[column], groups[beyond], 1)
        return outside.T


def outliers_among(rows: SortedDraws, quartiles: Floats) -> Ints:
    """Count the outliers per group and column, in a sample that holds every row."""
    groups, columns = quartiles.shape[:2]
    starts = rows.starts[: groups * columns + 1]
    limits = fences(quartiles[..., 0], quartiles[..., 2])
    low, high = (limit.T.ravel().repeat(np.diff(starts)) for limit in limits)
    values = rows.values[: starts[-1]]
    passed = np.append(0, np.cumsum((values < low) | (values > high)))
    return np.diff(passed[starts]).reshape(columns, groups).T
