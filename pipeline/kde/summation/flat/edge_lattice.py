"""Sum a compact radial kernel at cell centres, in two columns, where rows crowd the cells.

Seen from the rows in one cell, the kernel is smooth at every centre but those near its edge or its
tip. The smooth part comes from a few Lagrange nodes in each cell. The other centres are a short
list, the same for every cell, over which the cell's rows are summed exactly and stored just once.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.elementary import polynomial
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES, if_below, load, store
from pipeline.kde.compiled.simd import add_row, polynomials_at, prefetch
from pipeline.kde.core.points import BATCH_ROWS, Points, order_by_label
from pipeline.kde.core.quadrature import chebyshev_nodes
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.summation.flat.edge_centres import EdgeCentres
from pipeline.kde.summation.flat.piecewise import nodes_needed
from pipeline.kde.summation.flat.repeating import RepeatingLattice, cells_spanned, repeating_cost
from pipeline.kde.summation.flat.responses import cells_in_reach, in_cells, window_of
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.correlation import add_correlation
from pipeline.kde.summation.shared.lattice import Layout
from pipeline.kde.summation.shared.method import Offer
from pipeline.kde.summation.shared.spline import lagrange_pieces


@jit()
def _locate(
    columns: tuple[Floats, ...], low: Floats, cell: Floats, first: Ints, cells: Ints
) -> tuple[Ints, Floats]:
    """Return each row's cell on the lattice, or -1, and its place in that cell."""
    labels, shares = np.zeros(len(columns[0]), np.int64), np.empty((2, len(columns[0])))
    for axis, values in enumerate(columns):
        origin, per_cell, start, length = low[axis], 1 / cell[axis], first[axis], cells[axis]
        for row in range(len(values)):
            along = (values[row] - origin) * per_cell
            index, shares[axis, row] = np.floor(along) - start, along - np.floor(along)
            inside = (index >= 0) & (index < length) & (labels[row] >= 0)
            labels[row] = labels[row] * length + int(index if inside else 0.0) if inside else -1
    return labels, shares


@cache
def _adder(profile: int, edge: float, count: int) -> Callable[..., None]:
    stencil = lagrange_pieces(tuple(chebyshev_nodes(count)))

    @jit(variant=f"{profile}_{count}")
    def add(
        shares: Floats,
        weights: Floats | None,
        order: Ints,
        starts: Ints,
        width: int,
        whitening: Floats,
        centres: Floats,
        on_cubic: int,
        cubic: tuple[float, ...],
        offsets: Ints,
        line: int,
        nodes: Floats,
        sums: Floats,
    ) -> None:
        yy, zy, zz = whitening[0, 0], whitening[1, 0], whitening[1, 1]
        totals, length = centres[2], centres.shape[1]
        for cell in range(len(starts) - 1):
            if starts[cell] == starts[cell + 1]:
                continue
            i, j = divmod(cell, width)
            for k in range(starts[cell], starts[cell + 1]):
                row, ahead = np.uint64(order[np.uint64(k)]), order[min(k + 4, len(order) - 1)]
                prefetch(shares, ahead)
                prefetch(shares, shares.shape[1] + ahead)
                y, z = shares[0, row], shares[1, row]
                weight = 1.0 if weights is None else weights[row]
                across, along = polynomials_at(stencil, y), polynomials_at(stencil, z)
                for a in range(count):
                    add_row(nodes, ((i * count + a) * width + j) * count, along, weight * across[a])
                y, z = yy * y, zy * y + zz * z
                for at in range(0, on_cubic, LANES):
                    u, v = load(centres, at) - y, load(centres, length + at) - z
                    inside = 1.0 - u * u - v * v
                    values = if_below(1 - edge, inside, polynomial(cubic, inside), 0.0)
                    store(totals, at, load(totals, at) + values * weight)
                for at in range(on_cubic, length, LANES):
                    u, v = load(centres, at) - y, load(centres, length + at) - z
                    store(totals, at, load(totals, at) + value_at(profile, u * u + v * v) * weight)
            for k, offset in enumerate(offsets):
                sums[np.uint64(i * line + j + offset)] += totals[k]
            totals[:] = 0.0

    return add


def _edge_cost(problem: Problem) -> Floats:
    """Return the cost of the exact sums on the kernel's edge, which are stored once per cell."""
    listed = 4.5 * (problem.bandwidth / problem.grid.cell).sum(axis=1)
    listed += 200 if problem.kernel.profile.has_cusp else 0
    looked_at = (problem.rows.sum() / (4 * BATCH_ROWS) + 2) * problem.grid.cells  # Per long batch.
    stored = np.minimum(problem.rows, looked_at / 6) * (10 + 0.5 * listed) + 5 * looked_at
    return np.asarray(problem.rows * (28 + 0.09 * listed) + stored)


