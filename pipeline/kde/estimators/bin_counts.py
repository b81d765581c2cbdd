"""Counting rows in bins. A cell holds its lower edge; the last of an axis holds its upper too."""

import math
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import JobRunner
from pipeline.kde.fields.summand import GridSums
from pipeline.kde.spaces.grid import Grid, Window

_BLOCK = 512


@jit()
def _fold_axis(
    values: Floats,
    low: float,
    high: float,
    size: int,
    first: int,
    count: int,
    period: float,
    cells: Floats,
) -> None:
    """A value within rounding of an edge is on it, so that 0.3 opens the bin [0.3, 0.4).

    Of the axis's `size` cells, only `count` from the `first` are wanted.
    """
    slack, per_cell = 1e-15 * max(abs(low), abs(high), period), size / (high - low)
    length, per_period = high - low + 2 * slack, 1 / period if period else 0.0
    for i in range(len(values)):
        along = values[i] - low + slack
        along -= period * np.floor(along * per_period)
        cell = min(np.floor(along * per_cell), size - 1) - first
        inside = (along <= length) & (cell >= 0) & (cell < count) & (cells[i] >= 0)
        cells[i] = cells[i] * count + cell if inside else -1.0


@jit()
def _count(
    columns: tuple[Floats, ...],
    weights: Floats | None,
    starts: Ints,
    bounds: Floats,
    sizes: Ints,
    periods: Floats,
    sums: Floats,
) -> None:
    cells = np.empty(_BLOCK)
    for group in range(len(starts) - 1):
        for begin in range(starts[group], starts[group + 1], _BLOCK):
            count = min(_BLOCK, starts[group + 1] - begin)
            cells[:count] = group
            for axis in range(len(columns)):
                values, period = columns[axis][begin : begin + count], periods[axis]
                size, first, wanted = sizes[axis]
                _fold_axis(
                    values, bounds[axis, 0], bounds[axis, 1], size, first, wanted, period, cells
                )
            for i in range(count):
                if cells[i] >= 0:
                    sums[np.uint64(cells[i])] += 1.0 if weights is None else weights[begin + i]


class CountBins(GridSums):
    reason = "Each row is counted in its cell."

    def __init__(self, grid: Grid, groups: int, window: Window) -> None:
        self.grid, self.groups, self.window = grid, groups, window
        self.size = groups * math.prod(cells.stop - cells.start for cells in window)

    def start(self) -> Floats:
        return np.zeros(self.size)

    def state_in(self, numbers: Floats) -> Floats:
        return numbers

    def add(self, state: Floats, points: Points) -> None:
        bounds, periods = (
            np.array(self.grid.bounds, float),
            self.grid.space.periods(len(self.window)),
        )
        axes = zip(self.grid.size, self.window, strict=True)
        sizes = np.array([(size, cells.start, cells.stop - cells.start) for size, cells in axes])
        _count(points.columns, points.weights, points.starts, bounds, sizes, periods, state)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    def finish(self, state: Floats, runner: JobRunner) -> Floats:
        part = self.grid.part(self.window)
        return state.reshape(-1, *part.size) / part.cell_volumes()

    def describe(self) -> list[dict[str, object]]:
        return [{"name": "histogram"}]


@dataclass(frozen=True)
class BinSummand:
    grid: Grid
    groups: int

    @property
    def reach_in_cells(self) -> Floats:
        return np.zeros(len(self.grid.size))

    def spans(self, points: Points) -> list[tuple[Floats, Floats]]:
        """Only rounding leaves a row's cell in doubt."""
        return [
            (x - cell, x + cell) for x, cell in zip(points.columns, self.grid.cell, strict=True)
        ]

    def sums(self, window: Window, groups: Ints, rows: Ints) -> CountBins:
        return CountBins(self.grid, len(groups), window)

    def direct_sums(self, window: Window) -> CountBins:
        return CountBins(self.grid, self.groups, window)
