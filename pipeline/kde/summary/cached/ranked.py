"""Keep a column's values in tables sorted by group and value: a sample, or all near quantiles."""

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.summary.cached.cache import by_group

# An entry with negative rows is a "lump": it totals all values from its own to the next entry's.
GROUP, VALUE, WEIGHT, ROWS = range(4)


def ranked(groups: Ints, values: Floats, weights: Floats | None) -> Floats:
    """Return the sorted table of some rows."""
    table = np.ones((4, len(values)))
    if weights is None and (not len(groups) or groups[0] == groups[-1]):
        table[GROUP], table[VALUE] = groups, np.sort(values)
        return table
    order = values.argsort()
    table[GROUP], table[VALUE] = groups[order], values[order]
    table[WEIGHT] = 1.0 if weights is None else weights[order]
    return by_group(table)


def interleaved(first: Floats, second: Floats, merge_ties: bool) -> Floats:
    """Merge two tables. This is quick if the first is much the longer, as it is copied in runs."""
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    places, tied = _insertion_points(first, second, merge_ties)
    out = np.empty((4, first.shape[1] + len(tied) - np.count_nonzero(tied)))
    _copy_merged(first, second, places, tied, out)
    return out


@jit()
def _insertion_points(first: Floats, second: Floats, merge_ties: bool) -> tuple[Ints, Flags]:
    places, tied = np.empty(second.shape[1] + 1, np.int64), np.zeros(second.shape[1], np.bool_)
    groups, values, i, length = first[GROUP], first[VALUE], 0, first.shape[1]
    for j in range(second.shape[1]):
        group, value = second[GROUP, j], second[VALUE, j]
        for step in (64, 8, 1):
            while i + step <= length:
                at = np.uint64(i + step - 1)
                if groups[at] > group or (groups[at] == group and values[at] >= value):
                    break
                i += step
        tied[j] = merge_ties and i < length and groups[i] == group and values[i] == value
        places[j] = i
    places[-1] = length
    return places, tied


@jit()
def _copy_merged(first: Floats, second: Floats, places: Ints, tied: Flags, out: Floats) -> None:
    for field in range(4):
        source, target, done, added = first[field], out[field], 0, 0
        for j, place in enumerate(places):
            for k in range(done, place):
                target[np.uint64(k + added)] = source[np.uint64(k)]
            done = max(done, place)
            if j < len(tied) and tied[j]:
                target[place + added] = source[place] + (second[field, j] if field >= WEIGHT else 0)
                done += 1
            elif j < len(tied):
                target[place + added] = second[field, j]
                added += 1


def starts_of(table: Floats, groups: int) -> Ints:
    return table[GROUP].searchsorted(np.arange(groups + 1.0))


@jit()
def thinned(table: Floats, starts: Ints, most: int) -> Floats:
    """Reduce each group of over `most` entries to the values at `most` even steps of its weight."""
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
    """Add the rows between the brackets to `lumps`, and return the indices of those inside."""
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
    """Return a table of the values inside brackets, with one lump for each gap between those.

    `ends` ascends for each group. A bracket includes its lower end, but not its upper.
    """
    values, lumps = points.columns[column], np.zeros((2, len(ends), ends.shape[1] + 1))
    rows = _lump(values, points.weights, points.starts, ends, lumps)
    weights = None if points.weights is None else points.weights[rows]
    groups, gaps = lumps[1, :, ::2].nonzero()
    lows = np.column_stack([np.full(len(ends), -np.inf), ends[:, 1::2]])[groups, gaps]
    between = np.array([groups, lows, *lumps[:, groups, 2 * gaps]], order="C")
    inside = ranked(points.groups[rows], values[rows], weights)
    (firsts,) = (np.diff(inside[:2], prepend=-np.inf) != 0).any(axis=0).nonzero()
    if len(firsts) < inside.shape[1]:
        inside = np.vstack([inside[:2, firsts], np.add.reduceat(inside[2:], firsts, axis=1)])
    return interleaved(inside, between, True)


@jit()
def narrowed(table: Floats, ends: Floats) -> Floats:
    """Return the table for narrower brackets, which must lie within its present ones."""
    out, count = np.empty(table.shape), 0
    for k in range(table.shape[1]):
        group, value, rows, passed = int(table[GROUP, k]), table[VALUE, k], table[ROWS, k], 0
        for end in ends[group]:
            passed += value >= end
        if rows < 0 or not passed & 1:
            value, rows = ends[group, passed - 1] if passed else -np.inf, -abs(rows)
        if count and out[VALUE, count - 1] == value and out[GROUP, count - 1] == group:
            out[WEIGHT, count - 1] += table[WEIGHT, k]
            out[ROWS, count - 1] += rows
        else:
            out[GROUP, count], out[VALUE, count] = group, value
            out[WEIGHT, count], out[ROWS, count] = table[WEIGHT, k], rows
            count += 1
    return out[:, :count].copy()


@jit()
def values_at(
    first: Floats, starts: Ints, second: Floats, more_starts: Ints, targets: Floats
) -> Floats:
    """Return, per group, the first value to reach each cumulative weight, or NaN if it is a lump.

    The two tables are walked together, since joining them would take longer than all else.
    """
    values = np.zeros(targets.shape)
    for group in range(len(starts) - 1):
        i, end = starts[group], starts[group + 1]
        j, stop = more_starts[group], more_starts[group + 1]
        passed = value = 0.0
        for k in np.argsort(targets[group]):
            while (passed < targets[group, k] or passed == 0) and (i < end or j < stop):
                if j == stop or (i < end and first[VALUE, i] <= second[VALUE, j]):
                    passed += first[WEIGHT, i]
                    value = first[VALUE, i] if first[ROWS, i] > 0 else np.nan
                    i += 1
                else:
                    passed += second[WEIGHT, j]
                    value = second[VALUE, j] if second[ROWS, j] > 0 else np.nan
                    j += 1
            values[group, k] = value
    return values


@jit()
def rows_beyond(table: Floats, starts: Ints, low: Floats, high: Floats) -> Floats:
    """Count each group's rows beyond limits. Those must lie in brackets, as lumps are not split."""
    rows = np.zeros(len(low))
    for group in range(len(low)):
        for k in range(starts[group], starts[group + 1]):
            if table[VALUE, k] < low[group] or table[VALUE, k] > high[group]:
                rows[group] += abs(table[ROWS, k])
    return rows
