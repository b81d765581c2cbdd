"""Kernels that do not factor, stamped point by point in flat space."""

import itertools
import math

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import PANEL, gauss_legendre, nodes_for_gaussian
from pipeline.kde.summation.flat.flux import radial_tables, stamp_masses
from pipeline.kde.summation.flat.strips import strip_stamper
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import (
    FlatCells,
    flat_cells,
    padded_line,
    padded_matrices,
)
from pipeline.kde.summation.shared.costs import RADIAL_MEAN, cells_stamped, strips_cost, vector_cost
from pipeline.kde.summation.shared.far_rows import gaps_to_grid
from pipeline.kde.summation.shared.method import Stamp

_NEAR = 3.0  # Bandwidths from the grid. Further out, a heavy tail is smooth across every cell.


class RadialStamp(Stamp):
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
        if problem.cell_means:  # A row that lies within one cell costs little.
            return np.asarray(20 + RADIAL_MEAN[touched.shape[1]] * (touched.prod(axis=1) - 0.9))
        return strips_cost(touched - 1, vector_cost(problem))

    def stamp(self, state: Floats, points: Points) -> None:
        further = self.further(points)
        if not self.problem.cell_means:
            self._add_values(state, points, further, self.cells)
        elif further is None:
            self._add_masses(state, points, None)
        else:
            far = gaps_to_grid(points, self.problem)[1] > self.near
            if (near := (further >= 0) & ~far).any():
                self._add_masses(state, points, near.astype(float))
            if (further[far] >= 0).any():
                self._add_far_masses(state, points, np.where(far, further, -1.0))

    def _add_values(
        self, state: Floats, points: Points, further: Floats | None, cells: FlatCells
    ) -> None:
        problem = self.problem
        strip_stamper(problem.kernel.profile.index, problem.smoothing.correlation is not None)(
            points.columns,
            points.weights,
            points.starts,
            self.slots,
            self.whitening,
            self.reaches,
            further,
            self.tips,
            cells,
            state,
        )

    def _add_masses(self, state: Floats, points: Points, taken: Floats | None) -> None:
        problem = self.problem
        reach = problem.reach + self.near * problem.kernel.heavy_tailed
        stamp_masses(
            points.columns,
            points.weights,
            points.starts,
            taken,
            self.slots,
            padded_matrices(problem.smoothing.matrix),
            radial_tables(problem.kernel, reach, problem.tolerance),
            self.cells,
            padded_line(problem.grid.size[-1]),
            state,
        )

    def _add_far_masses(self, state: Floats, points: Points, further: Floats) -> None:
        """Quadrature over each cell: the values at one node of every cell at a time."""
        problem, (origin, cell, size, edges), rules = self.problem, self.cells, []
        widths = np.diff(edges, append=0.0)
        places, shares = gauss_legendre(nodes_for_gaussian(PANEL, problem.tolerance))
        widest = (
            problem.coordinates.widths.max(axis=0) / problem.smoothing.thinnest.min(axis=0)
        ).tolist()
        for width in [0.0] * (3 - len(widest)) + widest:
            panels = min(math.ceil(width / PANEL), 8)
            offsets = (np.arange(panels)[:, None] + places).ravel() / max(panels, 1)
            rule = zip(offsets, np.tile(shares, panels) / max(panels, 1), strict=True)
            rules.append(list(rule) or [(0.0, 1.0)])
        weights = np.exp(-problem.smoothing.log_mass).repeat(np.diff(points.starts))
        weights *= 1.0 if points.weights is None else points.weights
        means = self.start()
        for node in itertools.product(*rules):
            offsets, parts = np.array(node).T
            nodes = FlatCells(origin, cell, size, edges + widths * offsets[:, None])
            self._add_values(means, points.with_weights(weights * parts.prod()), further, nodes)
        volumes = means.reshape(-1, size[0], size[1], padded_line(size[2]))[..., : size[2]]
        widths = widths[self.chosen] if len(widths) > 1 else widths
        for axis in range(3 - len(widest), 3):
            volumes *= np.expand_dims(
                widths[:, axis, : size[axis]], np.delete([1, 2, 3], axis).tolist()
            )
        state += means
