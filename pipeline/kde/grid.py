"""The output grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.errors import ConfigError, DataError
from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.settings import GridSettings, Settings
from pipeline.kde.sphere import KM_PER_DEGREE, RADIUS_KM, wrap_longitude

# All over all groups.
MAX_CELLS = 1 << 27  # Of a grid that must be held in memory: 1 GiB.
TILED_ABOVE = 1 << 24
MAX_TILED_CELLS = 1 << 44  # Most of them empty.
MAX_FILLED_CELLS = 1 << 35  # In the tiles that rows reach: 275 GB of values.
MAX_AXIS_CELLS = 1 << 27

# In powers of ten. Lengths are squared and densities divide by volumes, all in float64.
_LENGTH_DIGITS, _VOLUME_DIGITS = 145, 290

Bounds = tuple[tuple[float, float], ...]

_ALL = slice(None)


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
        return np.array([(b - a) / n for (a, b), n in zip(self.bounds, self.size, strict=True)])

    @cached_property
    def cells(self) -> int:
        return math.prod(self.size)

    @property
    def round_the_world(self) -> bool:
        return self.sphere and self.bounds[0][1] - self.bounds[0][0] > 360 - 1e-9

    @property
    def whole(self) -> tuple[slice, ...]:
        """The window that is all of it."""
        return tuple(slice(0, size) for size in self.size)

    def edges(self, axis: int) -> Floats:
        return np.linspace(*self.bounds[axis], self.size[axis] + 1)

    def centres(self, axis: int, cells: slice = _ALL) -> Floats:
        (low, high), size = self.bounds[axis], self.size[axis]
        first, stop, step = cells.indices(size)
        return low + np.arange(first + 0.5, stop + 0.5, step) * ((high - low) / size)

    def part(self, window: Sequence[slice], wrap: bool = True) -> "Grid":
        """With `wrap`, a part of a map that lies wholly past 180° is brought back a turn."""
        ends = np.array([(own.start, own.stop) for own in window])
        bounds = np.minimum(self.low[:, None] + ends * self.cell[:, None], self.high[:, None])
        bounds[0] -= 360 * (wrap and self.sphere and bounds[0, 0] >= 180)
        return Grid(
            tuple(map(tuple, bounds.tolist())), tuple(np.diff(ends)[:, 0].tolist()), self.sphere
        )

    def coordinates(self, axis: int, cells: slice = _ALL) -> Floats:
        """Cell centres as they are published."""
        centres = self.centres(axis, cells)
        return wrap_longitude(centres) if self.sphere and axis == 0 else centres

    def cells_at(self, axis: int, coordinates: Floats) -> Ints:
        """Return the cell that has each of these published coordinates, or -1 if none has."""
        wraps, offsets = self.sphere and axis == 0, coordinates - self.low[axis]
        cells = np.nan_to_num((offsets % 360 if wraps else offsets) / self.cell[axis] - 0.5)
        cells = np.rint(cells).clip(0, self.size[axis] - 1)
        centres = self.low[axis] + (cells + 0.5) * self.cell[axis]
        found = (wrap_longitude(centres) if wraps else centres) == coordinates
        return np.where(found, cells, -1).astype(np.int64)

    def cell_volumes(self) -> Floats:
        """A cell's volume (km² on the sphere), for each place along the last axis."""
        if not self.sphere:
            return np.broadcast_to(math.prod(self.cell.tolist()), self.size[-1])
        width, height = np.radians(self.cell)
        cosine = np.cos(np.radians(self.centres(1)))
        return np.asarray(RADIUS_KM**2 * width * 2 * np.sin(height / 2) * cosine)


def mass_of(values: Floats, grid: Grid) -> Floats:
    """For each entry along the first axis."""
    if not grid.sphere:
        return values.reshape(len(values), -1).sum(axis=1) * math.prod(grid.cell.tolist())
    by_last_axis = values.reshape(len(values), -1, grid.size[-1]).sum(axis=1)
    return (by_last_axis * grid.cell_volumes()).sum(axis=1)


def is_tiled(grid: Grid, groups: int, settings: Settings) -> bool:
    return settings.may_tile and grid.cells * groups * len(settings.adjust) > TILED_ABOVE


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


def _check_size(size: tuple[int, ...], groups: int, settings: Settings) -> None:
    groups *= len(settings.adjust)
    limit = MAX_TILED_CELLS if settings.may_tile else MAX_CELLS
    if math.prod(size) * groups > limit or max(size) > MAX_AXIS_CELLS:
        each = f" for each of {groups:,} groups" if groups > 1 else ""
        raise ConfigError(
            f"The grid would have {' x '.join(f'{n:,}' for n in size)} cells{each}; the limit is "
            f"{limit:,} in all, and {MAX_AXIS_CELLS:,} along one axis. Use a larger grid.cell, a "
            "smaller grid.size or narrower grid.bounds."
        )


def requested_grid(settings: Settings) -> Grid | None:
    """If the settings alone give it."""
    given = settings.grid
    return grid_within(given.bounds, given, settings.sphere) if given and given.bounds else None


def check_requested(settings: Settings, groups: int) -> None:
    """Refuse a grid that the settings alone put past the limits, before any row is read."""
    if grid := requested_grid(settings):
        check_grid(grid, groups, settings)
    elif settings.grid and settings.grid.size:
        _check_size(settings.grid.size, groups, settings)


def check_grid(grid: Grid, groups: int, settings: Settings) -> None:
    _check_size(grid.size, groups, settings)
    check_resolution(grid.bounds, grid.cell)
    check_scale(grid.cell, "The grid's cells")


def check_scale(widths: Floats, what: str) -> None:
    """Refuse boxes whose densities float64 cannot hold. `widths` goes by column last."""
    digits = np.log10(widths)
    if np.abs(digits).max() > _LENGTH_DIGITS or np.abs(digits.sum(axis=-1)).max() > _VOLUME_DIGITS:
        raise DataError(
            f"{what} are about {widths.flat[np.abs(digits).argmax()]:.0e} wide. Each width must "
            f"lie between 1e-{_LENGTH_DIGITS} and 1e{_LENGTH_DIGITS}, and their product over the "
            f"columns between 1e-{_VOLUME_DIGITS} and 1e{_VOLUME_DIGITS}. Rescale the columns."
        )


def check_resolution(bounds: Bounds, widths: Floats) -> None:
    for (low, high), width in zip(bounds, widths.tolist(), strict=True):
        if not width > 16 * math.ulp(max(abs(low), abs(high))):
            raise ConfigError(
                f"Cells {width:.3g} wide near {high:.17g} are finer than float64 can tell apart. "
                "Use a larger estimate.bandwidth or grid.cell, or subtract the column's offset."
            )
