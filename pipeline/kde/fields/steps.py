"""Turn a block of sums into a block of the published field, in steps.

Each step changes the values in place. They run in order on every block, whatever the grid's size,
and on whichever worker made the block.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.fields.tiling import Block
from pipeline.kde.fit import Fit
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.coverage import Coverage
from pipeline.kde.spaces.smoothing import Smoothing

Step = Callable[[Block], None]
# Cells outside a region are not published, but contours are interpolated from those beside it.
_LEAST_OUTSIDE = 0.01


def steps_for(fit: Fit) -> list[Step]:
    steps: list[Step] = [clip_below_zero]
    assert fit.grid is not None
    if coverage := fit.settings.coverage("uniform", fit.grid.cells, len(fit.moments.rows)):
        steps.append(DivideByCoverage(coverage, fit.grid, fit.smoothings))
    if not fit.settings.intensity:
        steps.append(Normalise(fit.moments.divisor[fit.group_of]))
    return steps


def clip_below_zero(block: Block) -> None:
    """Remove the slight negative values that interpolation leaves in the tails."""
    np.maximum(block.values, 0.0, out=block.values)


@dataclass(frozen=True)
class Normalise:
    """This step turns weight per unit of volume into a density."""

    weights: Floats  # Per estimate.

    def __call__(self, block: Block) -> None:
        weights = self.weights[block.estimates].reshape(-1, *[1] * len(block.window))
        np.divide(block.values, weights, out=block.values)


@dataclass(frozen=True)
class DivideByCoverage:
    """This step divides each cell by the share of a kernel at its centre that is in the region."""

    coverage: Coverage
    grid: Grid
    smoothings: Sequence[Smoothing]  # For each `adjust`.

    def __call__(self, block: Block) -> None:
        centres = self.grid.cell_centres(block.window)
        points = Points.of(centres, np.array([0, len(centres[0])]))
        least = np.where(self.coverage.region.contains(*centres), 0.0, _LEAST_OUTSIDE)
        for estimate, values in zip(block.estimates.tolist(), block.values, strict=True):
            group, adjust = divmod(estimate, len(self.smoothings))
            (filled,) = values.ravel().nonzero()
            smoothing = self.smoothings[adjust].of(np.array([group]))
            shares = self.coverage.at(points.take(filled), smoothing)
            values.flat[filled] /= np.maximum(shares, least[filled])
