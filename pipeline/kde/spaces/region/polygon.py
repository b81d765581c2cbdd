"""Hold a region's outline, and tell which places lie inside it."""

import hashlib
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import read_only
from pipeline.kde.spaces.grid import Grid, Window
from pipeline.kde.spaces.region.winding import Strips, winding_number
from pipeline.kde.spaces.space import Bounds, as_bounds

BLOCK = 512  # Rows at a time.
_SIDE = 1024  # Of the raster that settles most places without a look at the edges.
_BORDER = 2  # Its cells round the region's box.
_OUTSIDE, _INSIDE, _CROSSED = range(3)
Raster = NDArray[np.uint8]


@dataclass(frozen=True, eq=False)
class Region:
    """Rings end where they start, and run counterclockwise, or clockwise round a hole.

    Edges are straight in the coordinates, on the sphere too. There the longitudes span at most one
    turn, and run on past 180 if the region crosses that.
    """

    points: Floats  # By point, then x and y.
    starts: Ints  # Of each ring, and the end of the last.
    geographic: bool

    @cached_property
    def _digest(self) -> bytes:
        return hashlib.sha256(self.points.tobytes() + self.starts.tobytes()).digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Region) and self._digest == other._digest

    @cached_property
    def bounds(self) -> Bounds:
        columns = self.points.T.copy()
        return as_bounds(columns.min(axis=1), columns.max(axis=1))

    @property
    def period(self) -> float:
        """After so much the first coordinate comes round, or never if this is 0."""
        return 360.0 if self.geographic else 0.0

    @property
    def edges(self) -> Floats:
        """Each has x and y of its start, and then of its end."""
        pairs = np.hstack([self.points[:-1], self.points[1:]])
        return np.delete(pairs, self.starts[1:-1] - 1, axis=0)

    def contains(self, x: Floats, y: Floats) -> Flags:
        """Flag the places that lie inside or on the outline."""
        raster, low, cell, strips = _indexed(self)
        inside, west = np.empty(len(x), bool), self.bounds[0][0]
        _contain(read_only(x), read_only(y), west, self.period, raster, low, cell, *strips, inside)
        return inside

    def holds_centres(self, grid: Grid, window: Window | None = None) -> Flags:
        """Flag the cells of a grid, or of a window of it, whose centres are inside."""
        window = window or grid.whole
        shape = [cells.stop - cells.start for cells in window]
        return self.contains(*grid.cell_centres(window)).reshape(shape)


def masked(
    region: Region | None, grid: Grid, window: Window, values: Floats, outside: float
) -> Floats:
    """Return a window's values, with `outside` in the cells whose centres are not in the region."""
    return np.where(region.holds_centres(grid, window), values, outside) if region else values


@lru_cache(4)  # A worker gets a new copy of the region with each task.
def _indexed(region: Region) -> tuple[Raster, Floats, Floats, Strips]:
    edges, (low, high) = region.edges, np.transpose(region.bounds)
    cell = (high - low) / (_SIDE - 2 * _BORDER)
    low, raster, strips = low - _BORDER * cell, np.zeros((_SIDE, _SIDE), np.uint8), Strips.of(edges)
    _mark_crossed((edges - np.tile(low, 2)) / np.tile(cell, 2), raster)
    _mark_inside(low, cell, *strips, raster)
    return raster, low, cell, strips


@jit()
def _mark_crossed(edges: Floats, raster: Raster) -> None:
    """Mark each cell that an edge may touch. The edges are in units of cells."""
    for k in range(len(edges)):
        x, y, across, up = edges[k, 0], edges[k, 1], edges[k, 2], edges[k, 3]
        steps = int(2 * max(abs(across - x), abs(up - y))) + 1
        across, up = (across - x) / steps, (up - y) / steps
        for _ in range(steps):
            for i in range(int(min(x, x + across) - 0.01), int(max(x, x + across) + 0.01) + 1):
                for j in range(int(min(y, y + up) - 0.01), int(max(y, y + up) + 0.01) + 1):
                    raster[min(max(i, 0), _SIDE - 1), min(max(j, 0), _SIDE - 1)] = _CROSSED
            x, y = x + across, y + up


@jit()
def _mark_inside(
    low: Floats, cell: Floats, levels: Floats, starts: Ints, edges: Floats, raster: Raster
) -> None:
    """Test one cell of each run that no edge crosses, unless the cell beside it is known."""
    for i in range(1, _SIDE):
        state = _OUTSIDE
        for j in range(1, _SIDE):
            if raster[i, j] == _CROSSED:
                continue
            if raster[i - 1, j] != _CROSSED:
                state = raster[i - 1, j]
            elif raster[i, j - 1] == _CROSSED:
                x, y = low[0] + (i + 0.5) * cell[0], low[1] + (j + 0.5) * cell[1]
                state = _INSIDE if winding_number(x, y, levels, starts, edges) else _OUTSIDE
            raster[i, j] = state


@jit(inline=True)
def folded(x: float, west: float, period: float) -> float:
    """Return the coordinate within one period east of `west`. One that is there stays exact."""
    return x - period * np.floor((x - west) * (1 / period if period else 0.0))


@jit(inline=True)
def cell_number(i: float, j: float, side: int) -> int:
    """Return the cell of a square raster that is nearest to a place. NaN takes the first."""
    i, j, last = i if i > 0 else 0.0, j if j > 0 else 0.0, side - 1.0
    return int(np.int32(i if i < last else last) * side + np.int32(j if j < last else last))


@jit()
def _contain(
    xs: Floats,
    ys: Floats,
    west: float,
    period: float,
    raster: Raster,
    low: Floats,
    cell: Floats,
    levels: Floats,
    starts: Ints,
    edges: Floats,
    inside: Flags,
) -> None:
    left, bottom, per_width, per_height = low[0], low[1], 1 / cell[0], 1 / cell[1]
    cells, states = np.empty(BLOCK, np.uint32), raster.reshape(-1)
    for first in range(0, len(xs), BLOCK):
        count, crossed = min(BLOCK, len(xs) - first), 0
        for k in range(count):  # Each of these loops is kept plain, so that it runs on vectors.
            i = (folded(xs[np.uint64(first + k)], west, period) - left) * per_width
            j = (ys[np.uint64(first + k)] - bottom) * per_height
            cells[k] = cell_number(i, j, _SIDE)
        for k in range(count):
            inside[np.uint64(first + k)] = states[cells[k]] == _INSIDE
            crossed += states[cells[k]] == _CROSSED
        for k in range(count if crossed else 0):
            if states[cells[k]] == _CROSSED:
                x, y = folded(xs[first + k], west, period), ys[first + k]
                inside[first + k] = winding_number(x, y, levels, starts, edges) != 0
