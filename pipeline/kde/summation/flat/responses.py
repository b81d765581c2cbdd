"""Find what one row adds to the cells round it, by stamping it. Lengths are in cells.

On an even grid that depends only on the row's place within its cell. So a lattice whose nodes
repeat from cell to cell needs the responses at one cell's nodes, whatever the kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.spaces.space import FLAT
from pipeline.kde.summation.flat.product_stamp import ProductStamp
from pipeline.kde.summation.flat.radial_stamp import RadialStamp
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.method import Stamp


def flat_stamp(problem: Problem) -> type[Stamp]:
    return ProductStamp if problem.separable else RadialStamp


def unit_problem(smoothing: Smoothing, cell_means: bool, tolerance: float) -> Problem:
    """Return the problem of one row on one cell of width 1."""
    axes = smoothing.kernel.dimensions
    grid, anywhere = Grid(((0.0, 1.0),) * axes, (1,) * axes, FLAT), np.full((1, axes), np.inf)
    rows = np.ones(1, np.int64)
    return Problem(grid, smoothing, cell_means, tolerance, rows, -anywhere, anywhere)


def in_cells(problem: Problem, group: int, extra_reach: float = 0.0) -> Problem:
    """Restate one group's kernel on cells of width 1, adding `extra_reach` bandwidths of reach."""
    smoothing = problem.smoothing.of(np.array([group]))
    smoothing = replace(smoothing, bandwidth=smoothing.bandwidth / problem.grid.cell)
    unit = unit_problem(smoothing, problem.cell_means, problem.tolerance)
    return replace(unit, least_reach=problem.reach + extra_reach)


def cells_in_reach(unit: Problem) -> Ints:
    """Return how many cells the kernel reaches on either side of its row's cell."""
    return np.ceil(np.minimum(unit.reach * unit.bandwidth[0], 2.0**40)).astype(np.int64)


def window_of(
    unit: Problem,
    places: Sequence[Floats],
    first: Ints,
    last: Ints,
    stamp_of: Callable[[Problem, Flags], Stamp] | None = None,
) -> Floats:
    """Return cell 0's value for a row at each of `places`, in the cells from `first` to `last`."""
    columns = [along.ravel() for along in np.meshgrid(*places, indexing="ij")]
    rows, axes, size = len(columns[0]), len(places), (last - first + 1).tolist()
    bounds = tuple(zip((-1.0 * last).tolist(), (1.0 - first).tolist(), strict=True))
    problem = replace(unit.of(np.zeros(rows, np.int64)), grid=Grid(bounds, tuple(size), FLAT))
    stamp = (stamp_of or flat_stamp(problem))(problem, np.ones(rows, bool))  # Each row is a group.
    state, values = stamp.start(), np.zeros((rows, *size))
    stamp.stamp(state, Points.of(columns, np.arange(rows + 1)))
    for job in stamp.jobs(state, problem, values):
        job()
    values = np.flip(values.reshape(*map(len, places), *size), tuple(range(axes, 2 * axes)))
    by_cell = values.transpose([k + shift for k in range(axes) for shift in (axes, 0)])
    return by_cell.reshape([cells * len(along) for cells, along in zip(size, places, strict=True)])
