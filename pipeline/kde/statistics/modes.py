"""Where a one-column density peaks, ripples aside."""

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit

# A peak must rise above the pass to any higher ground by all of these.
_OF_THE_TOP, _OF_ITSELF, _STANDARD_ERRORS = 0.02, 0.1, 2.5


@jit()
def _passes(values: Floats, strictly: bool) -> Floats:
    """The lowest point between each cell and the last one before it that is higher; 0 if none."""
    passes, stack, depth = np.zeros(len(values)), np.empty(len(values), np.int64), 0
    lowest = np.empty(len(values))  # Between each cell on the stack and the one beneath it.
    for cell, value in enumerate(values):
        low = value
        while depth and (
            values[stack[depth - 1]] <= value if strictly else values[stack[depth - 1]] < value
        ):
            depth -= 1
            low = min(low, lowest[depth])
        passes[cell] = low if depth else 0.0
        stack[depth], lowest[depth] = cell, low
        depth += 1
    return passes


def find_modes(values: Floats, noise: Floats, closed: tuple[bool, bool]) -> Ints:
    """The cells that peak. `noise` times the density is its sampling variance. An end of the grid
    can hold a peak only if it is `closed`: nothing lies beyond it."""
    values = np.minimum(values, 1e300)
    passes = np.maximum(_passes(values, False), _passes(values[::-1].copy(), True)[::-1])
    top = values.max()
    (cells,) = (values - passes > np.maximum(_OF_THE_TOP * top, _OF_ITSELF * values)).nonzero()
    variance = np.broadcast_to(noise, len(values))[cells] * (values + passes)[cells]
    # A rise of a quarter of the top is no ripple, however few the rows.
    chance = np.minimum(_STANDARD_ERRORS * np.sqrt(variance), top / 4)
    cells = cells[(values - passes)[cells] >= chance]
    return cells[((cells > 0) | closed[0]) & ((cells < len(values) - 1) | closed[1])]
