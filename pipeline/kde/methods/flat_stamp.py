"""Kernels that factor, stamped point by point in flat space."""

from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.compiled_profiles import value_at
from pipeline.kde.elementary import exp_of_minus
from pipeline.kde.jit import jit
from pipeline.kde.kernel import mass_table
from pipeline.kde.lanes import LANES, Real, load, store
from pipeline.kde.methods.cells import (
    FlatCells,
    centres_between,
    flat_cells,
    marks_touched,
    padded_line,
    strips_start,
    table_pieces,
)
from pipeline.kde.methods.far_rows import drawn_to_grid
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.profiles import gaussian
from pipeline.kde.quadrature import look_up

_GAUSSIAN = gaussian.index


@jit(inline=True)
def share_to(table: Floats, place: float) -> float:
    """The mass between the centre and a signed share of the reach, from a `mass_table`."""
    share = look_up(table, abs(place)) / 2
    return share if place > 0 else -share


@jit(inline=True)
def _add_long_bell(z: Real, step: float, weight: float, sums: Floats, at: int, count: int) -> None:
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
        """With a table of masses the sums are of each cell's mass; with none, of centre values."""
        origin, cell, size, all_marks = cells
        width, line = all_marks.shape[2], padded_line(size[2])
        factors, edges = np.ones((3, width)), len(masses) > 0
        lone_bell = profile == _GAUSSIAN and len(columns) == 1 and cell[2] > 0 and not edges
        first, count = np.zeros(3, np.int64), np.ones(3, np.int64)
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            marks = all_marks[min(group, len(all_marks) - 1)]
            for row in range(starts[group], starts[group + 1]):
                weight = 1.0 if weights is None else weights[row]
                for axis in range(len(columns)):
                    x, h, a = columns[axis][row], bandwidth[group, axis], axis + 3 - len(columns)
                    low, high, per_h = x - reach * h, x + reach * h, 1 / h
                    if edges:
                        at, n = marks_touched(
                            low, high, origin[a], cell[a], size[a], marks, a, True
                        )
                        below = share_to(masses, (marks[a, at] - x) * (per_h / reach))
                        store(factors, a * width + (n & -LANES), load(factors, 0) * 0.0)
                        for k in range(n):
                            edge = marks[a, np.uint64(at + k + 1)]
                            above = share_to(masses, (edge - x) * (per_h / reach))
                            factors[a, k], below = above - below, above
                    else:
                        at, n = centres_between(low, high, origin[a], cell[a], size[a], marks, a)
                        # Far from 0, rounding leaves the cell centres unevenly spaced.
                        if lone_bell and n > 4 * LANES and abs(x) < 1e4 * h:
                            z = (load(marks, a * width + at) - x) * per_h
                            _add_long_bell(
                                z, cell[a] * per_h, weight, sums, slots[group] * line + at, n
                            )
                            n = 0
                        if a == 2:
                            at, n = strips_start(at, n), n + at - strips_start(at, n)
                        for k in range(0, n, LANES):
                            z = (load(marks, a * width + at + k) - x) * per_h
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


class FlatStamp(Stamp):
    padded = True

    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        self.cells = flat_cells(model.marks, edges=model.cell_means)
        self.masses = np.empty((0, 4))
        if model.cell_means:
            self.masses = mass_table(
                model.kernel.along_axis, model.reach, table_pieces(model.tolerance)
            )

    def stamp(self, state: Floats, points: Points) -> None:
        model, points = self.model, drawn_to_grid(points, self.model)
        _stamper(model.kernel.profile.index)(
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
