"""A seeded share of each group's rows, with identical rows merged."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.summary.reductions.binning import Cells


@dataclass(frozen=True)
class TakeRows(Reduction[list[Floats]]):
    """The reduction. It reads as `CountCells` does, with cells that have no width."""

    origin: Floats
    rates: Floats  # Per group; 0 for one that is not wanted.
    weights_are_counts: bool

    def start(self) -> list[Floats]:
        return []

    def add(self, state: list[Floats], points: Points) -> None:
        chances = np.random.default_rng(points.seed).random(points.starts[-1])
        taken = points.take(np.flatnonzero(chances < points.per_row(self.rates)))
        groups = taken.groups
        weights = np.ones(len(groups)) if taken.weights is None else taken.weights
        state.append(np.array([groups, *taken.columns, weights]))

    def merge(self, first: list[Floats], second: list[Floats]) -> list[Floats]:
        return first + second

    def read(self, state: list[Floats]) -> dict[int, Cells]:
        rows = np.concatenate(state, axis=1)
        rows = rows[:, np.lexsort(rows[::-1])]
        firsts = np.flatnonzero((np.diff(rows[:-1], prepend=-np.inf) != 0).any(axis=0))
        each = np.minimum(rows[-1], 1.0) if self.weights_are_counts else rows[-1]
        weights = np.add.reduceat(rows[-1], firsts)
        own = np.add.reduceat(rows[-1] * each, firsts) / weights
        groups, starts = np.unique(rows[0, firsts].astype(int), return_index=True)
        return {
            group: Cells(
                rows[1:-1, firsts[run]] - self.origin[group, :, None], weights[run], own[run], 0.0
            )
            for group, run in zip(
                groups.tolist(), map(slice, starts, [*starts[1:], None]), strict=False
            )
        }
