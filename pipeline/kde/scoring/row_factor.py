"""Weigh each row's kernel by a factor of its own, which leaves the total weight as it was."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.region.coverage import Coverage
from pipeline.kde.spaces.smoothing import Smoothing


@dataclass(frozen=True)
class RowFactor:
    """The factor is false if it is 1 for every row."""

    smoothing: Smoothing
    coverage: Coverage | None  # It corrects for a region's edge.
    shares: Callable[[Points], Floats] | None  # Of each row, in one class of an adaptive estimate.

    def __bool__(self) -> bool:
        return bool(self.coverage or self.shares)

    def at(self, points: Points) -> Floats:
        factors = self.shares(points) if self.shares else np.ones(points.starts[-1])
        if self.coverage:
            rows = np.flatnonzero(factors)
            factors[rows] /= self.coverage.at(points.take(rows), self.smoothing)
        return factors

    def applied(self, points: Points) -> Points:
        factors = self.at(points)
        weighed = points.with_weights(
            factors if points.weights is None else points.weights * factors
        )
        return weighed if factors.all() else weighed.take(np.flatnonzero(factors))
