"""Find the modes of a one-column density, ignoring peaks of little prominence."""

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit, unless_short
from pipeline.kde.fields.tiling import Block
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.grid import Grid

# A peak must rise above the saddle on the way to any higher one by all of these.
_OF_THE_TOP, _OF_ITSELF, _STANDARD_ERRORS = 0.02, 0.1, 2.5
_ROUGHNESS = 0.28  # The integral of a kernel's square, times its deviation: much alike for all.
_BIN_CAUTION = 2.5  # Bins vary independently, so chance makes more peaks among them.


@jit(inline=True)
def _saddle(values: Floats, cell: int, step: int) -> float:
    """Return the lowest value on the way to a higher one, or 0. Of equal peaks, the last wins."""
    lowest, at = values[cell], cell + step
    while 0 <= at < len(values):
        if values[at] > values[cell] or (values[at] == values[cell] and step > 0):
            return lowest
        lowest, at = min(lowest, values[at]), at + step
    return 0.0


@jit()
def _saddles(curves: Floats, rows: Ints, cells: Ints, saddles: Floats) -> None:
    for k in range(len(rows)):
        values = curves[rows[k]]
        saddles[k] = max(_saddle(values, cells[k], -1), _saddle(values, cells[k], 1))


def _mark_modes(curves: Floats, noise: Floats, closed: Flags) -> Flags:
    """Mark the cells where each curve peaks.

    The density times `noise`, which is per curve and either per cell or for all cells, is its
    sampling variance. An end can hold a peak only if it is `closed`, with nothing beyond it.
    """
    curves = np.minimum(curves, 1e300)
    tops = curves.max(axis=1)
    modes = curves > _OF_THE_TOP * tops[:, None]
    modes[:, 1:] &= curves[:, 1:] >= curves[:, :-1]
    modes[:, :-1] &= curves[:, :-1] >= curves[:, 1:]
    modes[:, 0] &= closed[:, 0]
    modes[:, -1] &= closed[:, 1]
    rows, cells = (indices.copy() for indices in modes.nonzero())
    peaks, tops, saddles = curves[rows, cells], tops[rows], np.zeros(len(rows))
    # A curve's only peak has no saddle, unless an open end rises above it.
    (rivalled,) = (
        (np.bincount(rows)[rows] > 1) | (peaks < tops) | (curves[rows, -1] == tops)
    ).nonzero()
    depths = np.empty(len(rivalled))
    unless_short(_saddles, 2 * len(rivalled) * curves.shape[1])(
        curves, rows[rivalled], cells[rivalled], depths
    )
    saddles[rivalled] = depths
    with np.errstate(over="ignore"):
        variances = noise[rows, np.minimum(cells, noise.shape[1] - 1)] * (peaks + saddles)
    # A rise of a quarter of the top is no ripple, however few the rows.
    chance = np.minimum(_STANDARD_ERRORS * np.sqrt(variances), tops / 4)
    least_rise = np.maximum(np.maximum(_OF_THE_TOP * tops, _OF_ITSELF * peaks), chance)
    modes[rows, cells] = peaks - saddles > least_rise
    return modes


class ModeFinder:
    """This finds the modes in blocks that span a one-column grid. Its arrays are per estimate."""

    def __init__(self, fit: Fit, grid: Grid) -> None:
        moments, transform = fit.moments, fit.statistics.transform
        self.grid, self.groups = grid, fit.group_of
        self.transform = transform if transform and transform.transformed else None
        low, high = grid.bounds[0]
        least, most = transform.domain[:, 0] if transform else (-np.inf, np.inf)
        closed = [low <= np.maximum(least, moments.min), high >= np.minimum(most, moments.max)]
        self.closed = np.hstack(closed)[self.groups]
        self.widths: Floats | None = None  # In the kernel's units, as bins of the same variance.
        self.least_width = grid.cell[0] / _BIN_CAUTION
        if fit.smoothings:
            self.widths = fit.bandwidth * (fit.settings.kernel.deviation / _ROUGHNESS)
            self.least_width = grid.cell[0] if fit.cell_means else 0.0
        # What one row adds to the curve's integral.
        self.row_share = (fit.totals / moments.effective_rows.clip(1e-300)[self.groups])[:, None]

    def __call__(self, block: Block) -> tuple[Ints, Floats]:
        """Return the estimate that each mode belongs to, and the mode's place."""
        centres, estimates = self.grid.centres(0), block.estimates
        width = np.full((1, 1), self.least_width)
        if self.widths is not None:
            slopes = np.ones(1)
            if self.transform:
                _, slopes = self.transform.of(self.groups[estimates]).along(0, centres)
            width = np.maximum(self.widths[estimates] / np.clip(slopes, 1e-100, 1e100), width)
        noise = self.row_share[estimates] / width
        # On a circle, the middle one of three laps has its true neighbours on both sides.
        laps = 3 if self.grid.comes_round(0) else 1
        marked = _mark_modes(np.tile(block.values, laps), noise, self.closed[estimates])
        curves, cells = np.split(marked, laps, axis=1)[laps // 2].nonzero()
        return estimates[curves], centres[cells]
