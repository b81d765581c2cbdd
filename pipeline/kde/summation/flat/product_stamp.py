"""Stamp separable kernels in flat space, as products of their values along each axis."""

from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.elementary import exp_of_minus
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES, Real, load, store
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import look_up
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.kernels.kernel import mass_table
from pipeline.kde.kernels.profiles import gaussian
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import (
    FlatCells,
    centres_between,
    flat_cells,
    padded_line,
    strips_start,
    table_pieces,
    uneven_cells_touched,
)
from pipeline.kde.summation.shared.costs import cells_stamped, strips_cost
from pipeline.kde.summation.shared.far_rows import clamp_to_grid
from pipeline.kde.summation.shared.method import Stamp

_GAUSSIAN = gaussian.index


@jit(inline=True)
def share_to(table: Floats, place: float) -> float:
    """Return the mass between the centre and a signed share of the reach, from a `mass_table`."""
    share = look_up(table, abs(place)) / 2
    return share if place > 0 else -share


@jit(inline=True)
def _add_gaussian(z: Real, step: float, weight: float, sums: Floats, at: int, count: int) -> None:
    """Add a Gaussian at evenly spaced places, of which `z` are the first.

    The ratio of values a fixed distance apart is itself geometric, so past the first vector each
    costs a product and no exponential.
    """
    stride = LANES * step
    values, ratios = exp_of_minus(0.5 * z * z) * weight, exp_of_minus(stride * (z + 0.5 * stride))
    damping = exp_of_minus(stride * stride)
    for strip in range(at, at + count, LANES):
        store(sums, strip, load(sums, strip) + values)
        values, ratios = values * ratios, ratios * damping


@cache
def _stamper(profile: int) -> Callable[..., None]:
    @jit(variant=profile)
    def stamp(
        columns: tuple[Floats, ...],
        weights: Floats | None,
        starts: Ints,
        slots: Ints,
        bandwidth: Floats,
        reach: float,
        masses: Floats,
        cells: FlatCells,
        sums: Floats,
    ) -> None:
        """Add each cell's mass if the table `masses` has entries, and else its centre value."""
        origin, cell, size, all_coordinates = cells
        width, line = all_coordinates.shape[2], padded_line(size[2])
        factors, edges = np.ones((3, width)), len(masses) > 0
        even_gaussian = profile == _GAUSSIAN and len(columns) == 1 and cell[2] > 0 and not edges
        first, count = np.zeros(3, np.int64), np.ones(3, np.int64)
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            coordinates = all_coordinates[min(group, len(all_coordinates) - 1)]
            for row in range(starts[group], starts[group + 1]):
                weight = 1.0 if weights is None else weights[row]
                for axis in range(len(columns)):
                    x, h, a = columns[axis][row], bandwidth[group, axis], axis + 3 - len(columns)
                    low, high, per_h = x - reach * h, x + reach * h, 1 / h
                    if edges:
                        at, n = uneven_cells_touched(
                            low, high, origin[a], cell[a], size[a], coordinates, a, True
                        )
                        below = share_to(masses, (coordinates[a, at] - x) * (per_h / reach))
                        store(factors, a * width + (n & -LANES), load(factors, 0) * 0.0)
                        for k in range(n):
                            edge = coordinates[a, np.uint64(at + k + 1)]
                            above = share_to(masses, (edge - x) * (per_h / reach))
                            factors[a, k], below = above - below, above
                    else:
                        at, n = centres_between(
                            low, high, origin[a], cell[a], size[a], coordinates, a
                        )
                        # Far from 0, rounding leaves the cell centres unevenly spaced.
                        if even_gaussian and n > 4 * LANES and abs(x) < 1e4 * h:
                            z = (load(coordinates, a * width + at) - x) * per_h
                            start = slots[group] * line + at
                            _add_gaussian(z, cell[a] * per_h, weight, sums, start, n)
                            n = 0
                        if a == 2:
                            at, n = strips_start(at, n), n + at - strips_start(at, n)
                        for k in range(0, n, LANES):
                            z = (load(coordinates, a * width + at + k) - x) * per_h
                            store(factors, a * width + k, value_at(profile, z * z))
                    first[a], count[a] = at, n
                for i in range(count[0]):
                    plane = (slots[group] * size[0] + first[0] + i) * size[1] + first[1]
                    for k in range(0, count[2], LANES):
                        strip = load(factors, 2 * width + k) * (weight * factors[0, i])
                        at = plane * line + first[2] + k
                        for j in range(count[1]):
                            store(sums, at, load(sums, at) + strip * factors[1, j])
                            at += line

    return stamp


class ProductStamp(Stamp):
    """This stamp evaluates the kernel once along each axis, and adds the outer product."""

    padded = True

    def __init__(self, problem: Problem, chosen: Flags) -> None:
        super().__init__(problem, chosen)
        self.cells = flat_cells(problem.coordinates, edges=problem.cell_means)
        self.masses = np.empty((0, 4))
        if problem.cell_means:
            pieces = table_pieces(problem.tolerance)
            self.masses = mass_table(problem.kernel.along_axis, problem.reach, pieces)

    @classmethod
    def row_cost(cls, problem: Problem) -> Floats:
        touched = cells_stamped(problem)
        # Under a transform, rows away from the middle may reach many more cells.
        uneven = 4 if problem.transform and problem.transform.transformed else 1
        factors = 8 + touched.sum(axis=1) * (2.5 if problem.cell_means else 0.5) * uneven
        return np.asarray(factors + (strips_cost(touched, 0.6) if touched.shape[1] > 1 else 0))

    def stamp(self, state: Floats, points: Points) -> None:
        problem, points = self.problem, clamp_to_grid(points, self.problem)
        stamp = _stamper(problem.kernel.profile.index)
        rows = points.columns, points.weights, points.starts
        stamp(*rows, self.slots, problem.bandwidth, problem.reach, self.masses, self.cells, state)
