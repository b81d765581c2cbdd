"""Measure squared distances between whitened points. A metric's `code` is a compiled constant."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.elementary import squared_arcs
from pipeline.kde.compiled.jit import jit
from pipeline.kde.kernels.kernel import METRICS, Kernel

# For a product kernel the distance is the largest gap, which tells whether a row is in reach.
SQUARES, _MANHATTAN, _CHEBYSHEV, PRODUCT, _ARC = range(len(METRICS) + 1)


def distance_code(kernel: Kernel, sphere: bool) -> int:
    if sphere:
        return _ARC
    if kernel.metric == "product" and not kernel.profile.compact:
        return _MANHATTAN  # A product of exponentials.
    return METRICS.index(kernel.metric)


@jit(inline=True)
def _joined(code: int, so_far: float, gap: float) -> float:
    if code == _MANHATTAN:
        return so_far + abs(gap)
    return max(so_far, gap * gap) if code in (_CHEBYSHEV, PRODUCT) else so_far + gap * gap


@jit(inline=True)
def squared_to_box(code: int, queries: Floats, query: int, boxes: Floats, node: int) -> float:
    """Return a bound that no row in the box is nearer than. On the sphere it is a chord."""
    joined = 0.0
    for axis in range(boxes.shape[2]):
        at = queries[query, axis]
        gap = max(boxes[node, 0, axis] - at, at - boxes[node, 1, axis], 0.0)
        joined = _joined(code, joined, gap)
    return joined * joined if code == _MANHATTAN else joined


@jit(inline=True)
def measure(
    code: int,
    queries: Floats,
    query: int,
    rows: Floats,
    begin: int,
    count: int,
    h: float,
    out: Floats,
) -> None:
    """Write the squared distances to `count` rows into `out`, four axes to a pass."""
    axes = queries.shape[1]
    for k in range(count):
        out[k] = 0.0
    for first in range(0, axes - 3, 4):
        a = queries[query, first]
        b = queries[query, first + 1]
        c = queries[query, first + 2]
        d = queries[query, first + 3]
        for k in range(count):
            row, axis = np.uint64(begin + k), np.uint64(first)
            joined = _joined(code, out[k], rows[axis, row] - a)
            joined = _joined(code, joined, rows[axis + np.uint64(1), row] - b)
            joined = _joined(code, joined, rows[axis + np.uint64(2), row] - c)
            out[k] = _joined(code, joined, rows[axis + np.uint64(3), row] - d)
    for last in range(axes - axes % 4, axes):
        at = queries[query, last]
        for k in range(count):
            out[k] = _joined(code, out[k], rows[np.uint64(last), np.uint64(begin + k)] - at)
    if code == _MANHATTAN:
        for k in range(count):
            out[k] *= out[k]
    elif code == _ARC:
        for k in range(count):
            out[k] *= h * h / 4
        squared_arcs(out, count, 1 / (h * h))
