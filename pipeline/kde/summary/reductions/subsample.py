"""Take a seeded share of each group's rows, and merge identical rows."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.summary.reductions.binning import Cells, group_runs


@dataclass(frozen=True)
class TakeRows(Reduction[list[Floats]]):
    """This reduction's result is like that of `CountCells`, with cells that have no width."""

    origin: Floats
    rates: Floats  # Per group; 0 for one to skip.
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
        per_row = np.minimum(rows[-1], 1.0) if self.weights_are_counts else rows[-1]
        weights = np.add.reduceat(rows[-1], firsts)
        left_out = np.add.reduceat(rows[-1] * per_row, firsts) / weights
        cells = {}
        for group, run in group_runs(rows[0, firsts]):
            places = rows[1:-1, firsts[run]] - self.origin[group, :, None]
            cells[group] = Cells(places, weights[run], left_out[run], 0.0)
        return cells
