"""Describe a grid in plain arrays, and find the cells that a kernel touches, for compiled loops."""

from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES
from pipeline.kde.summation.cell_coordinates import CellCoordinates


class FlatCells(NamedTuple):
    """The cells always have three axes, so that one nest of loops serves all grids.

    A grid with fewer gets leading axes of a single cell round 0.
    """

    origin: Floats  # Each axis's lower edge.
    cell: Floats  # The width of its cells, or 0 if they are uneven.
    size: Ints
    coordinates: Floats  # Edges or centres, by group and axis. All groups may share one entry.


@jit(inline=True)
def padded_line(cells: int) -> int:
    """Return a line's length with room for a vector that starts at its last cell. The number of
    vectors is odd, so that the lines of a grid 512 wide do not all share a few sets of the
    cache."""
    return (cells + 2 * (LANES - 1)) & -LANES | LANES


@jit(inline=True)
def strips_start(first: int, count: int) -> int:
    """Return where vectors should start to cover these cells: aligned, unless they are few."""
    return first if count <= 2 * LANES else first & -LANES


def flat_cells(coordinates: CellCoordinates, edges: bool) -> FlatCells:
    grid, pad = coordinates.grid, 3 - len(coordinates.grid.size)
    origin, cell = np.full(3, -0.5), np.ones(3)
    origin[pad:], cell[pad:] = grid.low, grid.cell * coordinates.even
    places = [coordinates.along(axis, edges) for axis in range(3 - pad)]
    table = np.zeros((max(map(len, places)), 3, max(grid.size) + LANES + 1))
    for axis, along_axis in enumerate(places):
        table[:, pad + axis, : along_axis.shape[1]] = along_axis
    return FlatCells(origin, cell, np.array((1, 1, *grid.size)[-3:]), table)


def table_pieces(tolerance: float) -> int:
    """Return a mass table's size. Cell means are its differences, so its slope must be accurate."""
    return 512 if tolerance >= 1e-4 else 1 << 14 if tolerance >= 1e-7 else 1 << 16


@jit(inline=True)
def cells_touched(
    low: float, high: float, origin: float, cell: float, size: int
) -> tuple[int, int]:
    """Return the first cell that [low, high] touches, and how many it touches."""
    first = min(max(np.floor((low - origin) * (1 / cell)), 0.0), size)
    last = min(max(np.floor((high - origin) * (1 / cell)) + 1, 0.0), size)
    return int(first), int(last - first)


@jit(inline=True)
def _count_below(coordinates: Floats, axis: int, first: int, count: int, value: float) -> int:
    below = 0
    while count:
        half = count >> 1
        passed = coordinates[np.uint64(axis), np.uint64(first + below + half)] < value
        below, count = (below + half + 1, count - half - 1) if passed else (below, half)
    return below


@jit(inline=True)
def uneven_cells_touched(
    low: float,
    high: float,
    origin: float,
    cell: float,
    size: int,
    coordinates: Floats,
    axis: int,
    edges: bool,
) -> tuple[int, int]:
    """Do as `cells_touched` does, for an axis of `FlatCells`, which may be uneven."""
    if cell:
        return cells_touched(low, high, origin, cell, size)
    slack = 1e-9 * (high - low)  # A centre on the kernel's very edge may count.
    first = _count_below(coordinates, axis, int(edges), size, low - slack)
    return first, _count_below(coordinates, axis, first, size - first, high + slack)


@jit(inline=True)
def centres_between(
    low: float, high: float, origin: float, cell: float, size: int, coordinates: Floats, axis: int
) -> tuple[int, int]:
    """Return the first centre in [low, high], and their count. One just outside may be included."""
    trim = 0.4 * cell  # The rest allows for rounding, in cells as fine as a grid may have.
    low, high = low + trim, high - trim
    first, count = uneven_cells_touched(low, high, origin, cell, size, coordinates, axis, False)
    return first, max(count, 0)


def padded_matrices(matrices: Floats) -> Floats:
    """Extend each group's matrix to three axes."""
    padded, pad = np.tile(np.eye(3), (len(matrices), 1, 1)), 3 - matrices.shape[1]
    padded[:, pad:, pad:] = matrices
    return padded
