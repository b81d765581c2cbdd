"""Cut a grid and its groups into tiles."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.spaces.grid import Grid

# By dimension. A tile grows from the first to the second so that few rows reach into another.
_LEAST_SIDE, _MOST_SIDE = (1 << 20, 512, 64), (1 << 22, 2048, 160)
_CELLS_OF_MANY_GROUPS = 1 << 20


def least_tile_side(axes: int) -> int:
    return _LEAST_SIDE[axes - 1]


class Block(NamedTuple):
    """A block holds one tile's values."""

    estimates: Ints
    first: int  # The place of the first of those among the estimates that have rows.
    window: tuple[slice, ...]  # Of the grid.
    values: Floats  # By estimate, then by the grid's axes.


@dataclass(frozen=True)
class Tiling:
    """Tiles are numbered by block of groups, and then by the axes in order."""

    grid: Grid
    groups: Ints  # Those that have rows.
    adjusts: int  # Estimates for each.
    shape: tuple[int, ...]
    block: int  # Groups in a tile; more than one only if a tile holds the whole grid.

    @classmethod
    def of(cls, grid: Grid, groups: Ints, adjusts: int, reach_in_cells: float = 0.0) -> "Tiling":
        axes = len(grid.size)
        side = _LEAST_SIDE[axes - 1]
        while side < 6 * reach_in_cells and 2 * side <= _MOST_SIDE[axes - 1]:
            side *= 2
        shape = [min(size, side) for size in grid.size]
        longest = int(np.argmax(grid.size))  # A thin grid gets long tiles.
        length = side * (side ** (axes - 1) * shape[longest] // math.prod(shape))
        shape[longest] = min(grid.size[longest], length)
        block = _CELLS_OF_MANY_GROUPS // (grid.cells * adjusts) if tuple(shape) == grid.size else 1
        return cls(grid, groups, adjusts, tuple(shape), min(max(block, 1), len(groups)))

    @classmethod
    def whole(cls, grid: Grid, groups: Ints, adjusts: int) -> "Tiling":
        """Return the tiling whose one tile holds every cell of every group."""
        return cls(grid, groups, adjusts, grid.size, len(groups))

    @cached_property
    def published(self) -> Ints:
        """These estimates have rows."""
        return (self.groups[:, None] * self.adjusts + np.arange(self.adjusts)).ravel()

    @cached_property
    def counts(self) -> tuple[int, ...]:
        """These are the numbers of blocks of groups, and of tiles along each axis."""
        lengths, steps = (len(self.groups), *self.grid.size), (self.block, *self.shape)
        return tuple(-(-length // step) for length, step in zip(lengths, steps, strict=True))

    @property
    def tiles(self) -> int:
        return math.prod(self.counts)

    @property
    def cells(self) -> int:
        """This is the number of cells in a whole tile."""
        return math.prod(self.shape) * self.block * self.adjusts

    def locate(self, tile: int) -> tuple[slice, tuple[slice, ...]]:
        """Return a tile's slice of `groups`, and its window of the grid."""
        steps = self.block, *self.shape
        firsts = np.multiply(np.unravel_index(tile, self.counts), steps)
        stops = np.minimum(firsts + steps, (len(self.groups), *self.grid.size))
        groups, *window = map(slice, firsts.tolist(), stops.tolist())
        return groups, tuple(window)

    def number_of(self, block: Block) -> int:
        starts = block.first // self.adjusts, *(cells.start for cells in block.window)
        places = np.floor_divide(starts, (self.block, *self.shape))
        return int(np.ravel_multi_index(places, self.counts))

    def shape_of(self, tile: int) -> tuple[int, ...]:
        """Return the shape of a tile's values."""
        groups, window = self.locate(tile)
        return ((groups.stop - groups.start) * self.adjusts, *(w.stop - w.start for w in window))

    def block_of(self, tile: int, values: Floats | None = None) -> Block:
        """Return a tile's block, with these values or with zeros."""
        (groups, window), shape = self.locate(tile), self.shape_of(tile)
        first, values = groups.start * self.adjusts, np.zeros(shape) if values is None else values
        return Block(self.published[first : first + shape[0]], first, window, values.reshape(shape))
