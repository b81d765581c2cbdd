"""Read one estimate's values a window at a time, whether they are in memory or in tiles."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.fields.coarsening import Overview
from pipeline.kde.spaces.grid import Grid, Window
from pipeline.kde.spaces.region.polygon import Region, masked


@dataclass(frozen=True)
class Surface:
    """A surface is one estimate of a field, whose tiles are loaded as they are needed."""

    estimate: int
    grid: Grid
    total: float  # What its values integrate to: 1, or an intensity's weight.
    shape: tuple[int, ...]  # Of a whole tile.
    tiles: dict[tuple[int, ...], int]  # Those that hold anything, by their place along each axis.
    load: Callable[[int], Floats]
    region: Region | None

    def windows_inside(self, outside: float = 0.0) -> Iterator[tuple[Window, Floats]]:
        """Yield the windows, with `outside` in the cells whose centres are not in the region."""
        for window, values in self.windows():
            yield window, masked(self.region, self.grid, window, values, outside)

    def windows(self) -> Iterator[tuple[Window, Floats]]:
        for place, tile in self.tiles.items():
            values = self.load(tile)
            starts = (np.array(place) * self.shape).tolist()
            yield tuple(slice(a, a + n) for a, n in zip(starts, values.shape, strict=True)), values

    def masses(self, window: Window, values: Floats) -> Floats:
        """Return each cell's share of the total. An infinite value marks a point, with no mass."""
        masses = values * (self.grid.subgrid(window).cell_volumes() / self.total)
        return masses if np.isfinite(masses.max()) else np.nan_to_num(masses, posinf=0.0)

    def with_border(self, window: Window) -> Floats:
        """Return a map's window with a border of one cell. Past the grid's edge, cells repeat."""
        (columns, rows), (width, height) = window, self.grid.size
        x, y = (np.arange(cells.start - 1, cells.stop + 1) for cells in (columns, rows))
        x = x % width if self.grid.comes_round(0) else x.clip(0, width - 1)
        y = y.clip(0, height - 1)
        values = np.zeros((len(x), len(y)))
        for into in itertools.product((slice(0, 1), slice(1, -1), slice(-1, None)), repeat=2):
            cells = x[into[0]], y[into[1]]
            (i, a), (j, b) = (divmod(int(c[0]), n) for c, n in zip(cells, self.shape, strict=True))
            if (i, j) in self.tiles:
                tile = self.load(self.tiles[i, j])
                values[into] = tile[a : a + len(cells[0]), b : b + len(cells[1])]
        return values

    def occupied_part(self, most_cells: int) -> tuple[Grid, Floats]:
        """Return the box round the tiles that hold anything, averaged down to so many cells."""
        places = np.array(list(self.tiles) or [(0,) * len(self.shape)])
        first = places.min(axis=0) * self.shape
        last = np.minimum((places.max(axis=0) + 1) * self.shape, self.grid.size)
        factor = math.ceil((math.prod((last - first).tolist()) / most_cells) ** (1 / len(first)))
        overview = Overview(tuple(map(slice, first.tolist(), last.tolist())), factor)
        return overview.of_windows(self.grid, self.windows())
