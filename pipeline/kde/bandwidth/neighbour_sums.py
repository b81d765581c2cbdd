"""Sum the Gaussian over each cell's neighbours, with the sum's derivative in the bandwidth."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import exp_of_minus, polynomial
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import smaller
from pipeline.kde.spaces.metrics.distances import SQUARES, measure

_EXCLUDED = 1e300
_USUAL_REACH = 7.0  # Enough for a row whose nearest neighbour's squared distance is under this:
_ISOLATED = 9.0
# A crowded cell's sum is at least this share of all weight, so a shorter reach serves it.
_CROWDED, _CROWDED_REACH = 2e-4, 5.6
_SHORT_ARC = 0.15  # Radians, for a bandwidth. Up to this, a short series turns chords into arcs.
_EXP_SERIES = tuple((-1 / 64) ** k / math.factorial(k) for k in reversed(range(6)))
_MAX_DEPTH = 100  # A node below this in the tree is taken whole.


@jit()
def _gather(
    rows: Floats, nodes: Ints, boxes: Floats, leaf: int, reach: float, near: Floats
) -> tuple[int, int]:
    """Copy the rows within reach of a leaf. Return their count, and where the leaf's own begin."""
    count = leaf_start = 0
    stack, depth = np.zeros(_MAX_DEPTH, np.int64), 1
    while depth:
        depth -= 1
        other = stack[depth]
        squared = 0.0
        for axis in range(boxes.shape[2]):
            below = boxes[other, 0, axis] - boxes[leaf, 1, axis]
            squared += max(below, boxes[leaf, 0, axis] - boxes[other, 1, axis], 0.0) ** 2
        if squared < reach * reach and nodes[other, 2] and depth + 2 <= _MAX_DEPTH:
            stack[depth], stack[depth + 1] = nodes[other, 2], nodes[other, 2] + 1
            depth += 2
        elif squared < reach * reach:
            begin, end = nodes[other, 0], nodes[other, 1]
            leaf_start = (
                count + nodes[leaf, 0] - begin if begin <= nodes[leaf, 0] < end else leaf_start
            )
            for field in range(len(rows)):
                for k in range(end - begin):
                    near[field, np.uint64(count + k)] = rows[field, np.uint64(begin + k)]
            count += end - begin
    return count, leaf_start


@jit(reorder=True, inline=True)
def _crowded_sum(
    near: Floats, count: int, query: Floats, arc_h: float
) -> tuple[float, float, float]:
    """Return the sum in one pass over up to three axes, and its second moments on the first two."""
    axes = len(near) - 1
    second, third = min(1, axes - 1), axes - 1
    has_second, has_third, bend = 1.0 * (axes > 1), 1.0 * (axes > 2), arc_h * arc_h
    total = across = along = 0.0
    for k in range(count):
        x2 = (near[0, k] - query[0, 0]) ** 2
        y2 = (near[np.uint64(second), k] - query[0, second]) ** 2 * has_second
        r2 = x2 + y2 + (near[np.uint64(third), k] - query[0, third]) ** 2 * has_third
        chord2 = bend * r2
        r2 *= 1 + chord2 * (1 / 12 + chord2 * (1 / 90 + chord2 * (1 / 560)))
        value = polynomial(_EXP_SERIES, smaller(r2, 64.0))  # The 32nd root of exp(-r² / 2).
        for _ in range(5):
            value *= value
        value *= near[np.uint64(axes), k]
        total, across, along = total + value, across + value * x2, along + value * y2
    return total, across, along


@cache
def neighbour_summer(code: int) -> Callable[..., None]:
    @jit(reorder=True, variant=code)
    def add_neighbours(
        rows: Floats,
        nodes: Ints,
        boxes: Floats,
        chosen: Ints,
        reach: float,
        arc_h: float,
        logs: Floats,
        squares: Floats,
    ) -> None:
        """Fill `logs`, and `squares` if it has rows, for the cells of the `chosen` leaves."""
        # `rows` is whitened and by column, with the share of the weight last.
        axes = len(rows) - 1
        near, values, query = np.empty(rows.shape), np.empty(rows.shape[1]), np.empty((1, axes))
        bend = 0.0 if code == SQUARES else arc_h
        for leaf in chosen:
            row, radius = nodes[leaf, 0] - 1, min(_USUAL_REACH, reach)
            if axes <= 3 and len(squares) <= 2 and bend < _SHORT_ARC:
                count, leaf_start = _gather(rows, nodes, boxes, leaf, _CROWDED_REACH, near)
                while row + 1 < nodes[leaf, 1]:
                    for axis in range(axes):
                        query[0, axis] = rows[axis, row + 1]
                    total, across, along = _crowded_sum(near, count, query, bend)
                    if (total := total - rows[axes, row + 1]) < _CROWDED:
                        break
                    row += 1
                    logs[row] = math.log(total)
                    for axis in range(len(squares)):
                        squares[axis, row] = (along if axis else across) / total
            if row + 1 < nodes[leaf, 1]:
                count, leaf_start = _gather(rows, nodes, boxes, leaf, radius, near)
            while row + 1 < nodes[leaf, 1]:
                row += 1
                for axis in range(axes):
                    query[0, axis] = rows[axis, row]
                measure(code, query, 0, near, 0, count, arc_h, values)
                values[leaf_start + row - nodes[leaf, 0]] = least = _EXCLUDED
                for k in range(count):
                    least = smaller(least, values[k])
                if least > _ISOLATED and radius < reach:  # Try it again, with all that may matter.
                    radius, row = reach, row - 1
                    count, leaf_start = _gather(rows, nodes, boxes, leaf, radius, near)
                    continue
                if least >= _EXCLUDED:
                    continue
                total = 0.0
                for k in range(count):
                    values[k] = near[np.uint64(axes), k] * exp_of_minus((values[k] - least) / 2)
                    total += values[k]
                logs[row] = math.log(total) - least / 2
                for axis in range(len(squares)):  # The mean squared gap under the kernel.
                    at, moment = query[0, axis], 0.0
                    for k in range(count):
                        moment += values[k] * (near[axis, k] - at) ** 2
                    squares[axis, row] = moment / total

    return add_neighbours
