"""A k-d tree (Bentley, 1975) over a batch of rows lets a query skip those that are too far."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import smaller

LEAF_ROWS = 192  # Long enough that the vectorised sum over a leaf outweighs the walk to it.


@jit(reorder=True)
def _describe(values: Floats, begin: int, end: int) -> tuple[float, float, float]:
    low, negated_high, total = np.inf, np.inf, 0.0
    for i in range(np.uint64(begin), np.uint64(end)):
        low, negated_high = smaller(low, values[i]), smaller(negated_high, -values[i])
        total += values[i]
    return low, -negated_high, total / (end - begin)


@jit()
def _partition(
    rows: Floats, begin: int, end: int, axis: int, pivot: float, order: Ints, spare: Floats
) -> int:
    """Move the rows below the pivot to the front, without a branch to mispredict."""
    front, back = 0, end - begin - 1
    for i in range(begin, end):
        order[np.uint64(front)] = order[np.uint64(back)] = i
        below = rows[axis, np.uint64(i)] < pivot
        front += below
        back -= 1 - below
    for column in range(len(rows)):
        for k in range(end - begin):
            spare[k] = rows[column, np.uint64(order[k])]
        for k in range(end - begin):
            rows[column, np.uint64(begin + k)] = spare[k]
    return begin + front


@jit()
def build_tree(rows: Floats, begin: int, end: int, leaf_rows: int) -> tuple[Ints, Floats]:
    """Reorder `rows[:, begin:end]`, whose last column is the weight, into a tree.

    Return each node's (begin, end, first child or 0), and its box as lows and highs.
    """
    axes, room = len(rows) - 1, 8 * (end - begin) // leaf_rows + 1
    nodes, boxes = np.zeros((room, 3), np.int64), np.empty((room, 2, axes))
    order, spare = np.empty(end - begin, np.int64), np.empty(end - begin)
    nodes[0, 0], nodes[0, 1] = begin, end
    node, count = 0, 1
    while node < count:
        first, last = nodes[node, 0], nodes[node, 1]
        widest, width, pivot = 0, 0.0, 0.0
        for axis in range(axes):
            low, high, mean = _describe(rows[axis], first, last)
            boxes[node, 0, axis], boxes[node, 1, axis] = low, high
            if high - low > width:
                widest, width, pivot = axis, high - low, mean if low < mean <= high else high
        if last - first > leaf_rows and width > 0 and count + 2 <= room:
            middle = _partition(rows, first, last, widest, pivot, order, spare)
            nodes[node, 2] = count
            nodes[count, 0], nodes[count, 1] = first, middle
            nodes[count + 1, 0], nodes[count + 1, 1] = middle, last
            count += 2
        node += 1
    return nodes, boxes
