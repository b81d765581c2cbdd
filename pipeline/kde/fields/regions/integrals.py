"""Exact integrals of a grid over polygons, by Green's theorem.

A polygon's mass is the sum, along its edges, of the mass that lies under each. An edge that two
polygons share cancels, so polygons that tile the plane add up to the grid whatever their size.
"""

from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.spaces.great_circles import RADIUS_KM
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.sphere import SPHERE


class Rings(NamedTuple):
    """Counterclockwise round what they hold, and clockwise round a hole."""

    points: Floats  # By point, then x and y.
    starts: Ints  # Of each ring, and the end of the last.


@jit()
def _under_edge(
    x0: float, y0: float, x1: float, y1: float, below: Floats, heights: Floats
) -> float:
    """x is in columns. `below` is each column's mass under each of the rows' edges."""
    sign = 1.0
    if x1 < x0:
        x0, y0, x1, y1, sign = x1, y1, x0, y0, -1.0
    x, end, rows = max(x0, 0.0), min(x1, float(len(below))), len(heights) - 1
    if not x < end:
        return 0.0
    slope, total = (y1 - y0) / (x1 - x0), 0.0
    row = np.searchsorted(heights, y0 + slope * (x - x0), side="right") - 1
    while x < end:
        column = int(x)
        stop, step = min(column + 1.0, end), 0
        ahead = row + 1 if slope > 0 else row
        if slope != 0 and 0 <= ahead <= rows:
            crossing = x0 + (heights[ahead] - y0) / slope
            if crossing < stop:
                stop, step = max(crossing, x), 1 if slope > 0 else -1
        if row >= rows:
            total += (stop - x) * below[column, rows]
        elif row >= 0:
            middle = y0 + slope * ((x + stop) / 2 - x0)
            share = (middle - heights[row]) / (heights[row + 1] - heights[row])
            low = below[column, row]
            total += (stop - x) * (low + share * (below[column, row + 1] - low))
        x, row = stop, row + step
    return sign * total


@jit()
def _inside(
    x: Floats, y: Floats, starts: Ints, below: Floats, heights: Floats, turn: float
) -> Floats:
    """With a `turn`, x comes round after that many columns, and an edge takes the short way."""
    masses = np.zeros(len(starts) - 1)
    for ring in range(len(masses)):
        last, winding = starts[ring + 1] - 1, 0.0
        for point in range(starts[ring], starts[ring + 1]):
            x0, x1 = x[last], x[point]
            if turn and abs(x1 - x0) > turn / 2:
                shift = turn if x1 < x0 else -turn
                masses[ring] -= _under_edge(x0 - shift, y[last], x1, y[point], below, heights)
                x1, winding = x1 + shift, winding + shift
            masses[ring] -= _under_edge(x0, y[last], x1, y[point], below, heights)
            last = point
        if winding > 0:  # It goes round the north pole.
            masses[ring] += below[:, -1].sum()
    return masses


class CellMasses:
    """Each spread evenly over its cell."""

    def __init__(self, grid: Grid, masses: Floats) -> None:
        self.grid, self.heights = grid, self._heights(grid, grid.edges(1))
        self.below = np.zeros((grid.size[0], grid.size[1] + 1))
        np.cumsum(masses, axis=1, out=self.below[:, 1:])

    @staticmethod
    def _heights(grid: Grid, y: Floats) -> Floats:
        return np.sin(np.radians(y)) if grid.space.geographic else np.ascontiguousarray(y)

    def inside(self, rings: Rings, wraps: bool = False) -> Floats:
        grid, (x, y) = self.grid, rings.points.T
        x = (x - grid.low[0]) % 360 if wraps else x - grid.low[0]
        turn = 360 / grid.cell[0] if wraps else 0.0
        y = self._heights(grid, y)
        return _inside(x / grid.cell[0], y, rings.starts, self.below, self.heights, turn)


def areas_km2(rings: Rings) -> Floats:
    """Of rings of longitudes and latitudes, with no edge longer than 180°."""
    world = Grid(((-180.0, 180.0), (-90.0, 90.0)), (1, 1), SPHERE)
    return CellMasses(world, np.array([[4 * np.pi * RADIUS_KM**2]])).inside(rings, wraps=True)
