"""Find the mass above each density, for highest-density regions (Hyndman, 1996), in one pass."""

from collections.abc import Iterable

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints

_DROPPED_BITS = 15  # Of a float32, which leaves 256 ranks to each doubling.


class Ranking:
    """A ranking is a histogram of the cells' masses, in logarithmic bins of their density."""

    def __init__(self, scale: float, tiles: Iterable[tuple[Floats, Floats]]) -> None:
        """Rank tiles of values and masses. `scale` brings the values into float32's range."""
        self.scale, masses = scale, np.zeros(1 << (31 - _DROPPED_BITS))
        for values, cell_masses in tiles:
            masses += np.bincount(self.ranks(values).ravel(), cell_masses.ravel(), len(masses))
        self.occupied = np.flatnonzero(masses)[::-1]
        self.above = np.append(0.0, masses[self.occupied].cumsum())

    def ranks(self, values: Floats) -> Ints:
        return np.abs(values * self.scale).astype(np.float32).view(np.int32) >> _DROPPED_BITS

    def threshold(self, mass: float) -> float:
        """Return the density above which cells hold about this mass. It falls as the mass grows."""
        # The peak may lie between centres, and above them all.
        edges = np.append(self.occupied[0] + 128, self.occupied) << _DROPPED_BITS
        densities = edges.astype(np.int32).view(np.float32)
        return float(np.interp(mass, self.above, densities)) / self.scale

    def last_rank(self, mass: float) -> tuple[int, float]:
        """Return the rank in which this mass is reached, and how much must come from it."""
        place = int(np.clip(self.above.searchsorted(mass) - 1, 0, len(self.occupied) - 1))
        return int(self.occupied[place]), mass - float(self.above[place])
