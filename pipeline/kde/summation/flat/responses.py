"""What one row adds to the cells round it, taken from the stamps. Lengths are in cells.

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
from pipeline.kde.summation.flat.product_stamp import FlatStamp
from pipeline.kde.summation.flat.radial_stamp import RadialStamp
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.method import Stamp


def flat_stamp(problem: Problem) -> type[Stamp]:
    return FlatStamp if problem.factors else RadialStamp


def unit_problem(smoothing: Smoothing, cell_means: bool, tolerance: float) -> Problem:
    axes = smoothing.kernel.dimensions
    grid, anywhere = Grid(((0.0, 1.0),) * axes, (1,) * axes, FLAT), np.full((1, axes), np.inf)
    return Problem(
        grid, smoothing, cell_means, tolerance, np.ones(1, np.int64), -anywhere, anywhere
    )


def in_cells(problem: Problem, group: int, further: float = 0.0) -> Problem:
    """One group's kernel, on cells of width 1. It reaches so many bandwidths `further`."""
    own = problem.smoothing.of(np.array([group]))
    smoothing = replace(own, bandwidth=own.bandwidth / problem.grid.cell)
    unit = unit_problem(smoothing, problem.cell_means, problem.tolerance)
    return replace(unit, least_reach=problem.reach + further)


def cells_in_reach(unit: Problem) -> Ints:
    """To either side of a row's own."""
    return np.ceil(np.minimum(unit.reach * unit.bandwidth[0], 2.0**40)).astype(np.int64)


def window_of(
    unit: Problem,
    places: Sequence[Floats],
    first: Ints,
    last: Ints,
    stamp_of: Callable[[Problem, Flags], Stamp] | None = None,
) -> Floats:
    """Cell 0's value for a row at each of the places, along each axis, in the cells from `first`
    to `last`."""
    columns = [own.ravel() for own in np.meshgrid(*places, indexing="ij")]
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
    return by_cell.reshape([cells * len(own) for cells, own in zip(size, places, strict=True)])
