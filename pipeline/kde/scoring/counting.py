"""Count the rows under a flat kernel in two columns, exactly, by range searching on a grid.

Rows are sorted into strips, and by cell within each. A query takes the cells that lie wholly under
its kernel as a difference of two indices, and tests only the rows in cells that the edge crosses.
"""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import order_by_label
from pipeline.kde.kernels.kernel import Kernel

_LEAST_ROWS = 4096
_OUTSIDE = 0.002  # Of the rows, on each side. The outermost cells have no outer border.
_SLACK = 1e-6  # In cells, for rounding.


def suits_counting(kernel: Kernel) -> bool:
    flat = kernel.profile.compact and kernel.profile.shape(kernel.profile.support**2) == 1
    return flat and kernel.dimensions == 2 and kernel.metric in ("euclidean", "product")


def counts_under(kernel: Kernel, x: Floats, y: Floats, queries: Floats) -> Floats | None:
    """Return how many rows each query's kernel covers, or None if a tree would be the quicker."""
    if min(len(x), 16 * len(queries)) < _LEAST_ROWS:
        return None
    stride, radius = len(x) // _LEAST_ROWS, kernel.profile.support
    low, high = np.quantile([x[::stride], y[::stride]], [_OUTSIDE, 1 - _OUTSIDE], axis=1)
    # About one cell for each row, and three times as tall as wide, since each strip costs time.
    width = math.sqrt(np.prod(np.maximum(high - low, radius)) / len(x) / 3)
    cell = np.array([1.0, 3.0]) * max(width * 1.5, radius / 400)
    if not cell[1] < radius or np.abs([low, high]).max() > 1e8 * cell[0]:
        return None
    origin, size = low - cell, ((high - low) // cell).astype(np.int64) + 3

    def labels_of(x: Floats, y: Floats) -> Ints:
        column, strip = (
            ((v - origin[k]) / cell[k]).clip(0, size[k] - 1).astype(np.int64)
            for k, v in enumerate((x, y))
        )
        return strip * size[0] + column

    order, firsts = order_by_label(labels_of(x, y), int(size.prod()))
    in_turn, _ = order_by_label(labels_of(*queries.T), int(size.prod()))  # It spares the cache.
    counts, edge, square = np.empty(len(queries)), kernel.profile.edge, kernel.metric == "product"
    _count(x[order], y[order], firsts, origin, cell, size, edge, square, queries[in_turn], counts)
    in_place = np.empty(len(queries))
    in_place[in_turn] = counts
    return in_place


@jit(inline=True)
def _covered(
    x: Floats, y: Floats, first: int, last: int, x0: float, y0: float, edge: float, square: bool
) -> int:
    count = 0
    for k in range(np.uint64(first), np.uint64(last)):
        across, along = (x[k] - x0) ** 2, (y[k] - y0) ** 2
        count += (max(across, along) if square else across + along) < edge
    return count


@jit(inline=True)
def _index(place: float, least: int, most: int) -> int:
    return int(min(max(place, float(least)), float(most)))


@jit()
def _count(
    x: Floats,
    y: Floats,
    firsts: Ints,
    origin: Floats,
    cell: Floats,
    size: Ints,
    edge: float,
    square: bool,
    queries: Floats,
    counts: Floats,
) -> None:
    radius, columns, strips = math.sqrt(edge), size[0], size[1]
    per_width, per_height = 1 / cell[0], 1 / cell[1]
    for query in range(len(queries)):
        x0, y0, count = queries[query, 0], queries[query, 1], 0
        column, height = (x0 - origin[0]) * per_width, (y0 - origin[1]) * per_height
        lowest = _index(height - radius * per_height - _SLACK, 0, strips - 1)
        for strip in range(
            lowest, _index(height + radius * per_height + _SLACK, 0, strips - 1) + 1
        ):
            below = height - strip if strip else np.inf
            above = strip + 1 - height if strip < strips - 1 else np.inf
            nearest = max(-min(below, above) - _SLACK, 0.0) * cell[1]
            furthest = (max(below, above) + _SLACK) * cell[1]
            outer = radius if square else math.sqrt(max(edge - nearest * nearest, 0.0))
            inner = math.sqrt(max(edge - furthest * furthest, 0.0))
            inner = radius if square and inner > 0 else inner
            first = _index(column - outer * per_width - _SLACK, 0, columns - 1)
            last = _index(column + outer * per_width + _SLACK, 0, columns - 1) + 1
            whole_from = _index(column - inner * per_width + _SLACK + 1, 1, last)
            whole_to = _index(
                column + inner * per_width - _SLACK, whole_from, max(last - 1, whole_from)
            )
            at = strip * columns
            a, b = firsts[np.uint64(at + first)], firsts[np.uint64(at + whole_from)]
            c, d = firsts[np.uint64(at + whole_to)], firsts[np.uint64(at + last)]
            count += _covered(x, y, a, b, x0, y0, edge, square) + c - b
            count += _covered(x, y, c, d, x0, y0, edge, square)
        counts[query] = count
