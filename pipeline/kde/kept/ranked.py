"""Tables of one column's values, in order by group and value: an even sample of them, or all those
near the quantiles that matter."""

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.kept.facet import by_group, group_of_each_row
from pipeline.kde.points import Points

# An entry with negative rows is a lump: all the values from its own up to the next entry's.
GROUP, VALUE, WEIGHT, ROWS = range(4)


def ranked(groups: Floats, values: Floats, weights: Floats | None) -> Floats:
    table = np.ones((4, len(values)))
    if weights is None and (not len(groups) or groups[0] == groups[-1]):
        table[GROUP], table[VALUE] = groups, np.sort(values)
        return table
    order = values.argsort()
    table[GROUP], table[VALUE] = groups[order], values[order]
    table[WEIGHT] = 1.0 if weights is None else weights[order]
    return by_group(table)


@jit()
def interleaved(first: Floats, second: Floats, merge_ties: bool) -> Floats:
    out = np.empty((4, first.shape[1] + second.shape[1]))
    i = j = count = 0
    while i < first.shape[1] or j < second.shape[1]:
        if j == second.shape[1] or (
            i < first.shape[1]
            and (first[GROUP, i], first[VALUE, i]) <= (second[GROUP, j], second[VALUE, j])
        ):
            group, value, weight, rows = first[0, i], first[1, i], first[2, i], first[3, i]
            i += 1
        else:
            group, value, weight, rows = second[0, j], second[1, j], second[2, j], second[3, j]
            j += 1
        if (
            merge_ties
            and count
            and out[VALUE, count - 1] == value
            and out[GROUP, count - 1] == group
        ):
            out[WEIGHT, count - 1] += weight
            out[ROWS, count - 1] += rows
        else:
            out[0, count], out[1, count], out[2, count], out[3, count] = group, value, weight, rows
            count += 1
    return out[:, :count]


def starts_of(table: Floats, groups: int) -> Ints:
    return table[GROUP].searchsorted(np.arange(groups + 1.0))


@jit()
def thinned(table: Floats, starts: Ints, most: int) -> Floats:
    """For a group with more entries than `most`, the values at so many even steps of its weight."""
    out, count = np.empty((4, min(table.shape[1], most * (len(starts) - 1)))), 0
    for group in range(len(starts) - 1):
        begin, end = starts[group], starts[group + 1]
        whole, step = end - begin <= most, table[WEIGHT, begin:end].sum() / most
        # The first step's length varies, so that the errors of many samples cancel.
        ahead, taken = step * (0.01 + 0.98 * ((step * 0.618 + begin + end * 0.414) % 1)), 0
        for k in range(begin, end):
            ahead -= table[WEIGHT, k]
            steps = min(int(np.floor(-ahead / step)) + 1, most - taken) if ahead <= 0 else 0
            if whole or steps:
                out[GROUP, count], out[VALUE, count], out[ROWS, count] = group, table[VALUE, k], 1
                out[WEIGHT, count] = table[WEIGHT, k] if whole else steps * step
                ahead, taken, count = ahead + steps * step, taken + steps, count + 1
    return out[:, :count].copy()


@jit()
def _lump(
    values: Floats, weights: Floats | None, starts: Ints, ends: Floats, lumps: Floats
) -> Ints:
    """Weigh the rows between the brackets, and return those inside."""
    inside, count = np.empty(len(values), np.int64), 0
    for group in range(len(starts) - 1):
        for row in range(starts[group], starts[group + 1]):
            passed = 0
            for k in range(ends.shape[1]):
                passed += values[row] >= ends[group, k]
            inside[count] = row
            count += passed & 1
            lumps[0, group, passed] += 1.0 if weights is None else weights[row]
            lumps[1, group, passed] -= 1.0
    return inside[:count]


def near(points: Points, column: int, ends: Floats) -> Floats:
    """`ends` ascends for each group. A bracket holds its first end, and not its second."""
    values, lumps = points.columns[column], np.zeros((2, len(ends), ends.shape[1] + 1))
    rows = _lump(values, points.weights, points.starts, ends, lumps)
    weights = None if points.weights is None else points.weights[rows]
    groups, gaps = lumps[1, :, ::2].nonzero()
    lows = np.column_stack([np.full(len(ends), -np.inf), ends[:, 1::2]])[groups, gaps]
    between = np.array([groups, lows, *lumps[:, groups, 2 * gaps]], order="C")
    inside = ranked(group_of_each_row(points)[rows], values[rows], weights)
    return np.ascontiguousarray(interleaved(inside, between, True))


@jit()
def values_at(table: Floats, starts: Ints, targets: Floats) -> Floats:
    """For each group's cumulative weights, the first value to reach it; NaN if that is a lump."""
    found = np.zeros(targets.shape)
    for group in range(len(starts) - 1):
        begin, end = starts[group], starts[group + 1]
        passed = table[WEIGHT, begin:end].cumsum()
        for k in range(targets.shape[1] if end > begin else 0):
            at = min(begin + np.searchsorted(passed, targets[group, k]), end - 1)
            found[group, k] = table[VALUE, at] if table[ROWS, at] > 0 else np.nan
    return found


@jit()
def rows_beyond(table: Floats, starts: Ints, low: Floats, high: Floats) -> Floats:
    """Per group. A lump counts by its least value, so the limits must lie in brackets."""
    rows = np.zeros(len(low))
    for group in range(len(low)):
        for k in range(starts[group], starts[group + 1]):
            if table[VALUE, k] < low[group] or table[VALUE, k] > high[group]:
                rows[group] += abs(table[ROWS, k])
    return rows
