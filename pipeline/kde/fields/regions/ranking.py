"""How much mass lies at or above each density, from one pass over the cells."""

from collections.abc import Iterable

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints

_DROPPED_BITS = 15  # Of a float32, which leaves 256 ranks to each doubling.


class Ranking:
    def __init__(self, scale: float, parts: Iterable[tuple[Floats, Floats]]) -> None:
        """`parts` are values and their masses. `scale` brings the values into float32's range."""
        self.scale, masses = scale, np.zeros(1 << (31 - _DROPPED_BITS))
        for values, own in parts:
            masses += np.bincount(self.ranks(values).ravel(), own.ravel(), len(masses))
        self.occupied = np.flatnonzero(masses)[::-1]
        self.above = np.append(0.0, masses[self.occupied].cumsum())

    def ranks(self, values: Floats) -> Ints:
        return np.abs(values * self.scale).astype(np.float32).view(np.int32) >> _DROPPED_BITS

    def threshold(self, mass: float) -> float:
        """The density above which cells hold about this mass. It falls steadily with the mass."""
        # The peak may lie between centres, and above them all.
        edges = np.append(self.occupied[0] + 128, self.occupied) << _DROPPED_BITS
        return (
            float(np.interp(mass, self.above, edges.astype(np.int32).view(np.float32))) / self.scale
        )

    def last_rank(self, mass: float) -> tuple[int, float]:
        """The rank in which this mass is reached, and how much must come from it."""
        place = int(np.clip(self.above.searchsorted(mass) - 1, 0, len(self.occupied) - 1))
        return int(self.occupied[place]), mass - float(self.above[place])
