"""Cover the dense parts of each group with boxes, in which a table of the pilot estimate pays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Scanner, ViewedScanner
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import as_bounds
from pipeline.kde.summary.reductions.binning import EVEN, Cells, CountCells

# Between nodes, in the kernel's deviations. Cubics then follow its logarithm within 0.3%.
_STEP, _STEP_IF_COMPACT, _MOST_DEGREES = 0.45, 0.36, 2.0
_CELL = 16  # Rows are counted in cells of so many steps.
_NODES_FOR_ONE_ROW = 32  # They cost about what an exact sum at one row does.
_MOST_NODES, _MOST_IN_A_BOX, _MOST_BOXES = 1 << 26, 1 << 23, 64


class Box(NamedTuple):
    """A box serves the rows between its limits. Its nodes are the centres of its grid's cells."""

    group: int
    rows: int
    low: Floats
    high: Floats
    grid: Grid


def choose_boxes(pilot: Fit, scanner: Scanner) -> tuple[list[Box], bool]:
    """Return boxes in the order of their groups, and whether they hold every row."""
    kernel, groups = pilot.smoothing.kernel, len(pilot.moments.rows)
    steps = pilot.smoothing.narrowest * kernel.deviation
    steps = steps * (_STEP_IF_COMPACT if kernel.profile.compact else _STEP)
    steps = np.minimum(steps, _MOST_DEGREES) if pilot.settings.space.geographic else steps
    widths, cells = steps * _CELL / 8, None
    while cells is None:  # Cells grow until the rows occupy few enough of them.
        widths = widths * 8
        counting = CountCells(0 * widths, widths, np.full(groups, EVEN), False)
        state = ViewedScanner(scanner, _unweighted).scan("Finding where rows are dense", counting)
        cells = counting.read(state)
    boxes = []
    for group, occupied in cells.items():
        splitter = _Splitter(pilot, group, steps[group], widths[group])
        boxes += sorted(splitter.boxes(occupied), key=lambda box: -box.rows)[:_MOST_BOXES]
    boxes.sort(key=lambda box: box.grid.cells / box.rows)
    boxes = boxes[: np.cumsum([box.grid.cells for box in boxes]).searchsorted(_MOST_NODES)]
    boxes.sort(key=lambda box: (box.group, -box.rows))
    return boxes, sum(box.rows for box in boxes) == pilot.moments.rows.sum()


def _unweighted(points: Points) -> Points:
    return points._replace(weights=None)


class _Splitter(NamedTuple):
    pilot: Fit
    group: int
    step: Floats
    width: Floats  # Of a cell.

    def boxes(self, cells: Cells) -> Iterator[Box]:
        """Halve the cells' box until each part is dense enough, or has too few rows to matter."""
        corners, moments = np.floor(cells.places.T / self.width), self.pilot.moments
        exact = (np.abs(corners) < 2.0**36).all(axis=1)  # Further out, nodes would be uneven.
        pending = [(corners[exact], cells.weights[exact])] if exact.any() else []
        while pending:
            corners, rows = pending.pop()
            first, last, count = corners.min(axis=0), corners.max(axis=0), round(rows.sum())
            low = np.maximum((first - 1e-3) * self.width, moments.min[self.group])
            high = np.minimum((last + 1.001) * self.width, moments.max[self.group])
            grid = self._grid(low, high)
            too_wide = self.pilot.settings.space.geographic and high[0] - low[0] > 270
            if grid.cells <= min(_NODES_FOR_ONE_ROW * count, _MOST_IN_A_BOX) and not too_wide:
                yield Box(self.group, count, low, high, grid)
            elif len(rows) > 1 and count > 256 and (last > first).any():
                axis = (last - first).argmax()
                below = corners[:, axis] < (first[axis] + last[axis]) / 2
                pending += [(corners[side], rows[side]) for side in (below, ~below)]

    def _grid(self, low: Floats, high: Floats) -> Grid:
        """Return a grid with spare nodes round a box, as far as the columns' limits allow."""
        space, transform = self.pilot.settings.space, self.pilot.statistics.transform
        step, limits = self.step, np.array([[-np.inf], [np.inf]])
        if space.geographic:
            step = np.minimum(
                space.cell_of_width(step, as_bounds(low - 3 * step, high + 3 * step)), _MOST_DEGREES
            )
            limits = np.array([[-np.inf, -90], [np.inf, 90]])
        elif transform:
            limits = transform.domain
        ends = np.array([low - 2 * step, high + 2 * step])
        within = ends.clip(*limits)
        # At a limit the cubic has nodes on one side only, and needs them closer.
        step = np.where((within != ends).any(axis=0), step / 2.5, step)
        size = np.clip(np.ceil((within[1] - within[0]) / step), 4, 1e15).astype(int)
        return Grid(as_bounds(*within), tuple(size.tolist()), space)
