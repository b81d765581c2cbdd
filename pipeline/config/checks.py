"""Check the `estimate` and `grid` keys against each other and against the columns."""

import math
from collections.abc import Collection
from typing import TypeVar

from pipeline.config.compatibility import Request, check_compatible
from pipeline.config.estimate import Estimate, GridOptions
from pipeline.config.formats import FORMATS
from pipeline.config.section import Section
from pipeline.config.values import ExplainedError, kilometres

MAX_GRID_COLUMNS = 3
MAX_COLUMNS = 1024
_PER_COLUMN = "bandwidth", "transform", "support", "wrap", "pilot", "bounds", "size", "cell"

SectionType = TypeVar("SectionType", bound=Section)


def check_estimate(
    estimate: Estimate,
    grid: GridOptions | None,
    axes: int,
    sphere: bool,
    others: Collection[str] = (),
) -> None:
    """Refuse keys that do not fit together. `others` is as in a `Request`."""
    if grid and axes > MAX_GRID_COLUMNS:
        raise ExplainedError(
            f"a grid has at most {MAX_GRID_COLUMNS} columns, not {axes}. For more, set `grid: "
            "false` and use `score` or `sample`, or use pipeline.KernelDensity. An array must "
            "have a row for each point"
        )
    if axes > MAX_COLUMNS:
        raise ExplainedError(f"{axes:,} columns is past the limit of {MAX_COLUMNS:,}")
    if sphere and not isinstance(estimate.bandwidth, str):
        raise ExplainedError(
            "estimate.bandwidth: on the sphere a bare number has no unit. Write it as a length, "
            'such as "50km" or "300m"'
        )
    is_map = sphere or "crs" in others
    if not estimate.is_matrix:
        _check_per_axis("estimate.bandwidth", estimate.bandwidth, axes, is_map)
    elif len(estimate.bandwidth) != axes:
        raise ExplainedError(
            f"estimate.bandwidth: a matrix for {axes} column(s) must be {axes} x {axes}"
        )
    for key in ("transform", "support", "wrap"):
        _check_per_axis(f"estimate.{key}", getattr(estimate, key), axes, is_map)
    check_compatible(Request(estimate, grid, axes, sphere, others))
    if estimate.edge == "uniform" and not ("region" in others and estimate.method == "kde"):
        raise ExplainedError("`edge: uniform` corrects kernels at the outline of an input.region")
    if estimate.pilot:
        try:
            check_estimate(estimate.pilot, None, axes, sphere, set(others) - {"zones"})
        except ExplainedError as error:
            text = str(error).replace("estimate.bandwidth", "estimate.adaptive.pilot")
            raise ExplainedError(text) from None
    if estimate.support:
        _check_support(estimate, axes)
    if grid:
        _check_grid(grid, axes, sphere, is_map)
    _check_wrap(estimate, grid, axes)


def check_formats(formats: Collection[str], axes: int, is_map: bool, estimate: Estimate) -> None:
    for name in formats:
        if FORMATS[name].for_maps and not is_map:
            raise ExplainedError(
                f"output.formats: {name} is for maps. Give input.lon and input.lat, or two "
                "input.columns with their input.crs"
            )
        if FORMATS[name].mass_columns and axes != 2:
            raise ExplainedError(f"output.formats: {name} is for maps, or for two columns")
        if FORMATS[name].mass_columns and estimate.method == "knn":
            raise ExplainedError(
                f"output.formats: {name} shares out the mass, and `method: knn` does not "
                "integrate to 1. Use `method: kde`"
            )


def one_entry(section: SectionType, path: str, column: int, columns: int) -> SectionType:
    """Return a section for one of the columns under `each`, with its own entry of every list."""
    entries = {}
    for key in _PER_COLUMN:
        if isinstance(value := getattr(section, key, None), list):
            _check_per_axis(f"{path}.{key}", value, columns, is_map=False)
            entries[key] = [value[column % len(value)]]
    return section.model_copy(update=entries)


def _check_support(estimate: Estimate, axes: int) -> None:
    transforms = estimate.transform_names(axes)
    for (low, high), name in zip(estimate.limits(axes), transforms, strict=True):
        if not low < high:
            raise ExplainedError(f"estimate.support: [{low:g}, {high:g}] must run from low to high")
        if high <= 0 and name not in (None, "student_t"):
            raise ExplainedError(
                f"estimate.support ends at {high:g}, but the {name} transform needs positive values"
            )


def _check_wrap(estimate: Estimate, grid: GridOptions | None, axes: int) -> None:
    for axis, ends in enumerate(estimate.periods(axes)):
        if ends is None:
            continue
        period = f"estimate.wrap: [{ends[0]:g}, {ends[1]:g}]"
        if not 0 < ends[1] - ends[0] < 1e100:
            raise ExplainedError(f"{period} must run from low to high")
        limited = any(map(math.isfinite, estimate.limits(axes)[axis]))
        if limited or estimate.transform_names(axes)[axis]:
            raise ExplainedError(
                f"{period} makes column {axis + 1} a circle, which has no tails or ends. Give that "
                "column null under estimate.transform and estimate.support"
            )
        low, high = grid.bounds[axis] if grid and grid.bounds else ends
        if low < ends[0] or high > ends[1]:
            raise ExplainedError(
                f"{period} must hold grid.bounds, [{low:g}, {high:g}]. For a grid across its ends, "
                "start the period elsewhere, as in [-180, 180]"
            )


def _check_per_axis(key: str, value: object, axes: int, is_map: bool) -> None:
    if isinstance(value, list) and len(value) not in (1, axes):
        raise ExplainedError(
            f"{key} has {len(value)} values for {axes} column(s); give one, or one for each"
        )
    if isinstance(value, str) and not is_map and kilometres(value):
        raise ExplainedError(
            f"{key}: {value!r} is a length, which needs input.lon and input.lat, or a "
            "projected input.crs. Otherwise give a number in the columns' own units"
        )


def _check_grid(grid: GridOptions, axes: int, sphere: bool, is_map: bool) -> None:
    if grid.size and grid.cell:
        raise ExplainedError("give grid.size or grid.cell, not both")
    _check_per_axis("grid.size", grid.size, axes, is_map)
    _check_per_axis("grid.cell", grid.cell, axes, is_map)
    if grid.bounds is None:
        return
    if len(grid.bounds) != axes:
        raise ExplainedError(
            f"grid.bounds needs one [low, high] pair for each of the {axes} column(s)"
        )
    for low, high in grid.bounds[1:] if sphere else grid.bounds:  # Longitudes may cross 180°.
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
