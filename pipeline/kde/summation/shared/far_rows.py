"""Handle rows outside the grid, for a kernel whose tail never becomes negligible by itself.

The tolerance is a share of the density near the grid. For a distant cluster of exponential kernels
that density is itself only a tail, so their stamps must reach the grid and go on from there.
"""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.elementary import exp_of_minus
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import BATCH_ROWS, Points
from pipeline.kde.spaces.great_circles import wrap_longitude
from pipeline.kde.summation.problem import FURTHEST, Problem


@jit()
def _clamp(
    values: Floats, starts: Ints, ends: Floats, h: Floats, clamped: Floats, weights: Floats
) -> None:
    for group in range(len(starts) - 1):
        (low, high), per_h = ends[min(group, len(ends) - 1)], 1 / h[group]
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            clamped[row] = min(max(values[row], low), high)
            weights[row] *= exp_of_minus(abs(values[row] - clamped[row]) * per_h)


def clamp_to_grid(points: Points, problem: Problem) -> Points:
    """Move outside rows onto the grid's edge, with less weight, for a separable heavy tail."""
    if not problem.kernel.heavy_tailed:
        return points
    for axis, ends in enumerate(problem.outermost_coordinates):
        values = points.columns[axis]
        if len(values) and (values.min() < ends[:, 0].max() or values.max() > ends[:, 1].min()):
            clamped, h = np.empty(len(values)), problem.bandwidth[:, axis].copy()
            weights = np.ones(len(values)) if points.weights is None else points.weights.copy()
            _clamp(values, points.starts, ends, h, clamped, weights)
            columns = (*points.columns[:axis], clamped, *points.columns[axis + 1 :])
            points = points.with_columns(columns).with_weights(weights)
    return points


def lattice_margin(problem: Problem) -> float:
    """Return how many bandwidths from the grid a lattice takes rows. A heavy-tailed cluster any
    further out would drown its faint values on the grid in rounding errors."""
    if not problem.kernel.heavy_tailed:
        return problem.reach
    if problem.grid.space.geographic:
        return 3.0  # There a mixture follows the tail only to a share of the peak.
    return min(3 + math.log(problem.tolerance / 4e-13), problem.reach + math.log(BATCH_ROWS))


def has_far_rows(problem: Problem) -> bool:
    """Return whether rows that matter may lie beyond the lattice's margin."""
    if not problem.kernel.heavy_tailed:
        return False
    grid = problem.grid
    outside = np.maximum(np.maximum(grid.low - problem.low, problem.high - grid.high), 0)
    outside[:, 0] *= not grid.comes_round(0)  # No row is outside an axis that wraps.
    with np.errstate(over="ignore"):
        distances = np.linalg.norm(outside / problem.smoothing.narrowest, axis=1)
    beyond = distances[problem.rows > 0] > 0.99 * lattice_margin(problem)
    return bool(problem.images or beyond.any())


def within_margin(points: Points, problem: Problem) -> Flags:
    return gaps_to_grid(points, problem)[1] <= lattice_margin(problem)


def extra_reaches(points: Points, problem: Problem) -> Floats | None:
    """Return how many bandwidths past the kernel's reach each row must be stamped, or None if the
    reach is enough. The number is negative for a negligible row."""
    if not problem.kernel.heavy_tailed:
        return None
    least, most = gaps_to_grid(points, problem)
    if not most.any():
        return None
    return _extra_reach(least, most, points.weights, points.starts, problem.reach)


@jit()
def _extra_reach(
    least: Floats, most: Floats, weights: Floats | None, starts: Ints, reach: float
) -> Floats:
    """Return each row's extra reach, or -1 where even a whole batch of such rows would be
    negligible beside the group's most influential row."""
    log_weights = np.zeros(len(most)) if weights is None else np.log(weights)
    extra_reach = np.empty(len(most))
    for group in range(len(starts) - 1):
        best = np.inf
        for row in range(starts[group], starts[group + 1]):
            best = min(best, most[row] - log_weights[row])
        best += np.log(starts[group + 1] - starts[group] + 1)
        for row in range(starts[group], starts[group + 1]):
            enough = min(best + log_weights[row], FURTHEST)
            negligible = least[row] > min(enough + reach, FURTHEST)
            extra_reach[row] = -1.0 if negligible else max(min(most[row], enough), 0.0)
    return extra_reach


def gaps_to_grid(points: Points, problem: Problem) -> tuple[Floats, Floats]:
    """Return a lower and an upper bound on each row's distance from the grid, in bandwidths."""
    if problem.grid.space.geographic:
        return _gaps_on_sphere(points, problem)
    low, high = problem.coordinates.ends
    whitening = problem.smoothing.whitening
    return _gaps(points.columns, points.starts, low, high, problem.bandwidth, whitening)


@jit()
def _gaps(
    columns: tuple[Floats, ...],
    starts: Ints,
    lows: Floats,
    highs: Floats,
    bandwidth: Floats,
    whitening: Floats,
) -> tuple[Floats, Floats]:
    least, most, gaps = np.zeros(starts[-1]), np.zeros(starts[-1]), np.empty(len(columns))
    for group in range(len(starts) - 1):
        low, high = lows[min(group, len(lows) - 1)], highs[min(group, len(lows) - 1)]
        for row in range(starts[group], starts[group + 1]):
            for axis in range(len(columns)):
                x = columns[axis][row]
                gaps[axis] = x - min(max(x, low[axis]), high[axis])
                if gaps[axis]:
                    least[row] = max(least[row], abs(gaps[axis]) / bandwidth[group, axis])
            if least[row] > FURTHEST:
                most[row] = np.inf
            elif least[row]:
                for axis in range(len(columns)):
                    whitened = 0.0
                    for other in range(axis + 1):
                        whitened += whitening[group, axis, other] * gaps[other]
                    most[row] += whitened * whitened
                most[row] = np.sqrt(most[row])
    return least, most


def _gaps_on_sphere(points: Points, problem: Problem) -> tuple[Floats, Floats]:
    grid, (lon, lat), distance = problem.grid, points.columns, np.zeros(points.starts[-1])
    from_middle = np.abs(wrap_longitude(lon - (grid.low[0] + grid.high[0]) / 2))
    sideways = np.maximum(from_middle - (grid.high[0] - grid.low[0]) / 2, 0)
    outside = np.flatnonzero((sideways > 0) | (lat < grid.low[1]) | (lat > grid.high[1]))
    sideways, lat = np.radians(sideways[outside]), np.radians(lat[outside])
    (south, north), ring = np.radians(grid.bounds[1]), np.cos(lat)
    nearest_lat = np.where(sideways > 0, np.arctan2(np.sin(lat), ring * np.cos(sideways)), lat)
    across = ring * np.sin(sideways / 2) ** 2
    haversines = [
        np.sin((lat - near) / 2) ** 2 + np.cos(near) * across
        for near in (south, north, np.clip(nearest_lat, south, north))
    ]
    distance[outside] = 2 * np.arcsin(np.sqrt(np.clip(np.min(haversines, axis=0), 0, 1)))
    distance /= points.per_row(np.radians(problem.bandwidth[:, 1]))
    return distance, distance
