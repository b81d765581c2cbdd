"""Find each group's weighted correlation matrix, in a scan round means that are already known."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction


@dataclass
class CountProducts(Reduction[Floats]):
    """This reduction sums products of deviations. A column of ones cancels the means' rounding."""

    means: Floats  # Per group and column.

    def __post_init__(self) -> None:
        self.size = self.means.size * self.means.shape[1]

    def start(self) -> Floats:
        groups, columns = self.means.shape
        return np.zeros((groups, columns + 1, columns + 1))

    def add(self, state: Floats, points: Points) -> None:
        rows = np.array([*points.columns, np.ones(points.starts[-1])])
        for group, run in points.runs():
            deviations = rows[:, run]
            deviations[:-1] -= self.means[group, :, None]
            weighted = deviations if points.weights is None else deviations * points.weights[run]
            state[group] += weighted @ deviations.T

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second


def correlation_from(products: Floats) -> Floats:
    """Return correlation matrices. A constant column counts as uncorrelated with the others."""
    sums, weight = products[:, :-1, -1:], np.maximum(products[:, -1:, -1:], 1e-300)
    scatter = products[:, :-1, :-1] - sums * (sums / weight).transpose(0, 2, 1)
    spread = np.sqrt(np.maximum(np.diagonal(scatter, axis1=1, axis2=2), 1e-300))
    correlation = (scatter + scatter.transpose(0, 2, 1)) / 2 / spread[:, :, None] / spread[:, None]
    return np.where(np.eye(scatter.shape[1], dtype=bool), 1.0, correlation)
