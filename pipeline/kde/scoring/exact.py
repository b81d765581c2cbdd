"""Score query points by direct sums over all rows."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.scoring.counting import counts_under, suits_counting
from pipeline.kde.scoring.pairs import COINCIDENT, NO_SHIFT, SHIFT, TOTAL, pair_summer
from pipeline.kde.spaces.metrics.whitening import Whitening


@dataclass(frozen=True)
class ExactSums(Reduction[Floats]):
    """This reduction sums every row's kernel at a chunk of query points."""

    whitening: Whitening
    queries: Floats  # Whitened, a row each, by group.
    starts: Ints
    negligible: Floats  # Per group: the share of a sum that may be skipped, over the total weight.
    leave_out: bool
    originals: Floats  # The left-out rows of which the queries are mirror images, if any.
    batches_joined = 16

    def start(self) -> Floats:
        state = np.zeros((len(self.queries), 3))
        state[:, SHIFT] = NO_SHIFT
        return state

    def add(self, state: Floats, points: Points) -> None:
        smoothing, columns = self.whitening.smoothing, self.whitening(points).columns
        if points.weights is None and self._counts(state, columns, points.starts):
            return
        weights = np.ones(len(columns[0])) if points.weights is None else points.weights
        rows = np.array([*columns, weights])
        add_pairs = pair_summer(smoothing.kernel, smoothing.space.geographic)
        add_pairs(
            self.queries,
            self.starts,
            rows,
            points.starts,
            np.radians(smoothing.h[:, -1]),
            self.negligible,
            self.leave_out,
            self.originals,
            state,
        )

    def _counts(self, state: Floats, columns: tuple[Floats, ...], starts: Ints) -> bool:
        """Count the rows under a flat kernel, and return whether that could be done."""
        smoothing = self.whitening.smoothing
        if (
            not suits_counting(smoothing.kernel)
            or smoothing.space.geographic
            or len(self.originals)
        ):
            return False
        counted = []
        for group in np.flatnonzero((np.diff(starts) > 0) & (np.diff(self.starts) > 0)).tolist():
            rows, queries = (
                slice(*starts[group : group + 2]),
                slice(*self.starts[group : group + 2]),
            )
            counts = counts_under(
                smoothing.kernel, columns[0][rows], columns[1][rows], self.queries[queries]
            )
            if counts is None:
                return False
            counted.append((queries, counts))
        for queries, counts in counted:
            state[queries, COINCIDENT] += counts  # Each weighs as if it lay on the query itself.
        return True

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = first + second
        merged[:, SHIFT] = shift = np.minimum(first[:, SHIFT], second[:, SHIFT])
        merged[:, TOTAL] = sum(s[:, TOTAL] * np.exp(shift - s[:, SHIFT]) for s in (first, second))
        return merged


def log_sums(state: Floats, left_out: Floats, log_kernel: Floats | float) -> Floats:
    """Return the log sums. Coincident rows count with `log_kernel`, less the weight left out."""
    with np.errstate(divide="ignore"):
        coincident = np.log(np.maximum(state[:, COINCIDENT] - left_out, 0)) + log_kernel
        return np.logaddexp(np.log(state[:, TOTAL]) - state[:, SHIFT], coincident)
