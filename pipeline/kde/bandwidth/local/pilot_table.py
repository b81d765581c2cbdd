"""Look up the pilot estimate at the input's rows, without holding a number for each of them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import logarithm
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import prefetch, smaller, whole_number
from pipeline.kde.core.bicubic import bicubic
from pipeline.kde.core.points import Points

_BLOCK, _AHEAD = 1024, 12  # Rows that are located at a time, and how far on nodes are fetched.
# Nodes are short integers, so that a world's table stays in the processor's cache.
Nodes = NDArray[np.int16]
_NAT = 1e-3


def as_nodes(values: Floats, nodes: Nodes) -> float:
    """Write the logs of a box's values, which are spoiled, and return the greatest."""
    top = math.log(values.max())
    logs = np.log(values.clip(math.exp(top - 32_000 * _NAT), out=values), out=values)
    logs -= top
    np.rint(np.divide(logs, _NAT, out=logs), out=nodes, casting="unsafe")
    return top


class PilotTable(NamedTuple):
    """Boxes of nodes serve where rows are dense, and the other rows are listed with their values.

    Values are logs of weight per unit of volume. One column is held as two, with x twice.
    """

    boxes: Floats  # By box and axis: its lower and upper limit, its first node, and their step.
    layouts: Ints  # By box: where its nodes start, and their number along each axis.
    box_starts: Ints  # By group.
    nodes: Nodes
    box_tops: Floats  # The value that each box's nodes are counted from.
    listed: Floats  # x, y and the value, in order of group, x and y.
    listed_starts: Ints
    log_peaks: Floats  # By group: the log of the height of a kernel of weight 1.

    def at(self, points: Points, groups: Ints) -> Floats:
        """Return the values at rows of these groups, or NaN where neither box nor list has one."""
        logs, (x, *_), y = np.empty(points.starts[-1]), points.columns, points.columns[-1]
        _look_up(x, y, points.weights, points.starts, groups, *self, logs)
        return logs


@jit()
def _listed_value(x: float, y: float, listed: Floats, first: int, end: int) -> float:
    last = end
    while first < last:
        middle = (first + last) // 2
        if listed[0, middle] < x or (listed[0, middle] == x and listed[1, middle] < y):
            first = middle + 1
        else:
            last = middle
    matches = first < end and listed[0, first] == x and listed[1, first] == y
    return listed[2, first] if matches else math.nan


@jit()
def _look_up(
    xs: Floats,
    ys: Floats,
    weights: Floats | None,
    starts: Ints,
    groups: Ints,
    boxes: Floats,
    layouts: Ints,
    box_starts: Ints,
    nodes: Nodes,
    box_tops: Floats,
    listed: Floats,
    listed_starts: Ints,
    log_peaks: Floats,
    logs: Floats,
) -> None:
    firsts, rows = np.empty(_BLOCK, np.int64), np.zeros(_BLOCK + _AHEAD + 1, np.int64)
    us, vs = np.empty(_BLOCK), np.empty(_BLOCK)
    for run, group in enumerate(groups):
        for begin in range(starts[run], starts[run + 1], _BLOCK):
            end = min(begin + _BLOCK, starts[run + 1])
            x, y, out, missing = xs[begin:end], ys[begin:end], logs[begin:end], end - begin
            out[:] = np.nan
            for box in range(box_starts[group], box_starts[group + 1]):
                if missing and _locate(x, y, out, boxes[box], layouts[box], firsts, us, vs):
                    # With one column, the one line stands for all four.
                    stride = layouts[box, 2] * (layouts[box, 1] > 1)
                    missing -= _interpolate(nodes, box_tops[box], stride, firsts, us, vs, rows, out)
            # Beside far heavier rows the nodes may be noise. A row's own kernel is always there.
            for k in range(end - begin):
                least = 0.0 if weights is None else logarithm(weights[np.uint64(begin + k)])
                out[k] = least + log_peaks[group] if out[k] < least + log_peaks[group] else out[k]
            for k in range(end - begin if missing else 0):
                if math.isnan(out[k]):
                    first, last = listed_starts[group], listed_starts[group + 1]
                    out[k] = _listed_value(x[k], y[k], listed, first, last)


@jit(inline=True)
def _stencil(value: float, first: float, per_step: float, count: int) -> tuple[float, float]:
    """Return the first of four nodes, and the place past the second of them."""
    place = (value - first) * per_step - 1
    node = smaller(np.floor(place), count - 4.0)
    node = node if node > 0 else 0.0
    return node, place - node


@jit()
def _locate(
    x: Floats,
    y: Floats,
    out: Floats,
    box: Floats,
    layout: Ints,
    firsts: Ints,
    us: Floats,
    vs: Floats,
) -> int:
    """Write the first node of each row that is in the box and has no value, or -1. Count them."""
    (west, east, left, width), (south, north, bottom, height) = box[0], box[1]
    start, lines, length, count = layout[0], layout[1], layout[2], 0
    for k in range(len(x)):
        i, u = _stencil(x[k], left, 1 / width, lines)
        j, vs[k] = _stencil(y[k], bottom, 1 / height, length)
        inside = (west <= x[k]) & (x[k] <= east) & (south <= y[k]) & (y[k] <= north)
        inside &= out[k] != out[k]
        firsts[k] = start + whole_number(i * length + j) if inside else -1
        us[k] = u if lines > 1 else 0.0
        count += inside
    return count


@jit()
def _interpolate(
    nodes: Nodes,
    top: float,
    stride: int,
    firsts: Ints,
    us: Floats,
    vs: Floats,
    rows: Ints,
    out: Floats,
) -> int:
    count = 0
    for k in range(len(out)):  # With no branch to mispredict.
        rows[np.uint64(count)] = k
        count += firsts[k] >= 0
    for k in range(count):
        row, ahead = np.uint64(rows[k]), firsts[np.uint64(rows[k + _AHEAD])]
        for line in range(4):
            prefetch(nodes, ahead + line * stride + 1)
        out[row] = top + _NAT * bicubic(nodes, firsts[row], stride, us[row], vs[row])
    return count
