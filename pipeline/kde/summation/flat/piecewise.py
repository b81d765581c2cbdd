"""Sum separable kernels that have corners, at a constant cost for each row.

As a row moves through a cell, the cells' values are smooth until the kernel's centre or one of its
ends crosses a cell's centre (for cell means, its edge). That cuts every cell into the same few
pieces. Within a piece, Lagrange's weights move the row onto a few nodes, with no error at all if
the kernel is a polynomial.
"""

import math
from collections.abc import Iterator
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import chebyshev_nodes
from pipeline.kde.kernels.profiles import Profile
from pipeline.kde.summation.flat.repeating import RepeatingLattice, cells_spanned, repeating_cost
from pipeline.kde.summation.flat.responses import window_of
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.far_rows import clamp_to_grid
from pipeline.kde.summation.shared.lattice import SPLINE_SHARE, Layout
from pipeline.kde.summation.shared.method import Offer
from pipeline.kde.summation.shared.spline import lagrange_pieces

NODE_COUNTS = (1, 2, 3, 4, 8)  # In a piece, along each axis.
_PIECE_WIDTH = 0.5  # A piece fills this much of a lattice interval, so rounding never leaves it.


def pieces_per_cell(profile: Profile) -> int:
    return 2 * profile.compact + profile.has_cusp


@cache
def _derivative_bounds(profile: Profile) -> Floats:
    """Return the greatest magnitude of each of the profile's derivatives, from the 0th."""
    end = min(profile.support, 1.0)
    series = np.polynomial.Chebyshev.interpolate(lambda r: np.exp(profile.log_at(r)), 16, [0, end])
    series = series.trim(1e-13)
    ends = np.linspace(0, end, 9)
    return np.array([np.abs(series.deriv(k)(ends)).max() for k in range(max(NODE_COUNTS) + 1)])


def nodes_needed(problem: Problem) -> Floats:
    """Return per group the fewest of `NODE_COUNTS` that meet the tolerance, or else infinity."""
    profile, cell = problem.kernel.profile, problem.grid.cell / problem.bandwidth
    bounds, length = _derivative_bounds(profile), np.minimum(cell, min(2 * profile.support, 100))
    needed = np.full(len(cell), np.inf)
    for count in reversed(NODE_COUNTS):
        # A mean's slope is the difference of two values, and its peak is at least a half.
        slope = 4 * bounds[count - 1] / np.minimum(cell, 1) / 10
        slope = slope if problem.cell_means else bounds[count]
        error = 2 * (length / 4) ** count / math.factorial(count) * slope  # At Chebyshev's nodes.
        needed[error.sum(axis=1) < SPLINE_SHARE * problem.tolerance / 4] = count
    return needed


def pieces_spanned(problem: Problem) -> tuple[Floats, Floats]:
    """Return `cells_spanned` for this lattice, which clamps a heavy tail's rows to the grid."""
    return cells_spanned(problem, 0.0 if problem.kernel.heavy_tailed else problem.reach)


@jit()
def _place(
    values: Floats, starts: Ints, origin: float, cell: float, cuts: Floats, pieces: int, stride: int
) -> Floats:
    """Return each row's place on the lattice. Per group, `cuts` holds the lattice's first cell, its
    cells' shift from `origin`, where their second and third pieces start, and the three scales."""
    places, per_cell = np.empty(len(values)), 1 / cell
    for group in range(len(starts) - 1):
        first_cell, shift, second, third, a, b, c = cuts[group]
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            along = (values[row] - origin) * per_cell - shift
            share = along - np.floor(along)
            within = stride + (share - second) * b if share >= second else share * a
            within = 2 * stride + (share - third) * c if share >= third else within
            places[row] = (np.floor(along) - first_cell) * (pieces * stride) + within
    return places


class PiecewiseLattice(RepeatingLattice):
    """This lattice has Chebyshev nodes in each piece of a cell over which the kernel is smooth."""

    name = "piecewise lattice"
    overhang = 2

    @classmethod
    def offers(cls, problem: Problem, to_beat: Floats) -> Iterator[Offer]:
        """Yield an offer for each number of nodes that some group needs."""
        if not (cls.may_serve(problem) and problem.separable):
            return
        needed, (_, cells) = nodes_needed(problem), pieces_spanned(problem)

        def offer(count: int) -> Offer:
            per_cell = np.full(cells.shape, pieces_per_cell(problem.kernel.profile) * count)
            cost = repeating_cost(problem, cells, per_cell, count)
            cost[needed != count] = np.inf
            return Offer(cost, lambda chosen: [cls(problem, chosen, count)])

        yield from map(offer, np.unique(needed[np.isfinite(needed)]).astype(int).tolist())

    def __init__(self, problem: Problem, chosen: Flags, count: int) -> None:
        profile, axes = problem.kernel.profile, len(problem.grid.size)
        self.pieces, self.stride = pieces_per_cell(profile), count if axes > 1 else 1
        self.offset = 0.0 if problem.cell_means else 0.5  # Of a cell's edge or centre, in cells.
        end = math.sqrt(profile.edge) * problem.bandwidth / problem.grid.cell
        corners = np.stack([end, -end, 0 * end] if profile.compact else [np.zeros(end.shape)], -1)
        corners = np.sort(corners[..., : self.pieces] % 1)
        self.ends = np.concatenate([corners, corners[..., :1] + 1], axis=-1)  # Of the pieces.

        first, cells = (np.where(chosen[:, None], span, 0) for span in pieces_spanned(problem))
        first, cells = first - self.overhang, cells + self.overhang
        cuts = np.full((*first.shape, 7), 2.0)  # No row reaches an unused piece.
        cuts[..., 0], cuts[..., 1] = first, corners[..., 0]
        cuts[..., 2 : self.pieces + 1] = corners[..., 1:] - corners[..., :1]
        cuts[..., 4 : self.pieces + 4] = _PIECE_WIDTH / np.maximum(np.diff(self.ends), 1e-15)
        self.cuts = cuts.transpose(1, 0, 2).copy()

        high = (cells * self.pieces - 1) * self.stride
        super().__init__(problem, Layout(0 * high, high, np.ones(high.shape)), count, chosen)
        self.stencil = lagrange_pieces(tuple(_PIECE_WIDTH * chebyshev_nodes(count)))
        self.per_cell = np.full(high.shape, self.pieces * count)
        self.node_0 = first.astype(np.int64) * self.per_cell

    def add(self, state: Floats, points: Points) -> None:
        points, grid = clamp_to_grid(points, self.problem), self.problem.grid
        origins = grid.low + self.offset * grid.cell
        places = [
            _place(values, points.starts, origins[k], grid.cell[k], cuts, self.pieces, self.stride)
            for k, (values, cuts) in enumerate(zip(points.columns, self.cuts, strict=True))
        ]
        super().add(state, points.with_columns(places))

    def nodes(self, state: Floats, group: int) -> Floats:
        if self.intervals.shape[1] > 1:
            return super().nodes(state, group)
        return state[self.first_node[group] :][: self.intervals[group, 0] * self.order]

    def window(self, unit: Problem, group: int, first: Ints, last: Ints) -> tuple[Floats, int]:
        nodes, ends = chebyshev_nodes(self.order), self.ends[group, :, :, None]
        by_piece = self.offset + ends[:, :-1] + np.diff(ends, axis=1) * nodes
        places = [along_axis.ravel() for along_axis in by_piece]
        return window_of(unit, places, first, last), 0
