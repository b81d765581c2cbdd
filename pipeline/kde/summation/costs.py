"""What each method costs, in nanoseconds of one core, per group.

The figures were fitted roughly on one machine. They only rank methods that all meet the tolerance,
so being off by a factor of two costs time and never accuracy.
"""

from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.lanes import LANES
from pipeline.kde.core.points import BATCH_ROWS
from pipeline.kde.core.quadrature import PANEL, nodes_for_corners, nodes_for_gaussian
from pipeline.kde.spaces.great_circles import widest_cosine
from pipeline.kde.summation.flat.rim_lattice import RimLattice
from pipeline.kde.summation.flat.sweep import Sweep, cubic_of
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.correlation import correlation_costs
from pipeline.kde.summation.shared.lattice import Lattice, Layout
from pipeline.kde.summation.shared.method import Method
from pipeline.kde.summation.sphere.mixture import Component
from pipeline.kde.summation.sphere.nearly_flat import nearly_flat

# Spreading one row, by dimension and spline order.
_SPREAD: dict[int, dict[int, float]] = {
    1: {1: 1, 2: 1, 3: 1.5, 4: 1.5, 6: 2, 8: 2},
    2: {1: 2, 2: 2.5, 3: 4, 4: 4, 6: 7.5, 8: 11},
    3: {1: 3, 2: 5, 3: 10, 4: 12, 6: 38, 8: 80},
}
_CACHED_NODES = 4e6  # Past this the lattice leaves the cache, and spreading takes up to 3x as long.
_PER_NUMBER_HELD = 8  # Clearing and merging a state.
_ERF = 12
_TIP = 50.0
_MEANS = {2: 200, 3: 900}  # A radial kernel's mass in one cell, by dimension.

MAX_NODES = 1 << 24  # In one task's lattices (128 MiB), unless the grid itself is that large.
LEAST_LATTICE_COST = 400_000  # Weighing the options, and a lattice's fixed costs.


def _spreading_cost(problem: Problem, storage: Floats, order: int) -> Floats:
    each = _SPREAD[len(problem.grid.size)][order] * np.clip(storage / _CACHED_NODES, 1, 3)
    return np.asarray(problem.rows * each + storage * _PER_NUMBER_HELD)


def repeating_cost(problem: Problem, cells: Floats, per_cell: Floats | Ints, order: int) -> Floats:
    """Of a lattice that spans so many cells, with so many nodes to each."""
    size = np.array(problem.grid.size)
    reached = np.minimum(
        2 * problem.reach * problem.bandwidth / problem.grid.cell + 3, cells + size
    )
    results, window = np.minimum(cells + reached, size), reached * per_cell
    sliding = np.minimum(*correlation_costs(results, window, per_cell.astype(np.float64)))
    stamping = (
        _MEANS[len(size)] if problem.cell_means and not problem.factors else 20
    ) * window.prod(1)
    spreading = _spreading_cost(problem, (cells * per_cell).prod(axis=1), order)
    return np.asarray(spreading + sliding + stamping + 2 * LEAST_LATTICE_COST)


def _vector_cost(problem: Problem) -> float:
    profile = problem.kernel.profile
    return 0.7 if cubic_of(profile)[1] < 1e-12 else 2.5 + 2.5 * problem.kernel.heavy_tailed


def _strips_cost(touched: Floats, per_vector: Floats | float) -> Floats:
    """Of one row's stamp, over a box of so many cells."""
    strips = np.ceil(touched[:, -1] / LANES) + (touched[:, -1] > 2 * LANES)
    planes = touched[:, :-2].prod(axis=1)
    return np.asarray(8 + planes * (8 + strips * (2 + 0.85 * touched[:, -2] * per_vector)))


def tip_cost(problem: Problem, radius: Floats) -> Floats:
    touched = np.minimum(
        2 * radius[:, None] * problem.bandwidth / problem.grid.cell, problem.grid.size
    )
    return problem.rows * _strips_cost(touched, 3.5) + problem.grid.cells * _PER_NUMBER_HELD


def rim_cost(problem: Problem) -> Floats:
    """Of the exact sums round a kernel's rim. The rows of one cell store theirs together."""
    listed = (
        4.5 * (problem.bandwidth / problem.grid.cell).sum(axis=1)
        + 200 * problem.kernel.profile.pointed
    )
    looked_at = (
        problem.rows.sum() / (4 * BATCH_ROWS) + 2
    ) * problem.grid.cells  # In each long batch.
    stored = np.minimum(problem.rows, looked_at / 6) * (10 + 0.5 * listed) + 5 * looked_at
    return np.asarray(problem.rows * (28 + 0.09 * listed) + stored)


def lattice_cost(problem: Problem, layout: Layout, order: int, detail: Floats) -> Floats:
    """`detail` is the width, in degrees, of the finest feature of a kernel on the sphere."""
    size, cell, nodes = np.array(problem.grid.size), problem.typical_cell, layout.intervals + order
    cost = _spreading_cost(problem, layout.storage(order), order)
    span = 2 * problem.reach * problem.bandwidth + cell * problem.cell_means
    if problem.grid.space.geographic:
        rings = np.minimum(span[:, 1] / layout.step[:, 0], nodes[:, 0]) + 4 * order
        modes = 1.2 * nodes[:, 1] * layout.step[:, 1] / detail * _typical_cosine(problem)
        samples = 18 * np.minimum(problem.bandwidth[:, 1], 24) / detail
        places = np.maximum(2, 2.5 * cell[1] / detail) if problem.cell_means else 1
        per_ring = samples * (rings * (6 * places + 0.06 * modes) + modes) + 12 * (modes + size[0])
        return np.asarray(cost + size[1] * (per_ring + 10_000) + 500_000)
    if problem.smoothing.correlation is not None:
        nodes = nodes + span / layout.step
        cost = cost + 30 * nodes.prod(axis=1)
    band = np.minimum(span / layout.step, nodes)
    for axis in range(len(size)):
        others = size[:axis].prod() * nodes[:, axis + 1 :].prod(axis=1)
        weights = (band[:, axis] + 4 * order) * (_ERF if problem.cell_means else 3)
        cost = cost + size[axis] * (weights + 0.2 * band[:, axis] * others) + 30_000
    return np.asarray(cost)


