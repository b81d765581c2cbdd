"""Average a grid down, a window at a time, in blocks of `factor` cells a side."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.grid import Grid, Window
from pipeline.kde.spaces.space import as_bounds


class Overview(NamedTuple):
    """An overview is a window of the grid, averaged in blocks of `factor` cells a side."""

    window: Window
    factor: int

    @classmethod
    def of(cls, window: Window, most_blocks: int) -> "Overview":
        overview = cls(window, 1)
        while math.prod(overview.size) > most_blocks:
            overview = cls(window, max(overview.factor + 1, int(overview.factor * 1.1)))
        return overview

    @property
    def size(self) -> tuple[int, ...]:
        """This is the number of blocks along each axis."""
        return tuple(-(-(cells.stop - cells.start) // self.factor) for cells in self.window)

    def block_sums(self, window: Window, values: Floats) -> tuple[Window, Floats] | None:
        """Return the blocks that another window touches and its sum in each, or None."""
        blocks, cuts, overlap = [], [], []
        for mine, theirs in zip(self.window, window, strict=True):
            first, stop = max(mine.start, theirs.start), min(mine.stop, theirs.stop)
            if first >= stop:
                return None
            overlap.append(slice(first - theirs.start, stop - theirs.start))
            first, stop = first - mine.start, stop - mine.start
            touched = slice(first // self.factor, (stop - 1) // self.factor + 1)
            blocks.append(touched)
            cuts.append(np.maximum(np.arange(touched.start, touched.stop) * self.factor - first, 0))
        values = values[tuple(overlap)]
        if self.factor > 1:
            for axis, starts in enumerate(cuts):
                values = np.add.reduceat(values, starts, axis)
        return tuple(blocks), values

    def averaged(self, grid: Grid, sums: Iterable[tuple[Window, Floats]]) -> tuple[Grid, Floats]:
        """Join the results of `block_sums` into a coarse grid and its values."""
        values, cropped = np.zeros(self.size), grid.subgrid(self.window)
        for blocks, block_sums in sums:
            values[blocks] += block_sums
        for after, length in enumerate(reversed(cropped.size)):  # The last block may be short.
            edges = np.minimum(np.arange(values.shape[-1 - after] + 1) * self.factor, length)
            values /= np.diff(edges).reshape(-1, *[1] * after)
        return Grid(cropped.bounds, self.size, grid.space), values

    def of_windows(self, grid: Grid, tiles: Iterable[tuple[Window, Floats]]) -> tuple[Grid, Floats]:
        """Average tiles of a grid down at once. The last blocks may reach past the window."""
        _, values = self.averaged(grid, filter(None, (self.block_sums(*tile) for tile in tiles)))
        low = grid.low + grid.cell * [cells.start for cells in self.window]
        bounds = as_bounds(low, low + grid.cell * self.factor * values.shape)
        return Grid(bounds, values.shape, grid.space), values
