"""Where a one-column density peaks, ripples aside."""

import math

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.jit import jit

# A peak must rise above the pass to any higher ground by all of these.
_OF_THE_TOP, _OF_ITSELF, _STANDARD_ERRORS = 0.02, 0.1, 2.5


@jit(inline=True)
def _pass(values: Floats, cell: int, step: int) -> float:
    """The lowest point on the way to higher ground; 0 if there is none. Of equals, the last
    wins."""
    lowest, at = values[cell], cell + step
    while 0 <= at < len(values):
        if values[at] > values[cell] or (values[at] == values[cell] and step > 0):
            return lowest
        lowest, at = min(lowest, values[at]), at + step
    return 0.0


@jit()
def find_modes(curves: Floats, estimates: Ints, noise: Floats, closed: Flags) -> Flags:
    """Marks the cells where each estimate peaks. `noise`, per estimate and either per cell or for
    all, times the density is its sampling variance. An end of the grid can hold a peak only if it
    is `closed`: nothing lies beyond it."""
    last = curves.shape[1] - 1
    modes = np.zeros((len(estimates), last + 1), np.bool_)
    for k, estimate in enumerate(estimates):
        values = np.minimum(curves[estimate], 1e300)
        top = values.max()
        for cell in range(1 - closed[k, 0], last + closed[k, 1]):
            value = values[cell]
            if value <= _OF_THE_TOP * top or value < max(
                values[max(cell - 1, 0)], values[min(cell + 1, last)]
            ):
                continue
            saddle = max(_pass(values, cell, -1), _pass(values, cell, 1))
            variance = noise[k, min(cell, noise.shape[1] - 1)] * (value + saddle)
            # A rise of a quarter of the top is no ripple, however few the rows.
            chance = min(_STANDARD_ERRORS * math.sqrt(variance), top / 4)
            modes[k, cell] = value - saddle > max(_OF_THE_TOP * top, _OF_ITSELF * value, chance)
    return modes
