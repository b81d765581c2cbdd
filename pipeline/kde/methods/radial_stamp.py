"""Kernels that do not factor, stamped point by point in flat space."""

import itertools
import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.compiled_profiles import value_at
from pipeline.kde.jit import jit
from pipeline.kde.methods.cells import (
    FlatCells,
    flat_cells,
    marks_touched,
    padded_line,
    padded_matrices,
)
from pipeline.kde.methods.far_rows import distances_to_grid
from pipeline.kde.methods.flux import radial_tables, stamp_masses
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points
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
        origin, cell, size, all_marks = cells
        line = padded_line(size[2])
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            w, marks = whitening[group], all_marks[min(group, len(all_marks) - 1)]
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
                first, count = marks_touched(
                    z - radius * z_scale,
                    z + radius * z_scale,
                    origin[2],
                    cell[2],
                    size[2],
                    marks,
                    2,
                    False,
                )
                trim = count > 32 or zx != 0 or zy != 0
                first_i, count_i = marks_touched(
                    x - radius / xx, x + radius / xx, origin[0], cell[0], size[0], marks, 0, False
                )
                for i in range(first_i, first_i + count_i):
                    dx = marks[0, i] - x
                    across = (xx * dx) ** 2
                    half, middle = (
                        math.sqrt(max(radius**2 - across, 0.0)) * y_scale,
                        y - yx * dx * y_scale,
                    )
                    first_j, count_j = marks_touched(
                        middle - half, middle + half, origin[1], cell[1], size[1], marks, 1, False
                    )
                    for j in range(first_j, first_j + count_j):
                        dy = marks[1, np.uint64(j)] - y
                        base, lean = across + (yx * dx + yy * dy) ** 2, zx * dx + zy * dy
                        if trim:
                            half, middle = (
                                math.sqrt(max(radius**2 - base, 0.0)) * z_scale,
                                z - lean * z_scale,
                            )
                            first, count = marks_touched(
                                middle - half,
                                middle + half,
                                origin[2],
                                cell[2],
                                size[2],
                                marks,
                                2,
                                False,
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
        # Mirror images lie just off the grid, and uneven cells may be too wide for quadrature.
        self.near = model.reach if model.warp else _NEAR
        self.cells = flat_cells(model.marks, edges=model.cell_means)

    def stamp(self, state: Floats, points: Points) -> None:
        further = distances_to_grid(points, self.model)
        if not self.model.cell_means:
            self._add_values(state, points, further, self.cells)
        elif further is None:
            self._add_masses(state, points, None)
        else:
            self._add_masses(state, points, ((further >= 0) & (further <= self.near)).astype(float))
            if (further > self.near).any():
                self._add_far_masses(state, points, np.where(further > self.near, further, -1.0))

    def _add_values(
        self, state: Floats, points: Points, further: Floats | None, cells: FlatCells
    ) -> None:
        model = self.model
        _stamper(model.kernel.profile.index)(
            points.columns,
            points.weights,
            points.starts,
            self.slots,
            self.whitening,
            model.reach,
            further,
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
