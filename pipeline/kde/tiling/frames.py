"""The part of a tiled grid that each picture will show, and how coarsely."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit
from pipeline.kde.grid import Grid
from pipeline.kde.tiling.coarsening import coarsened, divide_by_cells
from pipeline.kde.transforms.grid_choice import chooser_through
from pipeline.kde.whereabouts import Span, Whereabouts, lie_apart

Window = tuple[slice, ...]


class Frame(NamedTuple):
    """A window of the grid, averaged in blocks of `factor` cells a side."""

    window: Window
    factor: int

    @classmethod
    def of(cls, window: Window, most_blocks: int) -> "Frame":
        frame = cls(window, 1)
        while math.prod(frame.size) > most_blocks:
            frame = cls(window, max(frame.factor + 1, int(frame.factor * 1.1)))
        return frame

    @property
    def size(self) -> tuple[int, ...]:
        """Blocks along each axis."""
        return tuple(-(-(cells.stop - cells.start) // self.factor) for cells in self.window)

    def block_sums(self, window: Window, values: Floats) -> tuple[Window, Floats] | None:
        """Return the blocks that another window touches and its sum in each, or None."""
        in_frame, in_values = [], []
        for mine, theirs in zip(self.window, window, strict=True):
            first, stop = max(mine.start, theirs.start), min(mine.stop, theirs.stop)
            if first >= stop:
                return None
            in_frame.append(slice(first - mine.start, stop - mine.start))
            in_values.append(slice(first - theirs.start, stop - theirs.start))
        return coarsened(values[tuple(in_values)], in_frame, self.factor)

    def averaged(self, grid: Grid, parts: Sequence[tuple[Window, Floats]]) -> tuple[Grid, Floats]:
        """Join the results of `block_sums` into a coarse grid and its values."""
        values, part = np.zeros(self.size), grid.part(self.window)
        for blocks, sums in parts:
            values[blocks] += sums
        divide_by_cells(values, part.size, self.factor)
        return Grid(part.bounds, self.size, grid.sphere), values


def framed_windows(fit: Fit, groups: Ints) -> list[Window]:
    """Return each group's window: round all of them, or its own if they lie far apart on a plane.

    A grid with automatic bounds may reach far to hold strays, and would then show as a few dots.
    """
    grid, given, survey = fit.grid, fit.settings.grid, fit.summary.survey
    assert grid is not None and given is not None
    if given.bounds or not survey.has_sample:
        return [grid.whole] * len(groups)
    rows, margin = Whereabouts(survey), 2 * grid.cell
    if fit.smoothings:
        chooser, rows = chooser_through(fit.summary.warped, fit.smoothings)
        margin = margin + chooser.margin
    together = _window(grid, rows.span_of(groups), margin)
    if len(grid.size) == 2:
        windows = [_window(grid, rows.span_of(group), margin) for group in groups[:, None]]
        if lie_apart([grid.part(window, wrap=False).bounds for window in windows]):
            return windows
    return [together] * len(groups)


def _window(grid: Grid, span: Span, margin: Floats) -> Window:
    low, high = span.low - margin, span.high + margin
    if grid.sphere:
        furthest = min(max(-low[1], high[1]), 89.0)
        sideways = margin[0] / math.cos(math.radians(furthest))
        middle = (low[0] + high[0]) / 2
        turns = 360 * np.round((middle - (grid.low[0] + grid.high[0]) / 2) / 360)
        low[0], high[0] = span.low[0] - sideways - turns, span.high[0] + sideways - turns
        if grid.round_the_world and (low[0] < grid.low[0] or high[0] > grid.high[0]):
            low[0], high[0] = grid.bounds[0]
    first = np.floor((low - grid.low) / grid.cell).clip(0, np.subtract(grid.size, 1))
    stop = np.ceil((high - grid.low) / grid.cell).clip(first + 1, grid.size)
    return tuple(map(slice, first.astype(int).tolist(), stop.astype(int).tolist()))
