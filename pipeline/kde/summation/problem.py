"""An estimate on a grid, with every choice resolved."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.kernels.kernel import Kernel, resolving_cell
from pipeline.kde.spaces.great_circles import widest_cosine
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.images import Images
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summation.cell_coordinates import CellCoordinates

FINEST_LATTICE = 1e-8  # A finer tolerance takes direct sums.
FURTHEST = 700.0  # In bandwidths: past this any kernel underflows.


@dataclass(frozen=True)
class Problem:
    grid: Grid
    smoothing: Smoothing
    cell_means: bool  # Or the values at cell centres.
    tolerance: float
    rows: Ints  # Per group; they decide only which method is the cheapest.
    # Where the rows lie in the kernel's units, per group and axis; infinite until they are read.
    low: Floats
    high: Floats
    transform: Transformation | None = None
    middle: Floats | None = None  # Where the rows are thick, if that is known.
    least_reach: float = 0.0  # In bandwidths.
    rows_are_transformed: bool = False  # Whether they come in the kernel's units already.

    def of(self, groups: Ints) -> "Problem":
        """These groups' alone."""
        own = {name: getattr(self, name)[groups] for name in ("rows", "low", "high")}
        own["middle"] = None if self.middle is None else self.middle[groups]
        transform = self.transform.of(groups) if self.transform else None
        return replace(self, smoothing=self.smoothing.of(groups), transform=transform, **own)

    def stamps_alike(self, other: "Problem") -> bool:
        same_cells = self.grid == other.grid and self.cell_means == other.cell_means
        return (
            same_cells
            and self.transform == other.transform
            and self.smoothing.is_like(other.smoothing)
        )

    @property
    def kernel(self) -> Kernel:
        return self.smoothing.kernel

    @property
    def bandwidth(self) -> Floats:
        """Per group and axis, in the kernel's units."""
        return self.smoothing.h

    @property
    def factors(self) -> bool:
        """Whether the kernel is a product of one for each of the grid's axes."""
        return (
            self.kernel.factors
            and self.smoothing.correlation is None
            and not self.grid.space.geographic
        )

    @cached_property
    def reach(self) -> float:
        """A transform's slope can magnify a tail beside the peak, a slow tail most of all."""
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
        """Per axis, and per group or for all: the first and the last edge, or centre."""
        places = self.coordinates.edges if self.cell_means else self.coordinates.centres
        return [places(axis)[:, [0, -1]].copy() for axis in range(len(self.grid.size))]

    @cached_property
    def images(self) -> Images | None:
        reach = self.reach * self.bandwidth
        return self.transform.images(reach, self.kernel.heavy_tailed) if self.transform else None

    @cached_property
    def extent(self) -> tuple[Floats, Floats]:
        """Where the rows lie, with those of their images that are in reach."""
        if (images := self.images) is None:
            return self.low, self.high
        return images.extent(self.low, self.high, self.reach * self.bandwidth)

    @cached_property
    def typical_cell(self) -> Floats:
        """In the kernel's units, among the rows."""
        if self.transform is None or not self.transform.transformed:
            return self.grid.cell
        middle = self.transform.inverse(
            (self.low + self.high) / 2 if self.middle is None else self.middle
        )
        steps = self.transform.forward(middle + self.grid.cell) - self.transform.forward(middle)
        return np.maximum(steps, 1e-9 * self.bandwidth)

    @cached_property
    def repeats(self) -> Flags:
        """Per group, whether a row one cell along gives the same values one cell along. Far from 0
        the cells are not evenly spaced, which matters most where a kernel jumps."""
        if (
            self.grid.space.geographic
            or not self.coordinates.even
            or self.tolerance < FINEST_LATTICE
        ):
            return np.zeros(len(self.rows), bool)
        share = 1e-10 if self.kernel.profile.jumps and not self.cell_means else self.tolerance / 100
        rounding = np.spacing(np.abs(self.grid.bounds).max(axis=1))
        return np.asarray((rounding < share * self.smoothing.thinnest).all(axis=1))

    def centres_misstate_mass(self) -> bool:
        """Whether summing centre values could miss or overstate one point's mass by 2%.

        For the Gaussian, by Poisson summation, the relative error along one axis reaches
        2 exp(-2 pi^2 h^2 / cell^2). A point on a pole is overstated by cell^2 / 24 h^2;
        that counts once a row is near one.
        """
        grid, kernel, present = self.grid, self.kernel, self.rows > 0
        cell, h = grid.cell, self.smoothing.thinnest[present]
        uneven: Floats | float = 0.0
        if not self.coordinates.even:
            near = 2 * kernel.deviation * self.bandwidth
            widths, misses = self.coordinates.worst_between(self.low - near, self.high + near)
            # A point on a limit has twice the peak.
            cell = widths[present]
            uneven = (misses[present] / h).sum(axis=1) * 0.8 / kernel.deviation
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
