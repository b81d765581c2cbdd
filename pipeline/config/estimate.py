"""The `estimate` and `grid` sections, which jobs and the in-memory functions share."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.config.section import Section
from pipeline.config.values import (
    AnyCase,
    Count,
    ExplainedError,
    Number,
    bandwidth,
    kilometres,
    listed,
    one_of,
    pairs,
    sizes,
)

# The maths defines these; they are named again here so that checking a config loads no NumPy.
RULE_NAMES = ("auto", "silverman", "normal", "scott")
KERNEL_NAMES = (
    "gaussian",
    "exponential",
    "tophat",
    "epanechnikov",
    "linear",
    "cosine",
    "quartic",
    "triweight",
    "boxcar",
)

MAX_GRID_COLUMNS = 3
MAX_COLUMNS = 1024


class Estimate(Section):
    method: Annotated[Literal["kde"], AnyCase] = "kde"
    kernel: Annotated[str, AnyCase, AfterValidator(lambda v: one_of(v, KERNEL_NAMES))] = "gaussian"
    product: bool = False
    bandwidth: Annotated[
        str | list[float] | list[list[float]], BeforeValidator(lambda v: bandwidth(v, RULE_NAMES))
    ] = "auto"
    adjust: Annotated[Number, Field(ge=1e-6, le=1e6)] = 1.0
    covariance: Annotated[Literal["diagonal", "isotropic", "full"], AnyCase] = "diagonal"
    quantity: Annotated[Literal["density", "intensity"], AnyCase] = "density"
    tolerance: Annotated[Number, Field(ge=0, le=1e-2)] = 1e-4

    @property
    def is_matrix(self) -> bool:
        return isinstance(self.bandwidth, list) and isinstance(self.bandwidth[0], list)


class GridOptions(Section):
    bounds: Annotated[list[tuple[Number, Number]], BeforeValidator(pairs)] | None = None
    size: Annotated[list[Count], BeforeValidator(listed)] | None = None
    cell: Annotated[str | list[float], BeforeValidator(lambda v: sizes(v, ()))] | None = None
    value: Annotated[Literal["auto", "center", "mean"], AnyCase] = "auto"


def check_estimate(estimate: Estimate, grid: GridOptions | None, axes: int, sphere: bool) -> None:
    if grid and axes > MAX_GRID_COLUMNS:
        raise ExplainedError(
            f"a grid has at most {MAX_GRID_COLUMNS} columns, not {axes}. For more, set `grid: "
            "false` and use `score` or `sample`, or use pipeline.KernelDensity. An array must "
            "have a row for each point"
        )
    if axes > MAX_COLUMNS:
        raise ExplainedError(f"{axes:,} columns is past the limit of {MAX_COLUMNS:,}")
    if sphere:
        _check_on_sphere(estimate)
    if estimate.is_matrix:
        if len(estimate.bandwidth) != axes:
            raise ExplainedError(
                f"estimate.bandwidth: a matrix for {axes} column(s) must be {axes} x {axes}"
            )
    else:
        _check_per_axis("estimate.bandwidth", estimate.bandwidth, axes, sphere)
    by_rule = isinstance(estimate.bandwidth, str)
    slanted = axes > 1 and (estimate.is_matrix or (by_rule and estimate.covariance == "full"))
    along_axes = estimate.kernel == "boxcar" or (estimate.product and estimate.kernel != "gaussian")
    if slanted and along_axes:
        raise ExplainedError(
            "boxcar and product kernels lie along the columns' axes, so they cannot take a "
            "bandwidth matrix or `covariance: full`. Use a radial kernel, or a bandwidth per column"
        )
    if grid:
        _check_grid(grid, axes, sphere)
        if grid.value == "mean" and estimate.tolerance < 1e-8:
            raise ExplainedError(
                "exact sums give cell centres only. Leave out grid.value, or set "
                "estimate.tolerance to 1e-8 or more"
            )


def _check_on_sphere(estimate: Estimate) -> None:
    if not isinstance(estimate.bandwidth, str):
        raise ExplainedError(
            "estimate.bandwidth: on the sphere a bare number has no unit. Write it as a length, "
            'such as "50km" or "300m"'
        )
    for refused, name, remedy in (
        (estimate.kernel == "boxcar", "the boxcar kernel", "Use tophat, its round twin"),
        (estimate.product, "a product kernel", "Leave out estimate.product"),
        (estimate.covariance == "full", "a full covariance", "Leave out estimate.covariance"),
    ):
        if refused:
            raise ExplainedError(
                f"the sphere cannot take {name}, which needs straight axes. {remedy}, or project "
                "the points and give them as input.columns"
            )


def _check_per_axis(key: str, value: object, axes: int, sphere: bool) -> None:
    if isinstance(value, list) and len(value) not in (1, axes):
        raise ExplainedError(
            f"{key} has {len(value)} values for {axes} column(s); give one, or one for each"
        )
    if isinstance(value, str) and not sphere and kilometres(value):
        raise ExplainedError(
            f"{key}: {value!r} is a length, which needs input.lon and input.lat. For "
            "input.columns, give a number in the columns' own units"
        )


def _check_grid(grid: GridOptions, axes: int, sphere: bool) -> None:
    if grid.size and grid.cell:
        raise ExplainedError("give grid.size or grid.cell, not both")
    _check_per_axis("grid.size", grid.size, axes, sphere)
    _check_per_axis("grid.cell", grid.cell, axes, sphere)
    if grid.bounds is None:
        return
    if len(grid.bounds) != axes:
        raise ExplainedError(
            f"grid.bounds needs one [low, high] pair for each of the {axes} column(s)"
        )
    for low, high in grid.bounds[sphere:]:
        if not 0 < high - low < 1e300:
            raise ExplainedError(f"grid.bounds: [{low:g}, {high:g}] must run from low to high")
    if sphere:
        (west, east), (south, north) = grid.bounds
        if south < -90 or north > 90:
            raise ExplainedError(
                f"grid.bounds: latitudes [{south:g}, {north:g}] are outside [-90, 90]. The order "
                "is [[west, east], [south, north]]"
            )
        span = east - west if east > west else east - west + 360
        if min(west, east) < -180 or max(west, east) > 360 or west == east or not 0 < span <= 360:
            raise ExplainedError(
                f"grid.bounds: longitudes [{west:g}, {east:g}] must lie in [-180, 360], and span "
                "more than 0 and at most 360 degrees"
            )
