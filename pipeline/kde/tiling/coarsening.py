"""Averaging a grid down, a window at a time, in blocks of `factor` cells a side."""

from collections.abc import Sequence

import numpy as np

from pipeline.kde.arrays import Floats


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
