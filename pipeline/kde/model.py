"""An estimate with every choice resolved."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.gaussian import reach
from pipeline.kde.grid import Grid
from pipeline.kde.sphere import widest_cosine


@dataclass(frozen=True)
class Model:
    grid: Grid
    bandwidth: Floats  # Per group and axis, in the grid's units: degrees of arc on the sphere.
    cell_means: bool  # Or the values at cell centres.
    tolerance: float
    rows: Ints  # Per group; they decide only which method is the cheapest.
    low: Floats  # Where the rows lie, per group and axis; infinite until they have been read.
    high: Floats

    @property
    def reach(self) -> float:
        return reach(self.tolerance)

    def centres_misstate_mass(self) -> bool:
        """Whether summing centre values could miss or overstate one point's mass by 2%.

        By Poisson summation, the relative error along one axis reaches 2 exp(-2 pi^2 h^2 / cell^2).
        A point on a pole is overstated by cell^2 / 24 h^2, which counts once a row is near one.
        """
        grid, present = self.grid, self.rows > 0
        cell, h = grid.cell, self.bandwidth[present]
        if grid.sphere:
            cell = cell * [widest_cosine(*np.radians(grid.bounds[1])), 1.0]
        with np.errstate(over="ignore"):
            error = np.prod(1 + 2 * np.exp(-2 * (np.pi * h / cell) ** 2), axis=1) - 1
        if grid.sphere and np.isfinite(self.low).all():
            furthest = np.maximum(-self.low[present, 1], self.high[present, 1])
            gap = 90 - np.minimum(furthest, np.abs(grid.bounds[1]).max())
            error += (cell[1] / h[:, 1]) ** 2 / 24 * np.exp(-0.5 * (gap / h[:, 1]) ** 2)
        return bool(error.max() > 0.02)
