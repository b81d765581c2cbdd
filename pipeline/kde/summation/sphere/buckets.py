"""Sum a compact kernel at the cell centres of the sphere, a bucket of nearby rows at a time.

The buckets of one ring of latitude all see the same centres round them. A centre that the kernel's
edge or cusp may touch is summed over every row. For the others, a crowded bucket's rows are
replaced by weights at a few Chebyshev nodes, as in a black-box multipole method (Fong and Darve,
2009).
"""

import math
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import chebyshev_nodes
from pipeline.kde.kernels.profiles import Profile
from pipeline.kde.spaces.great_circles import longitude_reach, widest_cosine
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.costs import PER_NUMBER_HELD, cells_stamped, vector_cost
from pipeline.kde.summation.shared.method import Offer
from pipeline.kde.summation.shared.spline import lagrange_pieces
from pipeline.kde.summation.sphere.bucket_loops import Buckets, add_buckets
from pipeline.kde.summation.sphere.strips import SphereStrips

_FINEST = 1e-6  # A finer tolerance would need too many nodes.
_BUCKETS_IN_REACH = 12  # About so many lie along a kernel's radius.
_WIDEST_SWEEP = 20.0  # Degrees of longitude in reach. Nearer a pole, rows are stamped.
_LEAST_ROWS = 4096  # In a group's batch; fewer are stamped.


class Interpolation(NamedTuple):
    nodes: int  # Along each side of a bucket.
    cusp: float  # Centres within so many bandwidths of a bucket's middle are summed over its rows.


@cache
def interpolation_for(profile: Profile, half_side: float, tolerance: float) -> Interpolation:
    """Return the cheapest nodes that stand for any row of a bucket, found by trial.

    The weight within reach of a centre is under ten times the peak, so each row may use a tenth of
    the tolerance.
    """
    distances, angles = np.linspace(0, 1, 65)[:, None], np.radians([0, 20, 45])
    east, north = ((distances * part(angles))[..., None, None] for part in (np.cos, np.sin))

    def kernel_from(places: Floats) -> Floats:
        return profile.shape(
            (east - half_side * places[:, None]) ** 2 + (north - half_side * places) ** 2
        )

    tried, options = np.linspace(-1, 1, 13), [(math.inf, Interpolation(1, 1.0))]
    for count in range(1, 7):
        nodes = 2 * chebyshev_nodes(count) - 1
        weights = np.vander(tried, count) @ np.array(lagrange_pieces(tuple(nodes.tolist())))
        errors = np.abs(weights @ kernel_from(nodes) @ weights.T - kernel_from(tried))
        (failing,) = (errors.max(axis=(1, 2, 3)) > tolerance / 10).nonzero()
        cusp = (failing[-1] + 1) / 64 if len(failing) else 0.0
        options.append((count**2 + 100 * cusp**2, Interpolation(count, cusp)))
    return min(options)[1]


