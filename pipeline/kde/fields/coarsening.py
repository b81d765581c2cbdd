"""Averaging a grid down, a window at a time, in blocks of `factor` cells a side."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.grid import Grid, Window
from pipeline.kde.spaces.space import as_bounds


def coarsened(
    values: Floats, window: Sequence[slice], factor: int
) -> tuple[tuple[slice, ...], Floats]:
    """The blocks that the window touches, and its sum in each."""
    blocks = []
    for axis, cells in enumerate(window):
        first, last = cells.start // factor, (cells.stop - 1) // factor + 1
        cuts = np.maximum(np.arange(first, last) * factor - cells.start, 0)
        values = np.add.reduceat(values, cuts, axis) if factor > 1 else values
        blocks.append(slice(first, last))
    return tuple(blocks), values


def divide_by_cells(sums: Floats, size: Sequence[int], factor: int) -> None:
    """The last block along an axis may have fewer."""
    for after, length in enumerate(reversed(size)):
        edges = np.minimum(np.arange(sums.shape[-1 - after] + 1) * factor, length)
        sums /= np.diff(edges).reshape(-1, *[1] * after)


class Overview(NamedTuple):
    """A window of the grid, averaged in blocks of `factor` cells a side."""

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
        """Blocks along each axis."""
        return tuple(-(-(cells.stop - cells.start) // self.factor) for cells in self.window)

    def block_sums(self, window: Window, values: Floats) -> tuple[Window, Floats] | None:
        """Return the blocks that another window touches and its sum in each, or None."""
        in_overview, in_values = [], []
        for mine, theirs in zip(self.window, window, strict=True):
            first, stop = max(mine.start, theirs.start), min(mine.stop, theirs.stop)
            if first >= stop:
                return None
            in_overview.append(slice(first - mine.start, stop - mine.start))
            in_values.append(slice(first - theirs.start, stop - theirs.start))
        return coarsened(values[tuple(in_values)], in_overview, self.factor)

    def averaged(self, grid: Grid, parts: Iterable[tuple[Window, Floats]]) -> tuple[Grid, Floats]:
        """Join the results of `block_sums` into a coarse grid and its values."""
        values, part = np.zeros(self.size), grid.part(self.window)
        for blocks, sums in parts:
            values[blocks] += sums
        divide_by_cells(values, part.size, self.factor)
        return Grid(part.bounds, self.size, grid.space), values

    def of_parts(self, grid: Grid, parts: Iterable[tuple[Window, Floats]]) -> tuple[Grid, Floats]:
        """Average parts of a grid down at once. The last blocks may reach past the window."""
        _, values = self.averaged(grid, filter(None, (self.block_sums(*part) for part in parts)))
        low = grid.low + grid.cell * [cells.start for cells in self.window]
        bounds = as_bounds(low, low + grid.cell * self.factor * values.shape)
        return Grid(bounds, values.shape, grid.space), values
