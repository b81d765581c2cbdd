"""The grid as the stamping loops see it."""

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.grid import Grid
from pipeline.kde.jit import jit

# Each axis's lower edge, cell width, cell count, and edges or centres. There are always three
# axes: a grid with fewer gets leading ones of a single cell round 0, so one loop nest serves all.
FlatCells = tuple[Floats, Floats, Ints, Floats]


@jit(inline=True)
def padded_line(cells: int) -> int:
    """An odd number of vectors: a loop may run on to a vector's end, and the lines of a grid 512
    wide do not all fall in the same few sets of the cache."""
    return (cells + 7) // 8 * 8 | 8


def flat_cells(grid: Grid, edges: bool) -> FlatCells:
    pad = 3 - len(grid.size)
    origin, cell, marks = np.full(3, -0.5), np.ones(3), np.zeros((3, max(grid.size) + 8))
    origin[pad:], cell[pad:] = grid.low, grid.cell
    for axis in range(len(grid.size)):
        own = grid.edges(axis) if edges else grid.centres(axis)
        marks[pad + axis, : len(own)] = own
    return origin, cell, np.array((1, 1, *grid.size)[-3:]), marks


def table_pieces(tolerance: float) -> int:
    """Cell means are differences of a table's values, so it is the slope that must be this good."""
    return 512 if tolerance >= 1e-4 else 1 << 14


@jit(inline=True)
def cells_touched(
    low: float, high: float, origin: float, cell: float, size: int
) -> tuple[int, int]:
    """The first cell that [low, high] touches, and how many it does."""
    first = min(max(np.floor((low - origin) * (1 / cell)), 0.0), size)
    last = min(max(np.floor((high - origin) * (1 / cell)) + 1, 0.0), size)
    return int(first), int(last - first)


def padded_matrices(matrices: Floats) -> Floats:
    """Each group's matrix, extended to the three axes."""
    padded, pad = np.tile(np.eye(3), (len(matrices), 1, 1)), 3 - matrices.shape[1]
    padded[:, pad:, pad:] = matrices
    return padded
