"""Stamp cell means on the sphere, by quadrature. Lengths are in degrees of arc."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.elementary import (
    cosine_of_degrees,
    near_meridian,
    sine_of_degrees,
    squared_arcs,
)
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import (
    PANEL,
    gauss_legendre,
    nodes_for_corners,
    nodes_for_gaussian,
)
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.summation.problem import FURTHEST, Problem
from pipeline.kde.summation.shared.costs import cells_stamped
from pipeline.kde.summation.shared.method import Stamp
from pipeline.kde.summation.sphere.nearly_flat import nearly_flat, normal_tables, stamp_nearly_flat
from pipeline.kde.summation.sphere.nodes import (
    SphereCells,
    add_nodes,
    half_width,
    ring_nodes,
    sphere_cells,
)

_VALUES_AT_A_TIME = 4096  # Rings are short, so several are evaluated in one vectorised loop.


@cache
def _stamper(profile: int) -> Callable[..., None]:
    @jit(variant=profile)
    def stamp(
        lon: Floats,
        lat: Floats,
        weights: Floats | None,
        extra_reach: Floats | None,
        starts: Ints,
        slots: Ints,
        kernels: Floats,
        tables: Floats,
        rule: Floats,
        room: int,
        cells: SphereCells,
        state: Floats,
    ) -> None:
        """Stamp the rows. Per group, `kernels` holds h, the reach, the panel, the scale, and the
        least cosine at which the nearly flat form holds. `tables` are that form's."""
        west, width, columns, south, height, rows = cells
        across, along = np.empty((3, room)), np.empty((3, room))
        values = np.zeros(room + _VALUES_AT_A_TIME + 8)
        breaks = np.empty(2)
        lon_breaks = np.empty(5)
        masses, pdf = tables[0], tables[-1]
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            h, group_reach, panel, scale, flat_from = kernels[group]
            per_h = 1 / math.radians(h)
            sums = state[slots[group] * columns * rows :]
            for row in range(starts[group], starts[group + 1]):
                weight, y = (1.0 if weights is None else weights[row]), lat[row]
                x = near_meridian(lon[row], west + width * columns / 2)
                cosine, reach = cosine_of_degrees(y), group_reach
                if cosine > flat_from:
                    stamp_nearly_flat(x, y, weight, h, reach / h, masses, pdf, cells, across, sums)
                    continue
                if extra_reach is not None:
                    if extra_reach[row] < 0:
                        continue
                    reach += extra_reach[row] * h
                reach, breaks[0], breaks[1] = min(reach, 180.0), -abs(y), abs(y)
                low, high, lat_panel = y - reach, y + reach, min(panel, 45.0)
                rings = add_nodes(low, high, breaks, south, height, rows, lat_panel, rule, along, 0)
                if rings == 0:
                    continue
                nearest = cosine_of_degrees(max(abs(y) - reach, 0.0))
                lon_panel = min(panel / math.sqrt(max(cosine * nearest, 1e-30)), 30.0)
                half = half_width(y, reach)
                count = ring_nodes(x, half, lon_panel, rule, cells, lon_breaks, across)

                at_a_time = _VALUES_AT_A_TIME // (count + 1) + 1
                for first in range(0, rings, at_a_time):
                    batch = min(at_a_time, rings - first)
                    for ring in range(batch):
                        ring_cosine = cosine_of_degrees(along[1, first + ring])
                        base = sine_of_degrees((along[1, first + ring] - y) / 2) ** 2
                        along[2, first + ring] *= weight * scale * ring_cosine
                        for k in range(count):
                            haversine = base + cosine * ring_cosine * across[1, k]
                            values[np.uint64(ring * count + k)] = haversine
                    whole = (batch * count + 7) & -8  # Whole vectors cost less.
                    for k in range(batch * count, whole):
                        values[np.uint64(k)] = 0.0
                    squared_arcs(values, whole, per_h * per_h)
                    for k in range(whole):
                        values[k] = value_at(profile, values[k])
                    for ring in range(batch):
                        line, share = int(along[0, first + ring]) * columns, along[2, first + ring]
                        for k in range(count):
                            value = values[np.uint64(ring * count + k)]
                            cell = np.uint64(line + int(across[0, k]))
                            sums[cell] += share * across[2, k] * value

    return stamp


class SphereStamp(Stamp):
    """This stamp adds a kernel's mass in each cell of the sphere. Its state has latitude first."""

    def __init__(self, problem: Problem, chosen: Flags) -> None:
        super().__init__(problem, chosen)
        h, kernel, tolerance = problem.bandwidth[:, 1], problem.kernel, problem.tolerance
        self.scales = 1 / kernel.sphere_mass(np.radians(h))
        self.nodes = nodes_for_corners(tolerance)
        self.tables, flat_from = np.zeros((1, 1, 4)), np.full(len(h), 2.0)  # No cosine reaches 2.
        if kernel.is_gaussian:
            self.tables = np.array(normal_tables(kernel, tolerance))
            flat_from = np.radians(h) / nearly_flat(tolerance)
            self.nodes = nodes_for_gaussian(PANEL, tolerance / 4)
        self.kernels = np.column_stack([h, problem.reach * h, PANEL * h, self.scales, flat_from])

    @classmethod
    def row_cost(cls, problem: Problem) -> Floats:
        touched, h, tolerance = cells_stamped(problem), problem.bandwidth[:, 1], problem.tolerance
        panels = 2 * (problem.reach * h) / (PANEL * h) + 1
        if not problem.kernel.is_gaussian:
            return 3 * ((touched + panels[:, None]) * nodes_for_corners(tolerance)).prod(axis=1)
        nodes = (touched + panels[:, None]) * nodes_for_gaussian(PANEL, tolerance / 4)
        flat = np.radians(h) < nearly_flat(tolerance) * 0.4
        flat_cost = 30 + 6 * touched.sum(axis=1) + touched.prod(axis=1)
        return np.where(flat, flat_cost, 3 * nodes.prod(axis=1))

    def stamp(self, state: Floats, points: Points) -> None:
        problem, grid = self.problem, self.problem.grid
        rule, extra_reach = gauss_legendre(self.nodes), self.extra_reach(points)
        panels = (self.kernels[:, 1] / self.kernels[:, 2]).max()
        panels += 0.0 if extra_reach is None else FURTHEST
        room = (max(grid.size) + 64 + int(8 * panels)) * (rule.shape[1] + 1)
        stamp = _stamper(problem.kernel.profile.index)
        rows = *points.columns, points.weights, extra_reach, points.starts
        stamp(*rows, self.slots, self.kernels, self.tables, rule, room, sphere_cells(grid), state)

    def shaped(self, state: Floats) -> Floats:
        return state.reshape(-1, *self.problem.grid.size[::-1]).transpose(0, 2, 1)
