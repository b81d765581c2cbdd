"""Choose the window of a tiled grid that each picture will show."""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.estimators.grids.row_spans import RowSpans, Span, lie_apart
from pipeline.kde.estimators.grids.transformed import chooser_through
from pipeline.kde.fields.coarsening import Overview
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.grid import Grid, Window

_OVERVIEW_CELLS = 1 << 23  # Over all the estimates that get one.
# For one, two and three axes: the cells of one overview, and how many estimates get one.
_MOST_CELLS, _SHOWN = (1 << 16, 1 << 21, 1 << 21), (1000, 24, 24)


def overviews_of(fit: Fit) -> dict[int, Overview]:
    """Return an overview for each of the heaviest estimates."""
    axes, weights = len(fit.settings.names), fit.moments.weight[fit.group_of]
    shown = min(_SHOWN[axes - 1], np.count_nonzero(weights))
    heaviest = np.argsort(-weights, kind="stable")[:shown]
    most_cells = min(_MOST_CELLS[axes - 1], _OVERVIEW_CELLS // len(heaviest))
    windows = zip(heaviest.tolist(), _windows(fit, fit.group_of[heaviest]), strict=True)
    return {estimate: Overview.of(window, most_cells) for estimate, window in windows}


def _windows(fit: Fit, groups: Ints) -> list[Window]:
    """Return each group's window: round all of them, or its own if they lie far apart on a plane.

    A grid with automatic bounds may reach far to hold strays, and would then show as a few dots.
    """
    grid, given, statistics = fit.grid, fit.settings.grid, fit.statistics
    assert grid is not None and given is not None
    if given.bounds or statistics.sample is None:
        return [grid.whole] * len(groups)
    rows, margin = RowSpans(statistics), 2 * grid.cell
    if fit.smoothings:
        chooser, rows = chooser_through(statistics, fit.smoothings)
        margin = margin + chooser.margin
    together = _window(grid, rows.span_of(groups), margin)
    if len(grid.size) == 2:
        windows = [_window(grid, rows.span_of(group), margin) for group in groups[:, None]]
        if lie_apart([grid.subgrid(window, wrap=False).bounds for window in windows]):
            return windows
    return [together] * len(groups)


def _window(grid: Grid, span: Span, margin: Floats) -> Window:
    low, high = span.low - margin, span.high + margin
    if grid.space.geographic:
        furthest = min(max(-low[1], high[1]), 89.0)
        sideways = margin[0] / math.cos(math.radians(furthest))
        middle = (low[0] + high[0]) / 2
        turns = 360 * np.round((middle - (grid.low[0] + grid.high[0]) / 2) / 360)
        low[0], high[0] = span.low[0] - sideways - turns, span.high[0] + sideways - turns
        if grid.comes_round(0) and (low[0] < grid.low[0] or high[0] > grid.high[0]):
            low[0], high[0] = grid.bounds[0]
    first = np.floor((low - grid.low) / grid.cell).clip(0, np.subtract(grid.size, 1))
    stop = np.ceil((high - grid.low) / grid.cell).clip(first + 1, grid.size)
    return tuple(map(slice, first.astype(int).tolist(), stop.astype(int).tolist()))
