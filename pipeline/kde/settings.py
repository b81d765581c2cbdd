"""What the user asked of the estimate, in the terms of the maths."""

from dataclasses import dataclass

from pipeline.kde.arrays import Floats
from pipeline.kde.kernel import Kernel


@dataclass(frozen=True)
class GridSettings:
    """Any of these may be left for the data to decide. Sequences have one entry per axis."""

    bounds: tuple[tuple[float, float], ...] | None = None
    size: tuple[int, ...] | None = None
    cell: tuple[float, ...] | None = None
    cell_km: float | None = None
    value: str = "auto"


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

    @property
    def rule(self) -> str | None:
        return self.bandwidth if isinstance(self.bandwidth, str) else None

    @property
    def fits_transforms(self) -> bool:
        return any(name in ("boxcox", "student_t") for name in self.transforms)
