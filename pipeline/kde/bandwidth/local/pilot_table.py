"""Look up the pilot estimate at the input's rows, without holding a number for each of them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import logarithm
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import cubic_weights

_OVERSHOOT = 0.3  # The most, in nats, that a value may lie above all of its nodes.


class PilotTable(NamedTuple):
    """Boxes of nodes serve where rows are dense, and the other rows are listed with their values.

    Values are logs of weight per unit of volume. One column is held as two, with x twice.
    """

    boxes: Floats  # By box and axis: its lower and upper limit, its first node, and their step.
    layouts: Ints  # By box: where its nodes start, and their number along each axis.
    box_starts: Ints  # By group.
    nodes: NDArray[np.float32]
    listed: Floats  # x, y and the value, in order of group, x and y.
    listed_starts: Ints
    log_peaks: Floats  # By group: the log of the height of a kernel of weight 1.

    def at(self, points: Points, groups: Ints) -> Floats:
        """Return the values at rows of these groups, or NaN where neither box nor list has one."""
        logs, (x, *_), y = np.empty(points.starts[-1]), points.columns, points.columns[-1]
        _look_up(x, y, points.weights, points.starts, groups, *self, logs)
        return logs


@jit(inline=True)
def _stencil(value: float, first: float, step: float, count: int) -> tuple[int, float]:
    """Return the first of four nodes, and the place past the second of them."""
    place = (value - first) / step - 1
    node = min(max(int(place), 0), count - 4)
    return node, place - node


@jit(inline=True)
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
    nodes: NDArray[np.float32],
    listed: Floats,
    listed_starts: Ints,
    log_peaks: Floats,
    logs: Floats,
) -> None:
    for run, group in enumerate(groups):
        for row in range(np.uint64(starts[run]), np.uint64(starts[run + 1])):
            x, y, box, end = xs[row], ys[row], box_starts[group], box_starts[group + 1]
            while box < end and not (
                (boxes[box, 0, 0] <= x) & (x <= boxes[box, 0, 1])
                & (boxes[box, 1, 0] <= y) & (y <= boxes[box, 1, 1])
            ):  # fmt: skip
                box += 1
            if box == end:
                first, end = listed_starts[group], listed_starts[group + 1]
                logs[row] = _listed_value(x, y, listed, first, end)
                continue
            start, lines, length = layouts[box, 0], layouts[box, 1], layouts[box, 2]
            j, v = _stencil(y, boxes[box, 1, 2], boxes[box, 1, 3], length)
            i, u, stride = 0, 0.0, 0  # With one column, the one line stands for all four.
            if lines > 1:
                (i, u), stride = _stencil(x, boxes[box, 0, 2], boxes[box, 0, 3], lines), length
            across, along, value, highest = cubic_weights(u), cubic_weights(v), 0.0, -np.inf
            for a in range(4):
                line, at = 0.0, start + (i + a) * stride + j
                for b in range(4):
                    node = nodes[np.uint64(at + b)]
                    line, highest = line + along[b] * node, max(highest, node)
                value += across[a] * line
            # Beside far heavier rows the nodes may be noise. A row's own kernel is always there.
            least = log_peaks[group] + (0.0 if weights is None else logarithm(weights[row]))
            logs[row] = max(min(value, highest + _OVERSHOOT), least)
