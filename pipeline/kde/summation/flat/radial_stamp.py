"""Stamp kernels that are not separable, in flat space."""

import itertools
import math

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import PANEL, gauss_legendre, nodes_for_gaussian
from pipeline.kde.summation.flat.corner_masses import add_corner_masses, has_corner_form
from pipeline.kde.summation.flat.flux import radial_tables, stamp_masses
from pipeline.kde.summation.flat.strips import strip_stamper
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import FlatCells, flat_cells, padded_line, padded_matrices
from pipeline.kde.summation.shared.costs import RADIAL_MEAN, cells_stamped, strips_cost, vector_cost
from pipeline.kde.summation.shared.far_rows import gaps_to_grid
from pipeline.kde.summation.shared.method import Stamp

_NEAR = 3.0  # Bandwidths from the grid. Further out, a heavy tail is smooth across every cell.


class RadialStamp(Stamp):
    """This stamp adds a radial kernel's values at cell centres, or its exact masses in cells."""

    padded = True
    tips: Floats | None = None

    def __init__(self, problem: Problem, chosen: Flags) -> None:
        super().__init__(problem, chosen)
        self.whitening = padded_matrices(problem.smoothing.whitening)
        self.reaches = np.full(len(chosen), problem.reach)
        # Mirror images lie just off the grid, and uneven cells may be too wide for quadrature.
        self.near = problem.reach if problem.transform else _NEAR
        self.cells = flat_cells(problem.coordinates, edges=problem.cell_means)

    @classmethod
    def row_cost(cls, problem: Problem) -> Floats:
        touched = cells_stamped(problem)
        if problem.cell_means and has_corner_form(problem):
            per_corner = 5.0 if problem.kernel.profile.has_cusp else 1.0
            return np.asarray(30 + 20 * touched.sum(axis=1) + per_corner * touched.prod(axis=1))
        if problem.cell_means:  # A row that lies within one cell costs little.
            return np.asarray(20 + RADIAL_MEAN[touched.shape[1]] * (touched.prod(axis=1) - 0.9))
        return strips_cost(touched - 1, vector_cost(problem))

    def stamp(self, state: Floats, points: Points) -> None:
        extra_reach = self.extra_reach(points)
        if not self.problem.cell_means:
            self._add_values(state, points, extra_reach, self.cells)
        elif extra_reach is None:
            rows, line = np.ones(points.starts[-1]), padded_line(self.problem.grid.size[-1])
            left = add_corner_masses(
                self.problem, points, rows, self.slots, self.cells, line, state
            )
            if left.any():
                self._add_masses(state, points, left)
        else:
            far = gaps_to_grid(points, self.problem)[1] > self.near
            if (near := (extra_reach >= 0) & ~far).any():
                self._add_masses(state, points, near.astype(float))
            if (extra_reach[far] >= 0).any():
                self._add_far_masses(state, points, np.where(far, extra_reach, -1.0))

    def _add_values(
        self, state: Floats, points: Points, extra_reach: Floats | None, cells: FlatCells
    ) -> None:
        smoothing = self.problem.smoothing
        stamp = strip_stamper(smoothing.kernel.profile.index, smoothing.correlation is not None)
        rows = points.columns, points.weights, points.starts
        stamp(*rows, self.slots, self.whitening, self.reaches, extra_reach, self.tips, cells, state)

    def _add_masses(self, state: Floats, points: Points, taken: Floats) -> None:
        problem = self.problem
        reach = problem.reach + (self.near if problem.kernel.heavy_tailed else 0.0)
        tables = radial_tables(problem.kernel, reach, problem.tolerance)
        matrices = padded_matrices(problem.smoothing.matrix)
        line = padded_line(problem.grid.size[-1])
        rows = points.columns, points.weights, points.starts
        stamp_masses(*rows, taken, self.slots, matrices, tables, self.cells, line, state)

    def _add_far_masses(self, state: Floats, points: Points, extra_reach: Floats) -> None:
        """Integrate over the cells by quadrature, taking one node of every cell at a time."""
        problem, rules = self.problem, []
        origin, cell, size, edges = self.cells
        widths = np.diff(edges, append=0.0)
        places, shares = gauss_legendre(nodes_for_gaussian(PANEL, problem.tolerance))
        widest = problem.coordinates.widths.max(axis=0) / problem.smoothing.narrowest.min(axis=0)
        for width in [0.0] * (3 - len(widest)) + widest.tolist():
            panels = min(math.ceil(width / PANEL), 8)
            offsets = (np.arange(panels)[:, None] + places).ravel() / max(panels, 1)
            rule = zip(offsets, np.tile(shares, panels) / max(panels, 1), strict=True)
            rules.append(list(rule) or [(0.0, 1.0)])
        weights = np.exp(-problem.smoothing.log_mass).repeat(np.diff(points.starts))
        weights *= 1.0 if points.weights is None else points.weights
        means = self.start()
        for node in itertools.product(*rules):
            offsets, factors = np.array(node).T
            nodes = FlatCells(origin, cell, size, edges + widths * offsets[:, None])
            self._add_values(
                means, points.with_weights(weights * factors.prod()), extra_reach, nodes
            )
        volumes = means.reshape(-1, size[0], size[1], padded_line(size[2]))[..., : size[2]]
        widths = widths[self.chosen] if len(widths) > 1 else widths
        for axis in range(3 - len(widest), 3):
            other_axes = np.delete([1, 2, 3], axis).tolist()
            volumes *= np.expand_dims(widths[:, axis, : size[axis]], other_axes)
        state += means
