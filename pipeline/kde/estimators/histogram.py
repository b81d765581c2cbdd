"""Estimate a histogram, and choose its bins when the user leaves them open."""

from dataclasses import replace

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.estimators.bin_counts import BinSummand, CountBins
from pipeline.kde.estimators.estimator import Estimator, Summed
from pipeline.kde.estimators.grids.bin_width import freedman_diaconis
from pipeline.kde.estimators.grids.chooser import GridChooser
from pipeline.kde.estimators.grids.row_spans import RowSpans
from pipeline.kde.fit import Fit
from pipeline.kde.limits import check_grid, is_tiled
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import as_bounds
from pipeline.kde.summary.scan_plan import TakeEarlySums
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics

_FEW_STEPS = 10  # Bins fewer rounding steps wide would hold visibly unequal numbers of them.


class Histogram(Estimator):
    """A histogram's density is the weight in each cell over the cell's volume."""

    width_name, stepped = "Bin width", True

    def title(self, settings: Settings) -> str:
        return "histogram"

    def fit(self, statistics: Statistics, source: RowSource) -> Fit:
        settings, groups = statistics.settings, len(statistics.moments.rows)
        assert settings.grid is not None
        if (grid := settings.given_grid) is None:
            grid, statistics = _choose_grid(statistics, source)
        check_grid(grid, groups, settings)
        widths = np.tile(grid.space.cell_lengths(grid), (groups, 1))
        chosen_by = "grid" if settings.grid.has_cells else "freedman_diaconis"
        borrowed = np.zeros(widths.shape, bool)
        return Fit(statistics, grid, widths, chosen_by, borrowed, cell_means=True)

    def sum_grid(self, fit: Fit, scanner: Scanner, take_early_sums: TakeEarlySums) -> Summed:
        summand, early = self.summand(fit), take_early_sums()
        counting = summand.direct_sums(summand.grid.whole)
        counts = early.state if early else scanner.scan("Counting bins", counting)
        methods = [{"name": "histogram", "groups": len(fit.moments.groups)}]
        return Summed(counting.finish(counts, scanner), methods, counting.reason)

    def summand(self, fit: Fit) -> BinSummand:
        assert fit.grid is not None
        return BinSummand(fit.grid, len(fit.moments.rows))

    def sums_in_first_scan(self, settings: Settings) -> bool:
        return settings.given_grid is not None

    def first_sums(self, settings: Settings, group_rows: Ints) -> CountBins | None:
        grid, groups = settings.given_grid, len(group_rows)
        if not grid or is_tiled(grid, groups, settings):
            return None
        return CountBins(grid, groups, grid.whole)


def _choose_grid(statistics: Statistics, source: RowSource) -> tuple[Grid, Statistics]:
    settings = statistics.settings
    given, space = settings.grid, settings.space
    assert given is not None
    extent = RowSpans(statistics).extent
    rows = as_bounds(extent.low, extent.high)
    if given.size:
        bounds = tuple((low, high) if low < high else (low - 0.5, high + 0.5) for low, high in rows)
        return Grid(space.clipped(bounds), given.size, space), statistics
    offset = np.zeros(len(rows))
    if cell := given.cell_within(rows, space):
        width = np.array(cell)
    else:
        width = space.cell_of_width(freedman_diaconis(statistics, source), given.bounds or rows)
        width, offset = _whole_steps(statistics, width)
    if given.bounds:
        grid = Grid.of_cells(given.bounds, width.tolist(), space)
        return grid if given.may_grow else Grid(given.bounds, grid.size, space), statistics

    def shifted(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        # The margin gives a row on the last edge a cell of its own, as the others have.
        return low - offset, high - offset + 1e-6 * width

    chooser = GridChooser(
        replace(given, cell=cell, cell_length=None),
        space,
        len(statistics.moments.groups),
        narrowest=width,
        widest=width,
        margin=0 * width,
        fine=width,
        most_sparse_cells=settings.most_sparse_cells,
        bins=True,
    )
    grid, statistics = chooser.choose(RowSpans(statistics, shifted), source)
    low, high = grid.low + offset, grid.high + offset
    if not space.geographic:  # Rounding must not leave the least row just outside.
        low = np.where((low > extent.low) & (low < extent.low + 1e-8 * width), extent.low, low)
    return replace(grid, bounds=as_bounds(low, high)), statistics


def _whole_steps(statistics: Statistics, width: Floats) -> tuple[Floats, Floats]:
    """Return, for rounded columns, widths of whole steps and an edge halfway between two values."""
    moments, steps = statistics.moments, statistics.rounding[0]
    rounded = (steps > 0).T @ moments.rows > moments.rows.sum() / 2
    step = np.where(rounded, np.where(steps > 0, steps, np.inf).min(axis=0), np.inf)
    snapped = np.isfinite(step) & (width < _FEW_STEPS * step)
    step = np.where(snapped, step, 1.0)
    value = moments.min[steps.argmax(axis=0), np.arange(len(width))]
    steps_in_bin = np.maximum(np.round(width / step), 1)
    periods = statistics.settings.space.periods(len(width))
    for axis in np.flatnonzero(snapped & (periods > 0)).tolist():  # Whole bins must fill a period.
        while round(periods[axis] / step[axis]) % steps_in_bin[axis]:
            steps_in_bin[axis] -= 1
    width = np.where(snapped, steps_in_bin * step, width)
    return width, np.where(snapped & (periods == 0), (value - step / 2) % width, 0.0)
