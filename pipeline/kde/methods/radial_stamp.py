"""Kernels that do not factor, stamped point by point in flat space."""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.methods.cells import (
    FlatCells,
    cells_touched,
    flat_cells,
    padded_line,
    padded_matrices,
)
from pipeline.kde.methods.far_rows import distances_to_grid
from pipeline.kde.methods.flux import radial_tables, stamp_masses
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.profiles import value_at
from pipeline.kde.quadrature import PANEL, gauss_legendre, nodes_for_gaussian

_NEAR = 3.0  # Bandwidths from the grid. Further out, a heavy tail is smooth across every cell.


@cache
def _stamper(profile: int) -> Callable[..., None]:
    @jit(variant=profile)
    def stamp(
        columns: tuple[Floats, ...],
        weights: Floats | None,
        starts: Ints,
        slots: Ints,
        whitening: Floats,
        reach: float,
        further: Floats | None,
        cells: FlatCells,
        sums: Floats,
    ) -> None:
        """The whitening is lower triangular, so each axis's range follows from those before it."""
        origin, cell, size, marks = cells
        line = padded_line(size[2])
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            w = whitening[group]
            xx, yx, yy, zx, zy, zz = w[0, 0], w[1, 0], w[1, 1], w[2, 0], w[2, 1], w[2, 2]
            y_scale, z_scale = 1 / yy, 1 / zz
            for row in range(starts[group], starts[group + 1]):
                radius = reach
                if further is not None:
                    if further[row] < 0:
                        continue
                    radius += further[row]
                weight = 1.0 if weights is None else weights[row]
                x = columns[0][row] if len(columns) == 3 else 0.0
                y, z = columns[-2][row], columns[-1][row]
                # Short lines are quicker taken whole than trimmed to the kernel one by one.
                first, count = cells_touched(
                    z - radius * z_scale, z + radius * z_scale, origin[2], cell[2], size[2]
                )
                trim = count > 32 or zx != 0 or zy != 0
                first_i, count_i = cells_touched(
                    x - radius / xx, x + radius / xx, origin[0], cell[0], size[0]
                )
                for i in range(first_i, first_i + count_i):
                    dx = marks[0, i] - x
                    across = (xx * dx) ** 2
                    half, middle = (
                        math.sqrt(max(radius**2 - across, 0.0)) * y_scale,
                        y - yx * dx * y_scale,
                    )
                    first_j, count_j = cells_touched(
                        middle - half, middle + half, origin[1], cell[1], size[1]
                    )
                    for j in range(first_j, first_j + count_j):
                        dy = marks[1, np.uint64(j)] - y
                        base, lean = across + (yx * dx + yy * dy) ** 2, zx * dx + zy * dy
                        if trim:
                            half, middle = (
                                math.sqrt(max(radius**2 - base, 0.0)) * z_scale,
                                z - lean * z_scale,
                            )
                            first, count = cells_touched(
                                middle - half, middle + half, origin[2], cell[2], size[2]
                            )
                        at = ((slots[group] * size[0] + i) * size[1] + j) * line + (first & -8)
                        for k in range(
                            ((first & 7) + count + 7) & -8 if count else 0
                        ):  # Whole vectors.
                            u = lean + zz * (marks[2, np.uint64((first & -8) + k)] - z)
                            sums[np.uint64(at + k)] += weight * value_at(profile, base + u * u)

    return stamp


class RadialStamp(Stamp):
    padded = True

    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        self.whitening = padded_matrices(model.smoothing.whitening)

    def stamp(self, state: Floats, points: Points) -> None:
        further = distances_to_grid(points, self.model)
        if not self.model.cell_means:
            self._add_centres(state, points, further)
        elif further is None:
            self._add_masses(state, points, None)
        else:
            self._add_masses(state, points, ((further >= 0) & (further <= _NEAR)).astype(float))
            if (further > _NEAR).any():
                self._add_far_masses(state, points, np.where(further > _NEAR, further, -1.0))

    def _add_centres(self, state: Floats, points: Points, further: Floats | None) -> None:
        model = self.model
        _stamper(model.kernel.profile.index)(
            points.columns,
            points.weights,
            points.starts,
            self.slots,
            self.whitening,
            model.reach,
            further,
            flat_cells(model.grid, edges=False),
            state,
        )

    def _add_masses(self, state: Floats, points: Points, taken: Floats | None) -> None:
        model = self.model
        reach = model.reach + _NEAR * model.kernel.heavy_tailed
        stamp_masses(
            points.columns,
            points.weights,
            points.starts,
            taken,
            self.slots,
            padded_matrices(model.smoothing.matrix),
            radial_tables(model.kernel, reach, model.tolerance),
            flat_cells(model.grid, edges=True),
            padded_line(model.grid.size[-1]),
            state,
        )

    def _add_far_masses(self, state: Floats, points: Points, further: Floats) -> None:
        """Quadrature over each cell, as centre values of the rows shifted the other way."""
        model, rules = self.model, []
        places, shares = gauss_legendre(nodes_for_gaussian(PANEL, model.tolerance))
        for width, h in zip(model.grid.cell, model.smoothing.thinnest.min(axis=0), strict=True):
            panels = min(math.ceil(width / h / PANEL), 8)
            offsets = ((np.arange(panels)[:, None] + places).ravel() / panels - 0.5) * width
            rules.append(list(zip(offsets, np.tile(shares, panels) * width / panels, strict=True)))
        weights = np.exp(-model.smoothing.log_mass).repeat(np.diff(points.starts))
        weights *= 1.0 if points.weights is None else points.weights
        for node in itertools.product(*rules):
            moved = points.with_columns(
                [c - at for c, (at, _) in zip(points.columns, node, strict=True)]
            )
            share = math.prod(length for _, length in node)
            self._add_centres(state, moved.with_weights(weights * share), further)