def stamp_cost(
    problem: Problem, reach: Floats | None = None, panel: Floats | None = None
) -> Floats:
    """Of the problem's kernel, or of the antipode's stamp if its `reach` and `panel` are given."""
    grid = problem.grid
    reach = problem.reach * problem.bandwidth if reach is None else reach
    stretch = [1 / _typical_cosine(problem), 1] if grid.space.geographic else 1
    touched = np.minimum(2 * reach * stretch / problem.typical_cell + 1, grid.size)
    held = grid.cells * _PER_NUMBER_HELD
    if not grid.space.geographic:
        if not problem.factors:
            each = _strips_cost(touched - 1, _vector_cost(problem))
            if problem.cell_means:  # A row that lies within one cell costs little.
                each = 20 + _MEANS[len(grid.size)] * (touched.prod(axis=1) - 0.9)
            return problem.rows * each + held
        # Under a transform, rows away from the middle may reach many more cells.
        uneven = 4 if problem.transform and problem.transform.transformed else 1
        each = 8 + touched.sum(axis=1) * (2.5 if problem.cell_means else 0.5) * uneven
        each += _strips_cost(touched, 0.6) if len(grid.size) > 1 else 0
        return np.asarray(problem.rows * each + held)
    # A Gaussian's values come at the end of a long chain of steps, which a long arc doubles.
    chained = problem.kernel.is_gaussian * np.where(reach[:, -1] < 5, 6, 15)
    each = 25 + _strips_cost(touched - 1, 1.6 + _vector_cost(problem) + chained)
    if panel is not None:
        each = 60 + 15 * touched.sum(axis=1) + 3 * touched.prod(axis=1)
    if problem.cell_means:
        h = problem.bandwidth[:, 1]
        panels = 2 * reach[:, -1] / (PANEL * h if panel is None else panel) + 1
        gaussian, rule = (
            problem.kernel.is_gaussian,
            nodes_for_gaussian(PANEL, problem.tolerance / 4),
        )
        nodes = (touched + panels[:, None]) * (
            rule if gaussian else nodes_for_corners(problem.tolerance)
        )
        flat = (np.radians(h) < nearly_flat(problem.tolerance) * 0.4) & (panel is None) & gaussian
        each = np.where(
            flat, 30 + 6 * touched.sum(axis=1) + touched.prod(axis=1), 3 * nodes.prod(axis=1)
        )
    return np.asarray(problem.rows * each + held)


def scan_cost(part: Method, problem: Problem) -> float:
    """Of adding the rows, for all of the part's groups together."""
    if isinstance(part, Component):
        return scan_cost(part.part, part.problem)
    each: Any
    if isinstance(part, RimLattice):
        each = rim_cost(problem)
    elif isinstance(part, Lattice):
        each = problem.rows * _SPREAD[len(problem.grid.size)][part.order]
    elif part.near_only:
        each = problem.rows * _TIP
    else:
        each = sweep_cost(problem) if isinstance(part, Sweep) else stamp_cost(problem)
    return float(each[part.chosen].sum()) * (not part.far_only)


def _typical_cosine(problem: Problem) -> float:
    south, north = np.radians(problem.grid.bounds[1])
    return float(widest_cosine(south, north) + np.cos([south, north]).min() + 0.3) / 2.3


def pairs_cost(rows: Ints, queries: Floats, axes: int) -> Floats:
    """Exact scores, before any rows are skipped."""
    return rows * queries * (0.3 + 0.1 * axes)


def spline_cost(rows: Ints, queries: Floats, layout: Layout, order: int) -> Floats:
    axes = layout.low.shape[1]
    with np.errstate(over="ignore"):
        convolving = layout.storage(order) * (_PER_NUMBER_HELD + 15 * axes)
    return (rows + queries) * _SPREAD[axes][order] + convolving + LEAST_LATTICE_COST


def sweep_cost(problem: Problem) -> Floats:
    size, reach = np.array(problem.grid.size), 2 * problem.bandwidth / problem.grid.cell + 1
    lines = np.minimum(reach, size)[:, :-1].prod(axis=1)
    batches = problem.rows.sum() / BATCH_ROWS + 1
    swept = (
        np.minimum(problem.rows * lines, batches * size[:-1].prod()) * 2 * (size[-1] + reach[:, -1])
    )
    return problem.rows * (20 + 2.5 * lines) + 2 * swept + problem.grid.cells * _PER_NUMBER_HELD


def map_cost(problem: Problem) -> float:
    """A map at the finest tolerance, and its spline."""
    return float(
        problem.rows.sum() * _SPREAD[2][8] + len(problem.rows) * (problem.grid.cells * 80 + 2e7)
    )
