"""Describe an estimate on a grid, with every choice resolved."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.kernels.kernel import Kernel, resolving_cell
from pipeline.kde.spaces.great_circles import widest_cosine
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.images import Images
from pipeline.kde.spaces.region.coverage import Coverage
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summation.cell_coordinates import CellCoordinates

FINEST_LATTICE = 1e-8  # A finer tolerance takes direct sums.
FURTHEST = 700.0  # In bandwidths: past this any kernel underflows.


@dataclass(frozen=True)
class Problem:
    """A problem says which kernels to sum on which cells, and how accurately."""

    grid: Grid
    smoothing: Smoothing
    cell_means: bool  # Or the values at cell centres.
    tolerance: float
    rows: Ints  # Per group; they decide only which method is the cheapest.
    # Where the rows lie in the kernel's units, per group and axis; infinite until they are read.
    low: Floats
    high: Floats
    transform: Transformation | None = None
    coverage: Coverage | None = None  # Each row's weight is divided by it.
    middle: Floats | None = None  # Where the rows are dense, if that is known.
    least_reach: float = 0.0  # In bandwidths.
    rows_are_transformed: bool = False  # Whether they come in the kernel's units already.

    def of(self, groups: Ints) -> "Problem":
        """Return the problem restricted to these groups."""
        arrays = {name: getattr(self, name)[groups] for name in ("rows", "low", "high")}
        arrays["middle"] = None if self.middle is None else self.middle[groups]
        transform = self.transform.of(groups) if self.transform else None
        return replace(self, smoothing=self.smoothing.of(groups), transform=transform, **arrays)

    def has_same_stamps(self, other: "Problem") -> bool:
        """Return whether a row adds the same values to the same cells in both problems."""
        same_cells = self.grid == other.grid and self.cell_means == other.cell_means
        same_units = self.transform == other.transform
        return same_cells and same_units and self.smoothing.is_like(other.smoothing)

    @property
    def kernel(self) -> Kernel:
        return self.smoothing.kernel

    @property
    def bandwidth(self) -> Floats:
        """The bandwidth is given per group and axis, in the kernel's units."""
        return self.smoothing.h

    @property
    def separable(self) -> bool:
        """A separable kernel is a product of one kernel for each of the grid's axes."""
        uncorrelated = self.smoothing.correlation is None
        return self.kernel.separable and uncorrelated and not self.grid.space.geographic

    @cached_property
    def reach(self) -> float:
        """The kernel is cut off this many bandwidths from its centre."""
        # A transform's slope can magnify a tail beside the peak, a heavy tail most of all.
        steep = self.transform and self.transform.transformed
        stricter = 1e-3 ** (1 + self.kernel.heavy_tailed) if steep else 1
        return max(self.kernel.reach(self.tolerance * stricter), self.least_reach)

    @cached_property
    def coordinates(self) -> CellCoordinates:
        if self.transform is None:
            return CellCoordinates(self.grid)
        room = (FURTHEST if self.kernel.heavy_tailed else 2 * self.reach) * self.bandwidth
        return CellCoordinates.through(self.grid, self.transform, self.low - room, self.high + room)

    @cached_property
    def outermost_coordinates(self) -> list[Floats]:
        """Each axis has its first and last edge, or centre, here, per group or once for all."""
        axes = range(len(self.grid.size))
        return [self.coordinates.along(axis, self.cell_means)[:, [0, -1]].copy() for axis in axes]

    @cached_property
    def images(self) -> Images | None:
        reach = self.reach * self.bandwidth
        return self.transform.images(reach, self.kernel.heavy_tailed) if self.transform else None

    @cached_property
    def extent(self) -> tuple[Floats, Floats]:
        """The rows, and those of their images that are in reach, lie between these ends."""
        if (images := self.images) is None:
            return self.low, self.high
        return images.extent(self.low, self.high, self.reach * self.bandwidth)

    @cached_property
    def typical_cell(self) -> Floats:
        """A cell among the rows has this size in the kernel's units."""
        if self.transform is None or not self.transform.transformed:
            return self.grid.cell
        middle = (self.low + self.high) / 2 if self.middle is None else self.middle
        middle = self.transform.inverse(middle)
        steps = self.transform.forward(middle + self.grid.cell) - self.transform.forward(middle)
        return np.maximum(steps, 1e-9 * self.bandwidth)

    @cached_property
    def shift_invariant(self) -> Flags:
        """This marks the groups in which moving a row by one cell moves its values by one cell. Far
        from 0 the cells are not evenly spaced, which matters most where a kernel jumps."""
        even_and_flat = not self.grid.space.geographic and self.coordinates.even
        if not even_and_flat or self.tolerance < FINEST_LATTICE:
            return np.zeros(len(self.rows), bool)
        share = 1e-10 if self.kernel.profile.jumps and not self.cell_means else self.tolerance / 100
        rounding = np.spacing(np.abs(self.grid.bounds).max(axis=1))
        return np.asarray((rounding < share * self.smoothing.narrowest).all(axis=1))

    def centres_misstate_mass(self) -> bool:
        """Return whether summing centre values could miss or overstate one point's mass by 2%.

        For the Gaussian, by Poisson summation, the relative error along one axis reaches
        2 exp(-2 pi^2 h^2 / cell^2). A point on a pole is overstated by cell^2 / 24 h^2;
        that counts once a row is near one.
        """
        grid, kernel, present = self.grid, self.kernel, self.rows > 0
        cell, h = grid.cell, self.smoothing.narrowest[present]
        uneven: Floats | float = 0.0
        if not self.coordinates.even:
            near = 2 * kernel.deviation * self.bandwidth
            widths, width_errors = self.coordinates.worst_between(self.low - near, self.high + near)
            # A point on a limit has twice the peak.
            cell = widths[present]
            uneven = (width_errors[present] / h).sum(axis=1) * 0.8 / kernel.deviation
        if grid.space.geographic:
            cell = cell * [widest_cosine(*np.radians(grid.bounds[1])), 1.0]
        if kernel.is_gaussian:
            ripple = 2 * np.exp(-2 * np.minimum(np.pi * h / cell, 10) ** 2)
            error = (1 + ripple).prod(axis=1) - 1
        else:
            error = (cell / h > resolving_cell(kernel)).any(axis=1).astype(float)
        if grid.space.geographic and np.isfinite(self.low).all():
            furthest = np.maximum(-self.low[present, 1], self.high[present, 1])
            gap = (90 - np.minimum(furthest, np.abs(grid.bounds[1]).max())) / h[:, 1]
            step = cell[1] / h[:, 1]
            if kernel.is_gaussian:
                error += step**2 / 24 * np.exp(-0.5 * gap**2)
            else:  # Round a pole the rings act as one axis, along which errors do not cancel.
                error += (gap < kernel.reach(1.0)) & (step > resolving_cell(kernel.along_axis) / 2)
        return bool((error + uneven).max() > 0.02)
