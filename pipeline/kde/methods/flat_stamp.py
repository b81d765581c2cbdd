"""Gaussian sums in flat space, stamped point by point."""

from typing import Any

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.gaussian import bell, share_below
from pipeline.kde.jit import jit
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points


@jit(inline=True)
def cells_touched(
    low: float, high: float, origin: float, cell: float, size: int
) -> tuple[int, int]:
    """The first cell that [low, high] touches, and how many it does."""
    first = min(max(np.floor((low - origin) / cell), 0.0), size)
    last = min(max(np.floor((high - origin) / cell) + 1, 0.0), size)
    return int(first), int(last - first)


@jit(inline=True)
def share_within_reach(z: float, reach: float) -> float:
    """`share_below`, with the tails moved inside the reach: no mass is lost, and most calls are
    free when cells are wide."""
    return 0.0 if z <= -reach else 1.0 if z >= reach else share_below(z)


@jit()
def _stamp(
    columns: tuple[Floats, ...],
    weights: Floats | None,
    starts: Ints,
    slots: Ints,
    bandwidth: Floats,
    reach: float,
    means: bool,
    origin: Floats,
    cell: Floats,
    size: Ints,
    marks: Floats,
    sums: Floats,
) -> None:
    """`size` is padded in front to three axes. `marks` holds each axis's edges or its centres."""
    pad = 3 - len(columns)
    factors = np.ones((3, marks.shape[1]))
    first, count = np.zeros(3, np.int64), np.ones(3, np.int64)
    for group in range(len(starts) - 1):
        if slots[group] < 0:
            continue
        for row in range(starts[group], starts[group + 1]):
            for axis in range(len(columns)):
                x, h, a = columns[axis][row], bandwidth[group, axis], axis + pad
                at, n = cells_touched(
                    x - reach * h, x + reach * h, origin[axis], cell[axis], size[a]
                )
                first[a], count[a], per_h = at, n, 1 / h
                if means:
                    below = share_within_reach((marks[axis, at] - x) * per_h, reach)
                    for k in range(n):
                        above = share_within_reach((marks[axis, at + k + 1] - x) * per_h, reach)
                        factors[a, k] = (above - below) / cell[axis]
                        below = above
                else:
                    for k in range(n):
                        factors[a, k] = bell((marks[axis, np.uint64(at + k)] - x) * per_h) * per_h
            weight = 1.0 if weights is None else weights[row]
            for i in range(count[0]):
                for j in range(count[1]):
                    share = weight * factors[0, i] * factors[1, j]
                    line = (slots[group] * size[0] + first[0] + i) * size[1] + first[1] + j
                    at = line * size[2] + first[2]
                    for k in range(count[2]):
                        sums[np.uint64(at + k)] += share * factors[2, k]


class FlatStamp(Stamp):
    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        grid = model.grid
        marks = np.zeros((len(grid.size), max(grid.size) + 1))
        for axis in range(len(grid.size)):
            own = grid.edges(axis) if model.cell_means else grid.centres(axis)
            marks[axis, : len(own)] = own
        size: Ints = np.array((1, 1, *grid.size)[-3:])
        self._cells: tuple[Any, ...] = model.cell_means, grid.low, grid.cell, size, marks

    def add(self, state: Floats, points: Points) -> None:
        kernel = self.slots, self.model.bandwidth, self.model.reach
        _stamp(points.columns, points.weights, points.starts, *kernel, *self._cells, state)

    def as_values(self, sums: Floats) -> Floats:
        return sums.reshape(self.model.grid.size)
