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
    adjust: float
    tolerance: float
    intensity: bool
    weights_are_counts: bool
    statistics: bool
    grid: GridSettings | None
