"""Estimates are published on a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.spaces.space import Bounds, Space

Window = tuple[slice, ...]  # Some cells along each axis of a grid.

_ALL = slice(None)


@dataclass(frozen=True)
class Grid:
    """A grid has equal cells between its outer edges."""

    bounds: Bounds
    size: tuple[int, ...]
    space: Space

    @classmethod
    def of_cells(cls, bounds: Bounds, cell: Sequence[float], space: Space) -> "Grid":
        """Lay whole cells from the lower bounds. The upper ones move out to fit, if they can."""
        edges, size = [], []
        for axis, ((low, high), width) in enumerate(zip(bounds, cell, strict=True)):
            exact = min((high - low) / width, 1e18)
            slack = 1e-6 + 4 * math.ulp(max(abs(low), abs(high))) / width
            count = max(1, math.ceil(exact - min(slack, 0.5)))
            end = low + count * width
            stays = abs(count - exact) <= slack or end > space.upper_limit(axis, low)
            edges.append((low, high if stays else end))
            size.append(count)
        return cls(tuple(edges), tuple(size), space)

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

    def comes_round(self, axis: int) -> bool:
        """Return whether the axis spans a whole period, so that its last cell meets its first."""
        period = self.space.period(axis)
        return bool(period and self.high[axis] - self.low[axis] > period * (1 - 3e-12))

    @property
    def whole(self) -> Window:
        """Return the window that holds every cell."""
        return tuple(slice(0, size) for size in self.size)

    def edges(self, axis: int) -> Floats:
        return np.linspace(*self.bounds[axis], self.size[axis] + 1)

    def centres(self, axis: int, cells: slice = _ALL) -> Floats:
        (low, high), size = self.bounds[axis], self.size[axis]
        first, stop, step = cells.indices(size)
        return low + np.arange(first + 0.5, stop + 0.5, step) * ((high - low) / size)

    def subgrid(self, window: Sequence[slice], wrap: bool = True) -> "Grid":
        """Return a window as a grid. With `wrap`, one that lies past 180° is brought back."""
        ends = np.array([(cells.start, cells.stop) for cells in window])
        bounds = np.minimum(self.low[:, None] + ends * self.cell[:, None], self.high[:, None])
        if wrap and self.space.geographic and bounds[0, 0] >= 180:
            bounds[0] -= 360
        size = tuple(np.diff(ends)[:, 0].tolist())
        return Grid(tuple(map(tuple, bounds.tolist())), size, self.space)

    def coordinates(self, axis: int, cells: slice = _ALL) -> Floats:
        """Return the cells' centres as they are published."""
        return self.space.wrapped(axis, self.centres(axis, cells))

    def cell_centres(self, window: Window) -> list[Floats]:
        """Return each coordinate of every cell in a window, as it is published."""
        along_axes = (self.coordinates(axis, cells) for axis, cells in enumerate(window))
        return [values.ravel() for values in np.meshgrid(*along_axes, indexing="ij")]

    def cells_at(self, axis: int, coordinates: Floats) -> Ints:
        """Return the cell that has each of these published coordinates, or -1 if none has."""
        period, offsets = self.space.period(axis), coordinates - self.low[axis]
        cells = np.nan_to_num((offsets % period if period else offsets) / self.cell[axis] - 0.5)
        cells = np.rint(cells).clip(0, self.size[axis] - 1)
        centres = self.space.wrapped(axis, self.low[axis] + (cells + 0.5) * self.cell[axis])
        return np.where(centres == coordinates, cells, -1).astype(np.int64)

    def cell_volumes(self) -> Floats:
        """Return a cell's volume, in km² on the sphere, for each place along the last axis."""
        return self.space.cell_volumes(self)

    def integrals(self, values: Floats) -> Floats:
        """Return the integral over the grid of each array of values along the first axis."""
        by_last_axis = values.reshape(len(values), -1, self.size[-1]).sum(axis=1)
        return (by_last_axis * self.cell_volumes()).sum(axis=1)