class EdgeLattice(RepeatingLattice):
    """The state holds the lattices, and then each group's exact sums on all cells in reach."""

    name = "rim lattice"  # The rim is the kernel's edge.
    batches_joined = 8

    @classmethod
    def offers(cls, problem: Problem, to_beat: Floats) -> Iterator[Offer]:
        """Offer the nodes that suit the profile along a radius. Across one, a point needs more."""
        profile, grid = problem.kernel.profile, problem.grid
        centres_of_discs = len(grid.size) == 2 and not (problem.cell_means or problem.separable)
        if not (cls.may_serve(problem) and profile.compact and centres_of_discs):
            return
        needed, (_, cells) = nodes_needed(problem), cells_spanned(problem, problem.reach)
        if profile.has_cusp:
            needed = np.maximum(needed, 4 if problem.tolerance < 1e-4 else 3)
        needed[(problem.reach * problem.bandwidth > grid.high - grid.low).any(axis=1)] = np.inf

        def offer(count: int) -> Offer:
            cost = repeating_cost(problem, cells, np.full(cells.shape, count), count)
            cost = np.where(needed == count, cost + _edge_cost(problem), np.inf)
            return Offer(cost, lambda chosen: [cls(problem, chosen, count)])

        yield from map(offer, np.unique(needed[needed <= 4]).astype(int).tolist())

    def scan_cost(self, problem: Problem) -> Floats:
        return _edge_cost(problem)

    def __init__(self, problem: Problem, chosen: Flags, count: int) -> None:
        spans = np.where(chosen[:, None], cells_spanned(problem, problem.reach), 1)
        self.first, self.cells = spans.astype(np.int64)
        high = (self.cells - 1.0) * count
        super().__init__(problem, Layout(0 * high, high, np.ones(high.shape)), count, chosen)
        self.per_cell, self.node_0 = np.full(high.shape, count), self.first * count
        self.lists: dict[int, EdgeCentres] = {}
        self.sums_at: dict[int, slice] = {}
        for group in np.flatnonzero(chosen).tolist():
            self.lists[group] = EdgeCentres.of(in_cells(problem, group), count)
            self.sums_at[group] = slice(self.size, self.size + math.prod(self._shape(group)))
            self.size = self.sums_at[group].stop

    def _shape(self, group: int) -> tuple[int, ...]:
        return tuple((self.cells[group] + self.lists[group].rough.shape - 1).tolist())

    def add(self, state: Floats, points: Points) -> None:
        for group, run in points.runs():
            if self.chosen[group]:
                self._add(state, points.between(run.start, run.stop), group)

    def _add(self, state: Floats, points: Points, group: int) -> None:
        grid, profile = self.problem.grid, self.problem.kernel.profile
        listed, cells, line = self.lists[group], self.cells[group], self._shape(group)[1]
        labels, shares = _locate(points.columns, grid.low, grid.cell, self.first[group], cells)
        rows = shares, points.weights, *order_by_label(labels, cells.prod())
        whitening = self.problem.smoothing.whitening[group] * grid.cell
        offsets = listed.places[0] * line + listed.places[1]
        centres = listed.with_totals(), listed.on_cubic, listed.cubic, offsets
        nodes, sums = state[self.first_node[group] :], state[self.sums_at[group]]
        add = _adder(profile.index, profile.edge, self.order)
        add(*rows, cells[1], whitening, *centres, line, nodes, sums)

    def window(self, unit: Problem, group: int, first: Ints, last: Ints) -> tuple[Floats, int]:
        reach, count = cells_in_reach(unit), self.order
        rough = self.lists[group].rough[tuple(map(slice, first + reach, last + reach + 1))]
        window = window_of(unit, [chebyshev_nodes(count)] * 2, first, last)
        return window * ~rough.repeat(count, 0).repeat(count, 1), 0

    def convolve(
        self, state: Floats, problem: Problem, group: int, band: slice, out: Floats
    ) -> None:
        super().convolve(state, problem, group, band, out)
        sums = state[self.sums_at[group]].reshape(self._shape(group))
        start = np.array(self.lists[group].rough.shape) // 2 - self.first[group] + [band.start, 0]
        peak = np.exp(-problem.smoothing.log_mass[group]).reshape(1, 1)
        add_correlation(sums, peak, np.ones(2, np.int64), start, out[band])
