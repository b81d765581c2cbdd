"""The output grid."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.errors import ConfigError
from pipeline.kde.arrays import Floats
from pipeline.kde.settings import GridSettings, Settings
from pipeline.kde.sphere import KM_PER_DEGREE, RADIUS_KM, wrap_longitude

MAX_CELLS = 1 << 27  # Over all groups. The grid is held in memory: 1 GiB at this size.

Bounds = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Grid:
    """Equal cells between outer edges. On the sphere the axes are (lon, lat) in degrees, and the
    east edge is always the greater: past 180 if the grid crosses it."""

    bounds: Bounds
    size: tuple[int, ...]
    sphere: bool

    @cached_property
    def low(self) -> Floats:
        return np.array([low for low, _ in self.bounds])

    @cached_property
    def high(self) -> Floats:
        return np.array([high for _, high in self.bounds])

    @cached_property
    def cell(self) -> Floats:
        return (self.high - self.low) / np.array(self.size)

    @cached_property
    def cells(self) -> int:
        return math.prod(self.size)

    def edges(self, axis: int) -> Floats:
        return np.linspace(*self.bounds[axis], self.size[axis] + 1)

    def centres(self, axis: int) -> Floats:
        low, high = self.bounds[axis]
        return low + (np.arange(self.size[axis]) + 0.5) * ((high - low) / self.size[axis])

    def coordinates(self, axis: int) -> Floats:
        """Cell centres as they are published."""
        centres = self.centres(axis)
        return wrap_longitude(centres) if self.sphere and axis == 0 else centres

    def cell_volumes(self) -> Floats:
        """A cell's volume (km² on the sphere), for each place along the last axis."""
        if not self.sphere:
            return np.full(self.size[-1], math.prod(self.cell.tolist()))
        width, height = np.radians(self.cell)
        cosine = np.cos(np.radians(self.centres(1)))
        return np.asarray(RADIUS_KM**2 * width * 2 * np.sin(height / 2) * cosine)


def requested_cell(settings: GridSettings, bounds: Bounds) -> tuple[float, ...] | None:
    """The cell the user gave, in the axes' units. A length holds at the middle latitude."""
    if settings.cell_km is None:
        return settings.cell
    height = settings.cell_km / KM_PER_DEGREE
    return min(height / math.cos(math.radians(sum(bounds[1]) / 2)), 360.0), height


def grid_of_cells(bounds: Bounds, cell: tuple[float, ...], sphere: bool) -> Grid:
    """Whole cells from the lower bounds; the upper ones move out to fit, where there is room."""
    edges, size = [], []
    for axis, ((low, high), width) in enumerate(zip(bounds, cell, strict=True)):
        exact = min((high - low) / width, 1e18)
        slack = 1e-6 + 4 * math.ulp(max(abs(low), abs(high))) / width
        count = max(1, math.ceil(exact - min(slack, 0.5)))
        room = (low + 360, 90.0)[axis] if sphere else math.inf
        fits = abs(count - exact) <= slack
        edges.append((low, high if fits or low + count * width > room else low + count * width))
        size.append(count)
    return Grid(tuple(edges), tuple(size), sphere)


def grid_within(bounds: Bounds, settings: GridSettings, sphere: bool) -> Grid | None:
    """The grid on these bounds, if the user gave its size or its cell."""
    if settings.size is not None:
        return Grid(bounds, settings.size, sphere)
    cell = requested_cell(settings, bounds)
    return None if cell is None else grid_of_cells(bounds, cell, sphere)


def _check_size(size: tuple[int, ...], groups: int) -> None:
    if math.prod(size) * groups > MAX_CELLS:
        each = f" for each of {groups:,} groups" if groups > 1 else ""
        raise ConfigError(
            f"The grid would have {' x '.join(f'{n:,}' for n in size)} cells{each}; the limit is "
            f"{MAX_CELLS:,} in all. Use a larger grid.cell, a smaller grid.size or narrower "
            "grid.bounds."
        )


def check_requested(settings: Settings, groups: int) -> None:
    """Refuse a grid that the settings alone put past the limits, before any row is read."""
    if settings.grid is None:
        return
    bounds, groups = settings.grid.bounds, groups * len(settings.adjust)
    if grid := bounds and grid_within(bounds, settings.grid, settings.sphere):
        check_grid(grid, groups)
    elif settings.grid.size:
        _check_size(settings.grid.size, groups)


def check_grid(grid: Grid, groups: int) -> None:
    _check_size(grid.size, groups)
    check_resolution(grid.bounds, grid.cell)


def check_resolution(bounds: Bounds, widths: Floats) -> None:
    for (low, high), width in zip(bounds, widths.tolist(), strict=True):
        if not width > 16 * math.ulp(max(abs(low), abs(high))):
            raise ConfigError(
                f"Cells {width:.3g} wide near {high:.17g} are finer than float64 can tell apart. "
                "Use a larger estimate.bandwidth or grid.cell, or subtract the column's offset."
            )
