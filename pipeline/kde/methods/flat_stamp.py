"""Kernels that factor, stamped point by point in flat space."""

from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.compiled_profiles import value_at
from pipeline.kde.elementary import exp_of_minus
from pipeline.kde.jit import jit
from pipeline.kde.kernel import mass_table
from pipeline.kde.methods.cells import FlatCells, flat_cells, marks_touched, table_pieces
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.profiles import gaussian
from pipeline.kde.quadrature import look_up
from pipeline.kde.simd import add_progression, plus_row

_GAUSSIAN = gaussian.index
_LANES = 8
_ZEROS = (0.0,) * _LANES


@jit(inline=True)
def share_to(table: Floats, place: float) -> float:
    """The mass between the centre and a signed share of the reach, from a `mass_table`."""
    share = look_up(table, abs(place)) / 2
    return share if place > 0 else -share


@jit(inline=True)
def _add_long_bell(
    first: float, step: float, count: int, weight: float, sums: Floats, at: int, scratch: Floats
) -> int:
    """Add a Gaussian at evenly spaced places, and return how many: all but the last few.

    The ratio of values a fixed distance apart is itself geometric, so past the first vector each
    costs a product and no exponential.
    """
    stride = _LANES * step
    for k in range(len(scratch)):
        z = first + (k & (_LANES - 1)) * step
        scratch[k] = exp_of_minus(0.5 * z * z if k < _LANES else stride * (z + 0.5 * stride))
    values, ratios = plus_row(_ZEROS, scratch, 0, weight), plus_row(_ZEROS, scratch, _LANES, 1.0)
    add_progression(sums, at, count // _LANES, values, ratios, exp_of_minus(stride * stride))
    return count & -_LANES


@cache
def _stamper(profile: int, heavy_tailed: bool) -> Callable[..., None]:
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
        """With a table of masses the sums are of each cell's mass; with none, of centre values."""
        origin, cell, size, all_marks = cells
        factors, edges = np.ones((3, all_marks.shape[2])), len(masses) > 0
        lone_bell = profile == _GAUSSIAN and len(columns) == 1 and cell[2] > 0 and not edges
        scratch = np.empty(2 * _LANES)
        first, count = np.zeros(3, np.int64), np.ones(3, np.int64)
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            marks = all_marks[min(group, len(all_marks) - 1)]
            for row in range(starts[group], starts[group + 1]):
                weight = 1.0 if weights is None else weights[row]
                for axis in range(len(columns)):
                    x, h, a = columns[axis][row], bandwidth[group, axis], axis + 3 - len(columns)
                    if heavy_tailed:  # From outside, it acts as a lighter point on the edge.
                        edge = min(max(x, marks[a, 0]), marks[a, size[a] - 1 + edges])
                        x, weight = edge, weight * exp_of_minus(abs(x - edge) / h)
                    at, n = marks_touched(
                        x - reach * h, x + reach * h, origin[a], cell[a], size[a], marks, a, edges
                    )
                    per_h = 1 / h
                    # Far from 0, rounding leaves the cell centres unevenly spaced.
                    if lone_bell and n > 4 * _LANES and abs(x) < 1e4 * h:
                        z, line = (marks[a, at] - x) * per_h, slots[group] * size[a] + at
                        whole = min(n + _LANES - 1, size[a] - at)
                        done = _add_long_bell(
                            z, cell[a] * per_h, whole, weight, sums, line, scratch
                        )
                        at, n = at + done, max(n - done, 0)
                    first[a], count[a] = at, n
                    if len(masses):
                        below = share_to(masses, (marks[a, at] - x) * (per_h / reach))
                        for k in range(n):
                            above = share_to(
                                masses, (marks[a, np.uint64(at + k + 1)] - x) * (per_h / reach)
                            )
                            factors[a, k], below = above - below, above
                    else:
                        for k in range((n + 7) & -8):  # Whole vectors cost less.
                            z = (marks[a, np.uint64(at + k)] - x) * per_h
                            factors[a, k] = value_at(profile, z * z)
                for i in range(count[0]):
                    for j in range(count[1]):
                        share = weight * factors[0, i] * factors[1, j]
                        line = (slots[group] * size[0] + first[0] + i) * size[1] + first[1] + j
                        at = line * size[2] + first[2]
                        for k in range(count[2]):
                            sums[np.uint64(at + k)] += share * factors[2, k]

    return stamp


class FlatStamp(Stamp):
    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        self.cells = flat_cells(model.marks, edges=model.cell_means)
        self.masses = np.empty((0, 4))
        if model.cell_means:
            self.masses = mass_table(
                model.kernel.along_axis, model.reach, table_pieces(model.tolerance)
            )

    def stamp(self, state: Floats, points: Points) -> None:
        model = self.model
        stamp = _stamper(model.kernel.profile.index, model.kernel.heavy_tailed)
        stamp(
            points.columns,
            points.weights,
            points.starts,
            self.slots,
            model.bandwidth,
            model.reach,
            self.masses,
            self.cells,
            state,
        )
