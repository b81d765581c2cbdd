"""Hold what the user asked of the estimate, in the terms of the maths."""

from dataclasses import dataclass, replace

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.spaces.alignment import Alignment
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.coverage import Coverage
from pipeline.kde.spaces.region.polygon import Region
from pipeline.kde.spaces.space import Bounds, Space
from pipeline.kde.spaces.transforms.families import FIXED, BoxCox
from pipeline.kde.spaces.transforms.transformation import Transformation


@dataclass(frozen=True)
class GridSettings:
    """Any of these may be left for the data to decide. Sequences have one entry per axis."""

    bounds: Bounds | None = None
    size: tuple[int, ...] | None = None
    cell: tuple[float, ...] | None = None
    cell_length: float | None = None  # In place of `cell`, in the space's unit of length.
    value: str = "auto"
    may_grow: bool = False  # Whether the upper bounds may move out, for whole and round cells.
    alignment: Alignment | None = None  # Whatever grid is chosen is moved onto these cells.

    @property
    def has_cells(self) -> bool:
        """This is true if the number of cells or their width is given."""
        return bool(self.size or self.cell or self.cell_length)

    def cell_within(self, bounds: Bounds, space: Space) -> tuple[float, ...] | None:
        """Return the cell that the user gave, in coordinates. A length holds in the middle."""
        if self.cell_length is None:
            return self.cell
        width = np.full(len(bounds), self.cell_length / space.length_per_unit)
        return tuple(space.cell_of_width(width, bounds, at_middle=True).tolist())

    def grid_within(self, bounds: Bounds, space: Space) -> Grid | None:
        """Return the grid on these bounds, if the user gave its size or its cell."""
        if self.size is not None:
            return Grid(bounds, self.size, space)
        cell = self.cell_within(bounds, space)
        return Grid.of_cells(bounds, cell, space) if cell else None


@dataclass(frozen=True)
class Settings:
    """The settings hold every choice that does not depend on the rows."""

    names: tuple[str, ...]
    space: Space
    estimator: str  # Its name.
    kernel: Kernel
    # A rule, or one number per axis. It is empty if the estimator has no kernel.
    bandwidth: str | tuple[float, ...]
    rule_searches: bool  # Whether the rule looks at the rows, and not just at their statistics.
    correlation: Floats | None  # Of a bandwidth that was given as a matrix.
    covariance: str  # How a rule treats several columns.
    adjust: tuple[float, ...]  # One estimate is made for each.
    tolerance: float
    intensity: bool
    weights_are_counts: bool
    grid: GridSettings | None
    neighbours: int
    shared_bandwidth: bool
    transforms: tuple[str | float | None, ...]  # Per column; a number is a Box-Cox exponent.
    # Per column. This and `transforms` are empty if no column is transformed, limited or circular.
    support: tuple[tuple[float, float], ...]
    edge: str  # How kernels are corrected at the edge of a region, if there is one.
    trim: float | None  # If bandwidths are adaptive: the most, as a multiple of h, that one may be.
    pilot: "Settings | None"  # Those of the pilot estimate, if it has a bandwidth of its own.
    region: Region | None = None
    statistics: bool = False  # Whether quartiles are reported even if nothing needs them.
    quantiles: tuple[float, ...] = ()  # The shares at which further quantiles are reported.
    described: bool = False  # Whether outliers and modes are reported beside the quartiles.
    may_tile: bool = False  # Whether a large grid can be written without being held.
    # The most cells, over all groups, of an automatic grid that is nearly empty; 0 allows none.
    most_sparse_cells: int = 0

    @property
    def rule(self) -> str | None:
        return self.bandwidth if isinstance(self.bandwidth, str) else None

    @property
    def frame_columns(self) -> int:
        """The statistics are taken of this many columns."""
        return len(self.names) + self.space.extra_frame_columns

    @property
    def handles_ties(self) -> bool:
        """This is true if widths allow for rounding and far outliers, unlike textbook rules."""
        return self.rule in (None, "auto") or self.rule_searches

    @property
    def narrows(self) -> bool:
        """This is true if the rule's bandwidth is narrowed while held-out rows become likelier."""
        return self.rule == "auto" and self.space.is_map

    def draws_rows(self, groups: int) -> bool:
        """Return whether each group's bandwidth needs a sample of its whole rows."""
        return self.narrows and not (self.shared_bandwidth and groups > 1)

    @property
    def fits_transforms(self) -> bool:
        return any(name in ("boxcox", "student_t") for name in self.transforms)

    @property
    def searches(self) -> bool:
        """This is true if a bandwidth or a transform is sought by repeated scans of the rows."""
        return self.rule_searches or self.fits_transforms

    @property
    def needs_all_rows(self) -> bool:
        """This is true if what a row adds depends on all others, so that none of it can be kept."""
        return self.searches or self.trim is not None

    @property
    def needs_quartiles(self) -> bool:
        """This is true if quartiles are needed. Without a kernel, they set the cells' width."""
        for_cells = not self.bandwidth and self.grid and not self.grid.has_cells
        return bool(self.rule or for_cells or self.statistics or self.fits_transforms)

    @property
    def given_grid(self) -> Grid | None:
        """This is the grid if the settings alone determine it, and otherwise None."""
        grid = self.grid
        return grid.grid_within(grid.bounds, self.space) if grid and grid.bounds else None

    def aligned(self, alignment: Alignment | None) -> "Settings":
        return replace(self, grid=self.grid and replace(self.grid, alignment=alignment))

    def within(self, region: Region | None) -> "Settings":
        """Return the settings for a region, whose box the grid covers unless it has bounds."""
        grid = self.grid
        if region and grid and not grid.bounds:
            grid = replace(grid, bounds=region.bounds, may_grow=self.space.is_map)
        return replace(self, region=region, grid=grid)

    def coverage(self, edge: str, places: int, groups: int) -> Coverage | None:
        """Return the coverage for this correction, or None if it is not the one asked for."""
        if not self.region or self.edge != edge:
            return None
        return Coverage(self.region, self.tolerance, places, groups * len(self.adjust))

    def given_transform(self, groups: int) -> Transformation | None:
        """Return the columns' transforms and limits. One that must be fitted is left out."""
        if not self.support:
            return None
        columns = [
            BoxCox(np.array([name])) if isinstance(name, float) else FIXED.get(name, FIXED[None])()
            for name in self.transforms
        ]
        periodic = tuple((self.space.periods(len(columns)) > 0).tolist())
        return Transformation(columns, self.space.support(self.support), periodic, groups)
