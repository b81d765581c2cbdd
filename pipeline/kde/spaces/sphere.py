"""The Earth is taken as a sphere, with longitude and latitude in degrees, and lengths in km."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.great_circles import (
    KM_PER_DEGREE,
    RADIUS_KM,
    longitude_reach,
    widest_cosine,
    wrap_longitude,
)
from pipeline.kde.spaces.space import Bounds, Locate, Space
from pipeline.kde.spaces.sphere_frame import LocateOnSphere, longitude_span

if TYPE_CHECKING:
    from pipeline.kde.spaces.grid import Grid
    from pipeline.kde.spaces.smoothing import Smoothing


@dataclass(frozen=True)
class Sphere(Space):
    """A grid's east edge is always the greater, so it lies past 180 if the grid crosses that."""

    geographic = is_map = isotropic = True
    length_per_unit = KM_PER_DEGREE
    spread_columns, extra_frame_columns = slice(2, 4), 2

    @property
    def unit(self) -> str:
        return "km"

    def period(self, axis: int) -> float:
        return 360.0 if axis == 0 else 0.0

    def wrapped(self, axis: int, coordinates: Floats) -> Floats:
        return wrap_longitude(coordinates) if axis == 0 else coordinates

    def locating(self, groups: int, for_spread: bool = True) -> Locate:
        return LocateOnSphere(groups)

    def extent(self, low: Floats, high: Floats, located: Floats | None) -> tuple[Floats, Floats]:
        assert located is not None
        low, high = low.copy(), high.copy()
        low[:, 0], high[:, 0] = longitude_span(located)
        return low, high

    def aligned(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
        # The widest gap between the ranges of longitude is left outside.
        turns = np.floor((lows[:, :1] + 180) / 360) * [360, 0]
        lows, highs = lows - turns, highs - turns
        order, last_east = lows[:, 0].argsort(), highs[:, 0].max() - 360
        reached = np.maximum(np.maximum.accumulate(highs[order, 0]), last_east)
        gaps = lows[order, 0] - np.append(last_east, reached[:-1])
        turns = (lows[:, :1] < lows[order[gaps.argmax()], 0]) * [360.0, 0.0]
        return lows + turns, highs + turns

    def reach_along_axes(self, radii: list[Floats], place: list[Floats]) -> list[Floats]:
        return [np.degrees(longitude_reach(np.radians(radii[1]), np.radians(place[1]))), radii[1]]

    def log_kernel_mass(self, smoothing: "Smoothing") -> Floats:
        return np.log(smoothing.kernel.sphere_mass(np.radians(smoothing.h[:, 1])) * RADIUS_KM**2)

    def padded(self, low: Floats, high: Floats, margin: Floats) -> Bounds:
        sideways, _ = self.reach_along_axes(list(margin), list(np.maximum(-low, high)))
        west, east = float(low[0] - sideways), float(high[0] + sideways)
        turns = 360 * math.floor((west + 180) / 360)
        longitudes = (-180.0, 180.0) if east - west > 300 else (west - turns, east - turns)
        return self.clipped((longitudes, (float(low[1] - margin[1]), float(high[1] + margin[1]))))

    def clipped(self, bounds: Bounds) -> Bounds:
        (west, east), (south, north) = bounds
        longitudes = (-180.0, 180.0) if east - west >= 360 - 1e-9 else (west, east)
        return longitudes, (max(south, -90.0), min(north, 90.0))

    def upper_limit(self, axis: int, low: float) -> float:
        return low + 360 if axis == 0 else 90.0

    def cell_of_width(self, width: Floats, bounds: Bounds, at_middle: bool = False) -> Floats:
        if at_middle:
            cosine = math.cos(math.radians(sum(bounds[1]) / 2))
            return np.array([min(width[0] / cosine, 360.0), width[1]])
        return np.minimum(width / [max(_widest_cosine(bounds), 1e-3), 1], 30.0)

    def smooth_cell(self, bounds: Bounds, cells: int) -> Floats:
        (west, east), (south, north) = bounds
        return np.sqrt((east - west) * _widest_cosine(bounds) * (north - south) / cells)

    def neat_cell(self, width: Floats, bounds: Bounds, groups: int) -> Floats:
        # Cells are square in degrees, as GIS tools like, until that makes them very thin.
        cosine = _widest_cosine(bounds)
        stretched = width[1] if cosine > 0.4 else width[1] / cosine
        # A degree is fine enough for any map, unless very many groups must each have a grid.
        return np.minimum([stretched, width[1]], 1.0 if groups <= 256 else 30.0)

    def cell_lengths(self, grid: "Grid") -> Floats:
        return grid.cell * KM_PER_DEGREE * [math.cos(math.radians(sum(grid.bounds[1]) / 2)), 1]

    def cell_volumes(self, grid: "Grid") -> Floats:
        width, height = np.radians(grid.cell)
        cosine = np.cos(np.radians(grid.centres(1)))
        return np.asarray(RADIUS_KM**2 * width * 2 * np.sin(height / 2) * cosine)


def _widest_cosine(bounds: Bounds) -> float:
    return float(widest_cosine(*np.radians(bounds[1])))


SPHERE = Sphere()