class SphereBuckets(SphereStrips):
    """This method sums compact kernels on the sphere where the rows are many."""

    name = "ring buckets"
    batches_joined = 64

    @classmethod
    def offers(cls, problem: Problem, to_beat: Floats) -> Iterator[Offer]:
        grid, kernel = problem.grid, problem.kernel
        suited = grid.space.geographic and kernel.profile.compact and not problem.cell_means
        clear_of_itself = grid.high[0] - grid.low[0] < 360 - 3 * _WIDEST_SWEEP or grid.comes_round(
            0
        )
        if not (suited and clear_of_itself) or problem.tolerance < _FINEST:
            return
        h = np.radians(problem.bandwidth[:, 1])
        # The loops take short series for the kernel's arc, and for the sines within a bucket.
        half_side = np.radians(_cells_per_bucket(problem) * grid.cell.max() / 2)
        fits = (h**4 < 20 * problem.tolerance) & (half_side**2 < min(problem.tolerance / 3, 4e-4))
        fits &= problem.bandwidth[:, 1] > 2 * _widest_cell(problem)
        # Each batch lists the centres for each ring, and the rows must outweigh that.
        centres, rings = (
            cells_stamped(problem).prod(axis=1),
            grid.size[1] / _cells_per_bucket(problem),
        )
        per_row = 15 + centres * vector_cost(problem) / 16
        cost = problem.rows * per_row + 5 * centres * rings + grid.cells * PER_NUMBER_HELD
        fits &= problem.rows > problem.rows.sum() / 64 + _LEAST_ROWS
        yield Offer(np.where(fits, cost, np.inf), lambda chosen: [cls(problem, chosen)])

    def scan_cost(self, problem: Problem) -> Floats:
        return np.zeros(
            len(problem.rows)
        )  # Sharing the rows among more tasks would thin the buckets.

    def add(self, state: Floats, points: Points) -> None:
        problem, stamped = self.problem, []
        for group, run in points.runs():
            if not self.chosen[group]:
                continue
            if run.stop - run.start < _LEAST_ROWS:
                stamped.append(np.arange(run.start, run.stop))
                continue
            lon, lat = (column[run] for column in points.columns)
            weights = None if points.weights is None else points.weights[run]
            buckets, sums = (
                self._buckets(group),
                state.reshape(len(self.groups), -1)[self.slots[group]],
            )
            add_buckets(problem.kernel.profile, lon, lat, weights, buckets, self._precision, sums)
            if max(-lat.min(), lat.max()) > buckets.furthest:
                stamped.append(run.start + np.flatnonzero(np.abs(lat) > buckets.furthest))
        if stamped:
            super().add(state, points.take(np.concatenate(stamped)))

    @property
    def _precision(self) -> type[np.floating]:
        """Single precision is twice as fast, but would move a step, and blunts a cusp a little."""
        profile, tolerance = self.problem.kernel.profile, self.problem.tolerance
        coarse = not profile.jumps and tolerance >= (1e-4 if profile.has_cusp else 1e-5)
        return np.float32 if coarse else np.float64

    def _buckets(self, group: int) -> Buckets:
        problem, grid = self.problem, self.problem.grid
        h, side = float(problem.bandwidth[group, 1]), int(_cells_per_bucket(problem)[group])
        half_side = float(side * _widest_cell(problem) / 2 / h)
        nodes, cusp = interpolation_for(problem.kernel.profile, half_side, problem.tolerance)
        places = 2 * chebyshev_nodes(nodes) - 1
        # A ring's rows lie within a bucket's height of the furthest latitude that is taken.
        sine = min(math.sin(math.radians(h)) / math.sin(math.radians(_WIDEST_SWEEP)), 1.0)
        furthest = min(math.degrees(math.acos(sine)), 89.0) - side * grid.cell[1]
        outermost = min(np.abs(grid.bounds[1]).max() + h, max(furthest, 0.0))
        sweep = np.degrees(longitude_reach(math.radians(h), math.radians(outermost)))
        return Buckets(
            west=float(grid.low[0]),
            south=float(grid.low[1]),
            width=float(grid.cell[0]),
            height=float(grid.cell[1]),
            columns=grid.size[0],
            lines=grid.size[1],
            comes_round=grid.comes_round(0),
            side=side,
            h=h,
            cusp=float(cusp),
            furthest=float(furthest),
            columns_beyond=math.ceil(sweep / grid.cell[0]) + 1,
            lines_beyond=math.ceil(h / grid.cell[1]) + 1,
            nodes=places,
            lagrange=np.array(lagrange_pieces(tuple(places.tolist()))),
        )


def _widest_cell(problem: Problem) -> float:
    """Return the longest side of a cell, in degrees of arc, wherever a row in reach may lie."""
    grid, reach = problem.grid, 2 * problem.bandwidth[:, 1].max()
    south, north = np.radians(np.array(grid.bounds[1]) + np.array([-reach, reach]))
    return float(max(grid.cell[0] * widest_cosine(south, north), grid.cell[1]))


def _cells_per_bucket(problem: Problem) -> Floats:
    return np.maximum(
        np.round(problem.bandwidth[:, 1] / _widest_cell(problem) / _BUCKETS_IN_REACH), 1
    )
