"""An estimate on a grid, with every choice resolved."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.grid import Grid
from pipeline.kde.kernel import Kernel, resolving_cell
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.sphere import widest_cosine


@dataclass(frozen=True)
class Model:
    grid: Grid
    smoothing: Smoothing
    cell_means: bool  # Or the values at cell centres.
    tolerance: float
    rows: Ints  # Per group; they decide only which method is the cheapest.
    low: Floats  # Where the rows lie, per group and axis; infinite until they have been read.
    high: Floats

    @property
    def kernel(self) -> Kernel:
        return self.smoothing.kernel

    @property
    def bandwidth(self) -> Floats:
        """Per group and axis, in the grid's units."""
        return self.smoothing.h

    @property
    def factors(self) -> bool:
        """Whether the kernel is a product of one for each of the grid's axes."""
        return self.kernel.factors and self.smoothing.correlation is None and not self.grid.sphere

    @cached_property
    def reach(self) -> float:
        return self.kernel.reach(self.tolerance)

    def centres_misstate_mass(self) -> bool:
        """Whether summing centre values could miss or overstate one point's mass by 2%.

        For the Gaussian, by Poisson summation, the relative error along one axis reaches
        2 exp(-2 pi^2 h^2 / cell^2). A point on a pole is overstated by cell^2 / 24 h^2;
        that counts once a row is near one.
        """
        grid, kernel, present = self.grid, self.kernel, self.rows > 0
        cell, h = grid.cell, self.smoothing.thinnest[present]
        if grid.sphere:
            cell = cell * [widest_cosine(*np.radians(grid.bounds[1])), 1.0]
        if kernel.is_gaussian:
            ripple = 2 * np.exp(-2 * np.minimum(np.pi * h / cell, 10) ** 2)
            error = (1 + ripple).prod(axis=1) - 1
        else:
            error = (cell / h > resolving_cell(kernel)).any(axis=1).astype(float)
        if grid.sphere and np.isfinite(self.low).all():
            furthest = np.maximum(-self.low[present, 1], self.high[present, 1])
            gap = (90 - np.minimum(furthest, np.abs(grid.bounds[1]).max())) / h[:, 1]
            step = cell[1] / h[:, 1]
            if kernel.is_gaussian:
                error += step**2 / 24 * np.exp(-0.5 * gap**2)
            else:  # Round a pole the rings act as one axis, along which errors do not cancel.
                error += (gap < kernel.reach(1.0)) & (step > resolving_cell(kernel.along_axis) / 2)
        return bool(error.max() > 0.02)
