"""Rows outside the grid, for a kernel whose tail never becomes negligible by itself.

The tolerance is a share of the density near the grid. An exponential heap far outside keeps the
same ratio between the two however far it is, so its stamp must reach the grid and go on from there.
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
def _draw_in(
    values: Floats, starts: Ints, ends: Floats, h: Floats, drawn: Floats, weights: Floats
) -> None:
    for group in range(len(starts) - 1):
        (low, high), per_h = ends[min(group, len(ends) - 1)], 1 / h[group]
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            drawn[row] = min(max(values[row], low), high)
            weights[row] *= exp_of_minus(abs(values[row] - drawn[row]) * per_h)


def drawn_to_grid(points: Points, problem: Problem) -> Points:
    """For a kernel that factors: from outside, a row acts as a lighter one on the grid's edge."""
    for axis in range(len(points.columns)) if problem.kernel.heavy_tailed else ():
        ends, values = problem.outermost_coordinates[axis], points.columns[axis]
        if len(values) and (values.min() < ends[:, 0].max() or values.max() > ends[:, 1].min()):
            drawn, h = np.empty(len(values)), problem.bandwidth[:, axis].copy()
            weights = np.ones(len(values)) if points.weights is None else points.weights.copy()
            _draw_in(values, points.starts, ends, h, drawn, weights)
            columns = (*points.columns[:axis], drawn, *points.columns[axis + 1 :])
            points = points.with_columns(columns).with_weights(weights)
    return points


def lattice_margin(problem: Problem) -> float:
    """How many bandwidths from the grid a lattice takes rows. A heap of a heavy tail any further
    out would drown its own faint values on the grid in rounding errors."""
    if not problem.kernel.heavy_tailed:
        return problem.reach
    if problem.grid.space.geographic:
        return 3.0  # There a mixture follows the tail only to a share of the peak.
    return min(3 + math.log(problem.tolerance / 4e-13), problem.reach + math.log(BATCH_ROWS))


def spills(problem: Problem) -> bool:
    """Whether rows that matter may lie beyond the margin."""
    if not problem.kernel.heavy_tailed:
        return False
    grid = problem.grid
    outside = np.maximum(np.maximum(grid.low - problem.low, problem.high - grid.high), 0)
    outside[:, 0] *= not grid.comes_round(0)
    with np.errstate(over="ignore"):
        distances = np.linalg.norm(outside / problem.smoothing.thinnest, axis=1)
    return bool(
        problem.images or (distances[problem.rows > 0] > 0.99 * lattice_margin(problem)).any()
    )


def within_margin(points: Points, problem: Problem) -> Flags:
    return gaps_to_grid(points, problem)[1] <= lattice_margin(problem)


def distances_to_grid(points: Points, problem: Problem) -> Floats | None:
    """How many bandwidths further than the kernel's reach each row must be stamped; negative where
    the row is negligible. None if the reach is enough."""
    if not problem.kernel.heavy_tailed:
        return None
    least, most = gaps_to_grid(points, problem)
    if not most.any():
        return None
    return _further(least, most, points.weights, points.starts, problem.reach)


@jit()
def _further(
    least: Floats, most: Floats, weights: Floats | None, starts: Ints, reach: float
) -> Floats:
    """A row is negligible beside the group's most telling one, even if all the batch is like it."""
    log_weights = np.zeros(len(most)) if weights is None else np.log(weights)
    further = np.empty(len(most))
    for group in range(len(starts) - 1):
        best = np.inf
        for row in range(starts[group], starts[group + 1]):
            best = min(best, most[row] - log_weights[row])
        best += np.log(starts[group + 1] - starts[group] + 1)
        for row in range(starts[group], starts[group + 1]):
            enough = min(best + log_weights[row], FURTHEST)
            hidden = least[row] > min(enough + reach, FURTHEST)
            further[row] = -1.0 if hidden else max(min(most[row], enough), 0.0)
    return further


def gaps_to_grid(points: Points, problem: Problem) -> tuple[Floats, Floats]:
    """In bandwidths: each row's distance or less, and its distance or more."""
    if problem.grid.space.geographic:
        return _on_sphere(points, problem)
    low, high = problem.coordinates.ends
    return _gaps(
        points.columns, points.starts, low, high, problem.bandwidth, problem.smoothing.whitening
    )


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


def _on_sphere(points: Points, problem: Problem) -> tuple[Floats, Floats]:
    grid, (lon, lat), distance = problem.grid, points.columns, np.zeros(points.starts[-1])
    from_middle = np.abs(wrap_longitude(lon - (grid.low[0] + grid.high[0]) / 2))
    sideways = np.maximum(from_middle - (grid.high[0] - grid.low[0]) / 2, 0)
    outside = np.flatnonzero((sideways > 0) | (lat < grid.low[1]) | (lat > grid.high[1]))
    sideways, lat = np.radians(sideways[outside]), np.radians(lat[outside])
    (south, north), ring = np.radians(grid.bounds[1]), np.cos(lat)
    abreast = np.where(sideways > 0, np.arctan2(np.sin(lat), ring * np.cos(sideways)), lat)
    across = ring * np.sin(sideways / 2) ** 2
    haversines = [
        np.sin((lat - near) / 2) ** 2 + np.cos(near) * across
        for near in (south, north, np.clip(abreast, south, north))
    ]
    distance[outside] = 2 * np.arcsin(np.sqrt(np.clip(np.min(haversines, axis=0), 0, 1)))
    distance /= points.per_row(np.radians(problem.bandwidth[:, 1]))
    return distance, distance
