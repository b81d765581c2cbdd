"""Histograms. A cell holds its lower edge; the last of an axis holds its upper edge too."""

import math
from dataclasses import dataclass, replace

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.auto_grid import GridChooser
from pipeline.kde.bins import freedman_diaconis
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.grid import (
    Grid,
    check_grid,
    grid_of_cells,
    is_tiled,
    requested_cell,
    requested_grid,
)
from pipeline.kde.jit import jit
from pipeline.kde.points import Points
from pipeline.kde.reduction import Scanner
from pipeline.kde.settings import Settings
from pipeline.kde.sphere import KM_PER_DEGREE, widest_cosine
from pipeline.kde.summary import Summary
from pipeline.kde.whereabouts import Whereabouts

_BLOCK = 512
_COMB = 10  # Bins fewer rounding steps wide than this would hold visibly unequal numbers of them.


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
    sphere: bool,
    sums: Floats,
) -> None:
    cells = np.empty(_BLOCK)
    for group in range(len(starts) - 1):
        for begin in range(starts[group], starts[group + 1], _BLOCK):
            count = min(_BLOCK, starts[group + 1] - begin)
            cells[:count] = group
            for axis in range(len(columns)):
                values, period = columns[axis][begin : begin + count], 360.0 * (sphere and not axis)
                size, first, wanted = sizes[axis]
                _fold_axis(
                    values, bounds[axis, 0], bounds[axis, 1], size, first, wanted, period, cells
                )
            for i in range(count):
                if cells[i] >= 0:
                    sums[np.uint64(cells[i])] += 1.0 if weights is None else weights[begin + i]


@dataclass(frozen=True)
class CountBins:
    grid: Grid
    groups: int
    window: tuple[slice, ...]

    @property
    def size(self) -> int:
        return self.groups * math.prod(own.stop - own.start for own in self.window)

    def start(self) -> Floats:
        return np.zeros(self.size)

    def add(self, state: Floats, points: Points) -> None:
        bounds = np.array(self.grid.bounds, float)
        pairs = zip(self.grid.size, self.window, strict=True)
        size = np.array([(n, own.start, own.stop - own.start) for n, own in pairs])
        _count(points.columns, points.weights, points.starts, bounds, size, self.grid.sphere, state)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    def finish(self, state: Floats) -> Floats:
        part = self.grid.part(self.window)
        return state.reshape(-1, *part.size) / part.cell_volumes()


def head_start(scanner: Scanner, settings: Settings) -> CountBins | None:
    grid, groups = requested_grid(settings), len(scanner.group_rows)
    return (
        CountBins(grid, groups, grid.whole)
        if grid and not is_tiled(grid, groups, settings)
        else None
    )


def fit(summary: Summary) -> Fit:
    survey, given = summary.survey, summary.survey.settings.grid
    assert given is not None
    grid = _choose_grid(summary)
    check_grid(grid, len(survey.census.rows), survey.settings)
    width = grid.cell * (KM_PER_DEGREE if grid.sphere else 1.0)
    if grid.sphere:
        width[0] *= math.cos(math.radians(sum(grid.bounds[1]) / 2))
    source = "grid" if given.has_cells else "freedman_diaconis"
    widths = np.tile(width, (len(survey.census.rows), 1))
    return Fit(summary, grid, widths, source, np.zeros(widths.shape, bool))


def evaluate(fitted: Fit) -> GridValues:
    summary, grid = fitted.summary, fitted.grid
    assert grid is not None
    early, summary.head_start = summary.head_start, None
    counting = CountBins(grid, len(fitted.census.rows), grid.whole)
    sums = early[1] if early else fitted.summed.scan("Counting bins", counting)
    sums = counting.finish(sums)
    parts = [{"name": "histogram", "groups": len(fitted.census.groups)}]
    return GridValues.of_sums(fitted, True, sums, parts, "Each row is counted in its cell.")


def _choose_grid(summary: Summary) -> Grid:
    survey, settings = summary.survey, summary.survey.settings
    given, sphere = settings.grid, settings.sphere
    assert given is not None
    if grid := requested_grid(settings):
        return grid
    extent = Whereabouts(survey).extent
    rows = tuple(zip(extent.low.tolist(), extent.high.tolist(), strict=True))
    if given.size:
        bounds = np.array([(a, b) if a < b else (a - 0.5, b + 0.5) for a, b in rows])
        if sphere:
            bounds[1] = bounds[1].clip(-90, 90)
        return Grid(tuple(map(tuple, bounds.tolist())), given.size, sphere)
    offset = np.zeros(len(rows))
    if cell := requested_cell(given, rows):
        width = np.array(cell)
    else:
        width = freedman_diaconis(summary)
        if sphere:
            cosine = widest_cosine(*np.radians((given.bounds or rows)[1]))
            width = np.minimum(width / [max(cosine, 1e-3), 1], 30.0)
        else:
            width, offset = _whole_steps(summary, width)
    if given.bounds:
        return Grid(given.bounds, grid_of_cells(given.bounds, tuple(width), sphere).size, sphere)

    def shifted(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        # The margin gives a row on the last edge a cell of its own, as the others have.
        return low - offset, high - offset + 1e-6 * width

    chooser = GridChooser(
        replace(given, cell=cell, cell_km=None),
        sphere,
        len(survey.census.groups),
        narrowest=width,
        widest=width,
        margin=0 * width,
        fine=width,
        most_sparse_cells=settings.most_sparse_cells,
        bins=True,
    )
    grid = chooser.choose(Whereabouts(survey, shifted))
    bounds = np.array(grid.bounds) + offset[:, None]
    if not sphere:  # Rounding must not leave the least row just outside.
        grazed = (bounds[:, 0] > extent.low) & (bounds[:, 0] < extent.low + 1e-8 * width)
        bounds[grazed, 0] = extent.low[grazed]
    return replace(grid, bounds=tuple(map(tuple, bounds.tolist())))


def _whole_steps(summary: Summary, width: Floats) -> tuple[Floats, Floats]:
    """For rounded columns: widths of whole steps, and an edge halfway between two values."""
    census, steps = summary.survey.census, summary.warped.rounding[0]
    rounded = (steps > 0).T @ census.rows > census.rows.sum() / 2
    step = np.where(rounded, np.where(steps > 0, steps, np.inf).min(axis=0), np.inf)
    combed = np.isfinite(step) & (width < _COMB * step)
    step = np.where(combed, step, 1.0)
    value = census.min[steps.argmax(axis=0), np.arange(len(width))]
    width = np.where(combed, np.maximum(np.round(width / step), 1) * step, width)
    return width, np.where(combed, (value - step / 2) % width, 0.0)
