"""Kernels that do not factor, stamped point by point in flat space."""

import itertools
import math

import numpy as np

from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.methods.cells import (
    FlatCells,
    flat_cells,
    padded_line,
    padded_matrices,
)
from pipeline.kde.methods.far_rows import gaps_to_grid
from pipeline.kde.methods.flux import radial_tables, stamp_masses
from pipeline.kde.methods.part import Stamp
from pipeline.kde.methods.strips import strip_stamper
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.quadrature import PANEL, gauss_legendre, nodes_for_gaussian

_NEAR = 3.0  # Bandwidths from the grid. Further out, a heavy tail is smooth across every cell.


class RadialStamp(Stamp):
    padded = True
    tips: Floats | None = None

    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        self.whitening = padded_matrices(model.smoothing.whitening)
        self.reaches = np.full(len(chosen), model.reach)
        # Mirror images lie just off the grid, and uneven cells may be too wide for quadrature.
        self.near = model.reach if model.warp else _NEAR
        self.cells = flat_cells(model.marks, edges=model.cell_means)

    def stamp(self, state: Floats, points: Points) -> None:
        further = self.further(points)
        if not self.model.cell_means:
            self._add_values(state, points, further, self.cells)
        elif further is None:
            self._add_masses(state, points, None)
        else:
            far = gaps_to_grid(points, self.model)[1] > self.near
            if (near := (further >= 0) & ~far).any():
                self._add_masses(state, points, near.astype(float))
            if (further[far] >= 0).any():
                self._add_far_masses(state, points, np.where(far, further, -1.0))

    def _add_values(
        self, state: Floats, points: Points, further: Floats | None, cells: FlatCells
    ) -> None:
        model = self.model
        strip_stamper(model.kernel.profile.index, model.smoothing.correlation is not None)(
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
        model = self.model
        reach = model.reach + self.near * model.kernel.heavy_tailed
        stamp_masses(
            points.columns,
            points.weights,
            points.starts,
            taken,
            self.slots,
            padded_matrices(model.smoothing.matrix),
            radial_tables(model.kernel, reach, model.tolerance),
            self.cells,
            padded_line(model.grid.size[-1]),
            state,
        )

    def _add_far_masses(self, state: Floats, points: Points, further: Floats) -> None:
        """Quadrature over each cell: the values at one node of every cell at a time."""
        model, (origin, cell, size, edges), rules = self.model, self.cells, []
        widths = np.diff(edges, append=0.0)
        places, shares = gauss_legendre(nodes_for_gaussian(PANEL, model.tolerance))
        widest = (model.marks.widths.max(axis=0) / model.smoothing.thinnest.min(axis=0)).tolist()
        for width in [0.0] * (3 - len(widest)) + widest:
            panels = min(math.ceil(width / PANEL), 8)
            offsets = (np.arange(panels)[:, None] + places).ravel() / max(panels, 1)
            rule = zip(offsets, np.tile(shares, panels) / max(panels, 1), strict=True)
            rules.append(list(rule) or [(0.0, 1.0)])
        weights = np.exp(-model.smoothing.log_mass).repeat(np.diff(points.starts))
        weights *= 1.0 if points.weights is None else points.weights
        means = self.start()
        for node in itertools.product(*rules):
            offsets, parts = np.array(node).T
            nodes = (origin, cell, size, edges + widths * offsets[:, None])
            self._add_values(means, points.with_weights(weights * parts.prod()), further, nodes)
        volumes = means.reshape(-1, size[0], size[1], padded_line(size[2]))[..., : size[2]]
        widths = widths[self.chosen] if len(widths) > 1 else widths
        for axis in range(3 - len(widest), 3):
            volumes *= np.expand_dims(
                widths[:, axis, : size[axis]], np.delete([1, 2, 3], axis).tolist()
            )
        state += means
