"""Count how often rings wind round a point, by the edges that a ray crosses (Sunday, 2001)."""

from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import order_by_label

_EDGES_IN_A_STRIP, _MOST_COPIES = 4, 8


class Strips(NamedTuple):
    """The edges are listed by the level strips that they touch, so that a ray meets only a few."""

    levels: Floats  # Between the strips.
    starts: Ints
    edges: Floats  # Each has x and y of its start, and then of its end.

    @classmethod
    def of(cls, edges: Floats) -> "Strips":
        bottoms, tops = np.minimum(edges[:, 1], edges[:, 3]), np.maximum(edges[:, 1], edges[:, 3])
        levels = np.sort(bottoms)[::_EDGES_IN_A_STRIP]
        while True:  # Tall edges, such as the teeth of a comb, call for fewer strips.
            first, last = levels.searchsorted(bottoms, "right"), levels.searchsorted(tops, "right")
            copies = last - first + 1
            if copies.sum() <= _MOST_COPIES * len(edges):
                break
            levels = levels[:: max(copies.sum() // (_MOST_COPIES * len(edges)), 2)]
        owners = np.arange(len(edges)).repeat(copies)
        order, starts = order_by_label(
            np.arange(len(owners)) - (copies.cumsum() - copies - first)[owners], len(levels) + 1
        )
        return cls(levels.copy(), starts, edges.take(owners[order], axis=0))


@jit()
def winding_number(x: float, y: float, levels: Floats, starts: Ints, edges: Floats) -> int:
    """Return 1 inside counterclockwise rings or on an edge, and 0 outside."""
    strip, after, winding = 0, len(levels), 0
    while strip < after:
        middle = (strip + after) // 2
        strip, after = (middle + 1, after) if levels[middle] <= y else (strip, middle)
    for k in range(np.uint64(starts[strip]), np.uint64(starts[strip + 1])):
        x0, y0, x1, y1 = edges[k, 0] - x, edges[k, 1] - y, edges[k, 2] - x, edges[k, 3] - y
        ahead, behind = x0 * y1, x1 * y0
        if ahead == behind and x0 * x1 <= 0 and y0 * y1 <= 0:
            return 1
        winding += (y0 <= 0) & (y1 > 0) & (ahead > behind)
        winding -= (y1 <= 0) & (y0 > 0) & (ahead < behind)
    return winding
