"""Count rows in bins. A cell includes its lower edge, and the last of an axis its upper too."""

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
def _fold_axis(values: Floats, bounds: Floats, sizes: Ints, period: float, cells: Floats) -> None:
    """Extend each row's flat cell index by one axis, or set it to -1 outside the window.

    The window has `count` of the axis's `size` cells, from the `first`. A value within rounding of
    an edge is on it, so that 0.3 opens the bin [0.3, 0.4).
    """
    low, high = bounds
    size, first, count = sizes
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
                values = columns[axis][begin : begin + count]
                _fold_axis(values, bounds[axis], sizes[axis], periods[axis], cells)
            for i in range(count):
                if cells[i] >= 0:
                    sums[np.uint64(cells[i])] += 1.0 if weights is None else weights[begin + i]


class CountBins(GridSums):
    """This reduction sums the weight in each cell of a window."""

    reason = "Each row is counted in its cell."

    def __init__(self, grid: Grid, groups: int, window: Window) -> None:
        self.grid, self.groups, self.window = grid, groups, window
        self.size = groups * math.prod(cells.stop - cells.start for cells in window)

    def start(self) -> Floats:
        return np.zeros(self.size)

    def state_in(self, numbers: Floats) -> Floats:
        return numbers

    def add(self, state: Floats, points: Points) -> None:
        bounds = np.array(self.grid.bounds, float)
        periods = self.grid.space.periods(len(self.window))
        axes = zip(self.grid.size, self.window, strict=True)
        sizes = np.array([(size, cells.start, cells.stop - cells.start) for size, cells in axes])
        _count(points.columns, points.weights, points.starts, bounds, sizes, periods, state)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    def finish(self, state: Floats, runner: JobRunner) -> Floats:
        grid = self.grid.subgrid(self.window)
        return state.reshape(-1, *grid.size) / grid.cell_volumes()

    def describe(self) -> list[dict[str, object]]:
        return [{"name": "histogram"}]


@dataclass(frozen=True)
class BinSummand:
    """Each row adds its weight to one bin."""

    grid: Grid
    groups: int

    @property
    def reach_in_cells(self) -> Floats:
        return np.zeros(len(self.grid.size))

    def spans(self, points: Points) -> list[tuple[Floats, Floats]]:
        """Return a cell's width on each side of every row, since rounding may shift its bin."""
        return [(x - w, x + w) for x, w in zip(points.columns, self.grid.cell, strict=True)]

    def sums(self, window: Window, groups: Ints, rows: Ints) -> CountBins:
        return CountBins(self.grid, len(groups), window)

    def direct_sums(self, window: Window) -> CountBins:
        return CountBins(self.grid, self.groups, window)
