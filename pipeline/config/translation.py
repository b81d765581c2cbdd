"""Translate a checked config into the `Settings` that the maths takes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.config.estimate import Estimate, GridOptions
from pipeline.config.reference_systems import linear_unit
from pipeline.config.schema import Config
from pipeline.config.values import kilometres, listed
from pipeline.errors import ConfigError
from pipeline.kde.bandwidth.selectors import SELECTORS
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.estimation import ESTIMATORS, estimator_of
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.limits import MAX_TILED_CELLS
from pipeline.kde.settings import GridSettings, Settings
from pipeline.kde.spaces.periodic import Periodic
from pipeline.kde.spaces.projected import Projected
from pipeline.kde.spaces.space import FLAT, Space
from pipeline.kde.spaces.sphere import SPHERE


def job_settings(config: Config) -> Settings:
    source = config.input
    names = source.coordinates
    space = space_for(config.estimate, len(names), source.sphere, source.flat_crs)
    space = space if source.space_is_known else SPHERE  # It will do to say what the job needs.
    settings = estimate_settings(config.estimate, config.grid, names, space, source.weight_kind)
    return replace(
        settings.within(source.outline),
        statistics=config.output.statistics or bool(config.output.quantiles),
        quantiles=tuple(config.output.quantiles),
        described=True,
        may_tile=estimator_of(settings).tiles,
        most_sparse_cells=_most_sparse_cells(config),
    )


def _most_sparse_cells(config: Config) -> int:
    """Return the limit on a nearly empty grid, which is lower if empty cells are written."""
    if config.output.sparse is False:
        return 0
    return 1 << 32 if "cog" in config.output.formats else MAX_TILED_CELLS


def estimate_settings(
    estimate: Estimate,
    grid: GridOptions | None,
    names: Sequence[str],
    space: Space,
    weight_kind: str,
) -> Settings:
    axes = len(names)
    bandwidth, correlation = _bandwidth(estimate.bandwidth, axes, space)
    if not ESTIMATORS[estimate.method].has_kernel:
        bandwidth = ()
    by_default = "isotropic" if isinstance(space, Projected) else "diagonal"
    exponents = [e["boxcox"] if isinstance(e, dict) else e for e in estimate.transform or [None]]
    exponents = ["log" if entry == 0 else entry for entry in exponents]
    has_domain = any(exponents) or estimate.support or any(estimate.periods(axes))
    pilot = None
    if estimate.pilot:
        pilot = estimate_settings(estimate.pilot, None, names, space, weight_kind)
    return Settings(
        names=tuple(names),
        space=space,
        estimator="adaptive" if estimate.adaptive else estimate.method,
        kernel=Kernel.named(estimate.kernel, axes, "product" if estimate.product else "euclidean"),
        bandwidth=bandwidth,
        rule_searches=bandwidth in SELECTORS,
        correlation=correlation,
        covariance=by_default if estimate.covariance == "auto" else estimate.covariance,
        adjust=tuple(listed(estimate.adjust)),
        tolerance=estimate.tolerance,
        intensity=estimate.quantity == "intensity",
        weights_are_counts=weight_kind == "count",
        grid=_grid_settings(grid, axes, space) if grid else None,
        neighbours=estimate.neighbors,
        edge=estimate.edge,
        trim=estimate.adaptive.trim if estimate.adaptive else None,
        pilot=pilot,
        shared_bandwidth=estimate.shared_bandwidth,
        transforms=_per_axis(exponents, axes) if has_domain else (),
        support=tuple(estimate.limits(axes)) if has_domain else (),
    )


def space_for(estimate: Estimate, axes: int, sphere: bool, crs: str | None = None) -> Space:
    if any(periods := estimate.periods(axes)):
        return Periodic(tuple(periods))
    # After a transform, the kernel no longer lies in the projection's plane.
    if crs and (unit := linear_unit(crs)) and not any(estimate.transform or ()):
        return Projected(*unit)
    return SPHERE if sphere else FLAT


def _length(text: object, space: Space) -> float | None:
    """Return a length such as "150m" in the space's unit, or None if this is no length."""
    if not isinstance(text, str) or (length := kilometres(text)) is None:
        return None
    if not space.is_map:
        raise ConfigError(
            f"{text!r} is a length, which needs a projected input.crs with no transform or wrap. "
            "Give degrees as input.lon and input.lat, or give a number in the columns' own units."
        )
    return space.from_kilometres(length)


def _bandwidth(
    given: Any, axes: int, space: Space
) -> tuple[str | tuple[float, ...], Floats | None]:
    """Return a rule's name or each axis's bandwidth, and the correlations if there are any."""
    if length := _length(given, space):
        return (length,) * axes, None
    if isinstance(given, str):
        return given, None
    if isinstance(given[0], list):
        return _split_matrix(np.array(given))
    return _per_axis(given, axes), None


def _per_axis(values: Sequence[Any], axes: int) -> tuple[Any, ...]:
    return tuple(values) * (axes // len(values))


def _split_matrix(matrix: Floats) -> tuple[tuple[float, ...], Floats | None]:
    """Return each axis's bandwidth, and the correlations if there are any."""
    with np.errstate(all="ignore"):
        h = np.sqrt(matrix.diagonal())
        correlation = matrix / np.outer(h, h)
    symmetric = np.isfinite(correlation).all() and np.allclose(correlation, correlation.T, 0, 1e-9)
    if not symmetric or np.linalg.eigvalsh(correlation)[0] < 1e-12:
        raise ConfigError(
            "estimate.bandwidth: the matrix must be symmetric and positive definite, as a "
            "covariance is. For independent columns, give a list with one bandwidth for each."
        )
    independent = np.count_nonzero(matrix) == len(matrix)
    return tuple(h.tolist()), None if independent else (correlation + correlation.T) / 2


def _grid_settings(grid: GridOptions, axes: int, space: Space) -> GridSettings:
    bounds = tuple(grid.bounds) if grid.bounds else None
    if bounds and space.geographic:
        (west, east), latitudes = bounds
        east += 360 if east < west else 0
        bounds = (west - 360, east - 360) if west >= 180 else (west, east), latitudes
    return GridSettings(
        bounds=bounds,
        size=_per_axis(grid.size, axes) if grid.size else None,
        cell=_per_axis(grid.cell, axes) if isinstance(grid.cell, list) else None,
        cell_length=_length(grid.cell, space),
        value=grid.value,
    )
