"""The reduction that sums every row's kernel at a chunk of query points."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.scoring.pairs import COINCIDENT, NO_SHIFT, SHIFT, TOTAL, pair_summer
from pipeline.kde.spaces.metrics.whitening import Whitening


@dataclass(frozen=True)
class ExactSums(Reduction[Floats]):
    whitening: Whitening
    queries: Floats  # Whitened, a row each, by group.
    starts: Ints
    negligible: Floats  # Per group: the share of a sum that may be skipped, over the total weight.
    leave_out: bool
    twins: Floats  # If queries are mirror images of rows left out, those rows; otherwise empty.
    long_batches = True

    def start(self) -> Floats:
        state = np.zeros((len(self.queries), 3))
        state[:, SHIFT] = NO_SHIFT
        return state

    def add(self, state: Floats, points: Points) -> None:
        smoothing, columns = self.whitening.smoothing, self.whitening(points).columns
        weights = np.ones(len(columns[0])) if points.weights is None else points.weights
        pair_summer(smoothing.kernel, smoothing.space.geographic)(
            self.queries,
            self.starts,
            np.array([*columns, weights]),
            points.starts,
            np.radians(smoothing.h[:, -1]),
            self.negligible,
            self.leave_out,
            self.twins,
            state,
        )

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = first + second
        merged[:, SHIFT] = shift = np.minimum(first[:, SHIFT], second[:, SHIFT])
        merged[:, TOTAL] = sum(
            part[:, TOTAL] * np.exp(shift - part[:, SHIFT]) for part in (first, second)
        )
        return merged


def log_sums(state: Floats, own_weights: Floats, log_kernel: Floats | float) -> Floats:
    """The rows that were set apart count with `log_kernel`, less the weight that is left out."""
    with np.errstate(divide="ignore"):
        twins = np.log(np.maximum(state[:, COINCIDENT] - own_weights, 0)) + log_kernel
        return np.logaddexp(np.log(state[:, TOTAL]) - state[:, SHIFT], twins)
