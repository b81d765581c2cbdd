"""Weigh each row's kernel by a factor of its own, which leaves the total weight as it was."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.region.coverage import Coverage
from pipeline.kde.spaces.smoothing import Smoothing


@dataclass(frozen=True)
class RowFactor:
    """The factor corrects for a region's edge. It is false if there is nothing to correct."""

    smoothing: Smoothing
    coverage: Coverage | None

    def __bool__(self) -> bool:
        return bool(self.coverage)

    def at(self, points: Points) -> Floats:
        assert self.coverage is not None
        return 1 / self.coverage.at(points, self.smoothing)

    def applied(self, points: Points) -> Points:
        factors = self.at(points)
        weighed = points.with_weights(
            factors if points.weights is None else points.weights * factors
        )
        return weighed if factors.all() else weighed.take(np.flatnonzero(factors))
