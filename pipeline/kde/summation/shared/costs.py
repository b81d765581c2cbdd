"""Estimate the cost of the steps that several methods share, in nanoseconds of one core.

The figures were fitted roughly on one machine. They only rank methods that all meet the tolerance,
so being off by a factor of two costs time and never accuracy.
"""

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.lanes import LANES
from pipeline.kde.kernels.cubics import cubic_of
from pipeline.kde.spaces.great_circles import widest_cosine
from pipeline.kde.summation.problem import Problem

# Spreading one row, by dimension and spline order.
SPREAD: dict[int, dict[int, float]] = {
    1: {1: 1, 2: 1, 3: 1.5, 4: 1.5, 6: 2, 8: 2},
    2: {1: 2, 2: 2.5, 3: 4, 4: 4, 6: 7.5, 8: 11},
    3: {1: 3, 2: 5, 3: 10, 4: 12, 6: 38, 8: 80},
}
PER_NUMBER_HELD = 8  # Clearing and merging a state.
RADIAL_MEAN = {2: 200, 3: 900}  # A radial kernel's mass in one cell, by dimension.
TIP = 50.0  # Stamping the tip of one row's exponential.
LEAST_LATTICE_COST = 400_000  # Weighing the offers, and a lattice's fixed costs.

MAX_NODES = 1 << 24  # In one task's lattices (128 MiB), unless the grid itself is that large.
_CACHED_NODES = 4e6  # Past this the lattice leaves the cache, and spreading takes up to 3x as long.


def room_for_nodes(problem: Problem) -> float:
    """Return how many nodes each group's lattice may have."""
    return max(MAX_NODES / len(problem.rows), 2 * problem.grid.cells)


def spreading_cost(problem: Problem, storage: Floats, order: int) -> Floats:
    per_row = SPREAD[len(problem.grid.size)][order] * np.clip(storage / _CACHED_NODES, 1, 3)
    return np.asarray(problem.rows * per_row + storage * PER_NUMBER_HELD)


def vector_cost(problem: Problem) -> float:
    """Return the cost of the kernel's values at one vector of cells."""
    if cubic_of(problem.kernel.profile)[1] < 1e-12:
        return 0.7
    return 5.0 if problem.kernel.heavy_tailed else 2.5


def strips_cost(touched: Floats, per_vector: Floats | float) -> Floats:
    """Return the cost of one row's stamp over a box of so many cells."""
    strips = np.ceil(touched[:, -1] / LANES) + (touched[:, -1] > 2 * LANES)
    planes = touched[:, :-2].prod(axis=1)
    return np.asarray(8 + planes * (8 + strips * (2 + 0.85 * touched[:, -2] * per_vector)))


def cells_stamped(problem: Problem) -> Floats:
    """Return, per group and axis, how many cells one row's kernel touches."""
    stretch = [1 / typical_cosine(problem), 1] if problem.grid.space.geographic else 1
    across = 2 * (problem.reach * problem.bandwidth) * stretch / problem.typical_cell
    return np.minimum(across + 1, problem.grid.size)


def typical_cosine(problem: Problem) -> float:
    south, north = np.radians(problem.grid.bounds[1])
    return float(widest_cosine(south, north) + np.cos([south, north]).min() + 0.3) / 2.3
