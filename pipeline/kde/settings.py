"""What the user asked of the estimate, in the terms of the maths."""

from dataclasses import dataclass

from pipeline.kde.arrays import Floats
from pipeline.kde.bandwidth.rules import RULES
from pipeline.kde.kernel import Kernel


@dataclass(frozen=True)
class GridSettings:
    """Any of these may be left for the data to decide. Sequences have one entry per axis."""

    bounds: tuple[tuple[float, float], ...] | None = None
    size: tuple[int, ...] | None = None
    cell: tuple[float, ...] | None = None
    cell_km: float | None = None
    value: str = "auto"

    @property
    def has_cells(self) -> bool:
        """Whether their number or their width is given."""
        return bool(self.size or self.cell or self.cell_km)


@dataclass(frozen=True)
class Settings:
    names: tuple[str, ...]
    sphere: bool
    kernel: Kernel
    bandwidth: str | tuple[float, ...]  # A rule, or one number per axis (km on the sphere).
    correlation: Floats | None  # Of a bandwidth that was given as a matrix.
    covariance: str  # How a rule treats several columns.
    adjust: tuple[float, ...]  # One estimate is made for each.
    tolerance: float
    intensity: bool
    weights_are_counts: bool
    statistics: bool
    grid: GridSettings | None
    method: str = "kde"
    neighbours: int = 10
    shared_bandwidth: bool = False
    transforms: tuple[str | float | None, ...] = ()  # Per column; a number is a Box-Cox exponent.
    support: tuple[tuple[float, float], ...] = ()  # Per column. Both are empty if neither is given.
    described: bool = False  # Whether the summary's shape columns are wanted.
    may_tile: bool = False  # Whether a large grid can be written without being held.
    # The most cells, over all groups, of an automatic grid that is nearly empty; 0 allows none.
    most_sparse_cells: int = 0

    @property
    def rule(self) -> str | None:
        return self.bandwidth if isinstance(self.bandwidth, str) else None

    @property
    def mends_ties(self) -> bool:
        """Whether the rule heeds rounding and leaves out strays. The textbook formulas do not."""
        return self.rule == "auto" or bool(self.rule and self.rule not in RULES)

    @property
    def fits_transforms(self) -> bool:
        return any(name in ("boxcox", "student_t") for name in self.transforms)

    @property
    def searches(self) -> bool:
        """Whether a bandwidth or a transform is sought by looking at the rows again and again."""
        return bool(self.rule and self.rule not in RULES) or self.fits_transforms

    @property
    def wants_quartiles(self) -> bool:
        if self.method != "kde":  # They serve to choose the cells.
            return self.statistics or bool(self.grid and not self.grid.has_cells)
        return bool(self.rule) or self.statistics or self.fits_transforms

    @property
    def sums_at_once(self) -> bool:
        """Whether enough is given to fill the grid in the very first scan."""
        if not (self.grid and self.grid.bounds) or self.method == "knn":
            return False
        if self.method == "histogram":
            return self.grid.has_cells
        # A lattice for a heavy tail needs a wide margin, unless it knows that no rows are there.
        radial_tail = self.kernel.heavy_tailed and not self.kernel.factors
        return not (self.rule or any(self.transforms) or radial_tail)
