"""Integrate a grid exactly over polygons, by Green's theorem.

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
    """Rings run counterclockwise round what they enclose, and clockwise round a hole."""

    points: Floats  # By point, then x and y.
    starts: Ints  # Of each ring, and the end of the last.


@jit()
def _under_edge(x0: float, y0: float, x1: float, y1: float, below: Floats, levels: Floats) -> float:
    """Return the mass under an edge. x is in columns; `below` is their mass under each level."""
    sign = 1.0
    if x1 < x0:
        x0, y0, x1, y1, sign = x1, y1, x0, y0, -1.0
    x, end, rows = max(x0, 0.0), min(x1, float(len(below))), len(levels) - 1
    if not x < end:
        return 0.0
    slope, total = (y1 - y0) / (x1 - x0), 0.0
    row = np.searchsorted(levels, y0 + slope * (x - x0), side="right") - 1
    while x < end:
        column = int(x)
        stop, step = min(column + 1.0, end), 0
        ahead = row + 1 if slope > 0 else row
        if slope != 0 and 0 <= ahead <= rows:
            crossing = x0 + (levels[ahead] - y0) / slope
            if crossing < stop:
                stop, step = max(crossing, x), 1 if slope > 0 else -1
        if row >= rows:
            total += (stop - x) * below[column, rows]
        elif row >= 0:
            middle = y0 + slope * ((x + stop) / 2 - x0)
            share = (middle - levels[row]) / (levels[row + 1] - levels[row])
            low = below[column, row]
            total += (stop - x) * (low + share * (below[column, row + 1] - low))
        x, row = stop, row + step
    return sign * total


@jit()
def _inside(
    x: Floats, y: Floats, starts: Ints, below: Floats, levels: Floats, turn: float
) -> Floats:
    """Return each ring's mass. If x wraps after `turn` columns, edges take the short way round."""
    masses = np.zeros(len(starts) - 1)
    for ring in range(len(masses)):
        last, winding = starts[ring + 1] - 1, 0.0
        for point in range(starts[ring], starts[ring + 1]):
            x0, x1 = x[last], x[point]
            if turn and abs(x1 - x0) > turn / 2:
                shift = turn if x1 < x0 else -turn
                masses[ring] -= _under_edge(x0 - shift, y[last], x1, y[point], below, levels)
                x1, winding = x1 + shift, winding + shift
            masses[ring] -= _under_edge(x0, y[last], x1, y[point], below, levels)
            last = point
        if winding > 0:  # It goes round the north pole.
            masses[ring] += below[:, -1].sum()
    return masses


class CellMasses:
    """Each cell's mass is taken to be spread evenly over it."""

    def __init__(self, grid: Grid, masses: Floats) -> None:
        self.grid = grid
        self.levels = self._levels(grid.edges(1))
        self.below = np.zeros((grid.size[0], grid.size[1] + 1))
        np.cumsum(masses, axis=1, out=self.below[:, 1:])

    def _levels(self, y: Floats) -> Floats:
        return np.sin(np.radians(y)) if self.grid.space.geographic else np.ascontiguousarray(y)

    def inside(self, rings: Rings, wraps: bool = False) -> Floats:
        grid, (x, y) = self.grid, rings.points.T
        x = (x - grid.low[0]) % 360 if wraps else x - grid.low[0]
        turn = 360 / grid.cell[0] if wraps else 0.0
        columns = x / grid.cell[0]
        return _inside(columns, self._levels(y), rings.starts, self.below, self.levels, turn)


def areas_km2(rings: Rings) -> Floats:
    """Return the areas of rings of longitudes and latitudes, with no edge longer than 180°."""
    world = Grid(((-180.0, 180.0), (-90.0, 90.0)), (1, 1), SPHERE)
    return CellMasses(world, np.array([[4 * np.pi * RADIUS_KM**2]])).inside(rings, wraps=True)
