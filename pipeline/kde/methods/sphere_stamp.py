"""Radial kernels on the sphere, stamped point by point. Lengths are in degrees of arc."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.elementary import arc_of_haversine, cosine_of_degrees, sine_of_degrees
from pipeline.kde.jit import jit
from pipeline.kde.methods import antipode
from pipeline.kde.methods.far_rows import FURTHEST, distances_to_grid
from pipeline.kde.methods.nearly_flat import bell_tables, nearly_flat, stamp_nearly_flat
from pipeline.kde.methods.part import Stamp
from pipeline.kde.methods.sphere_nodes import add_nodes, half_width, latitude_breaks, ring_nodes
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.profiles import value_at
from pipeline.kde.quadrature import (
    PANEL,
    gauss_legendre,
    look_up,
    nodes_for_corners,
    nodes_for_gaussian,
    tabulate,
)

_VALUES_AT_A_TIME = 4096  # Rings are short, so several are evaluated in one vectorised loop.


@jit(inline=True)
def _add_rings(
    values: Floats,
    along: Floats,
    first: int,
    last: int,
    across: Floats,
    count: int,
    weight: float,
    line: int,
    sums: Floats,
) -> None:
    for ring in range(first, last):
        at, share, row = int(along[0, ring]) * line, weight * along[2, ring], (ring - first) * count
        for k in range(count):
            sums[np.uint64(at + int(across[0, k]))] += (
                share * across[2, k] * values[np.uint64(row + k)]
            )


@cache
def _stamper(profile: int, tabulated: bool) -> Callable[..., None]:
    @jit(variant=f"{profile}{tabulated}")
    def stamp(
        lon: Floats,
        lat: Floats,
        weights: Floats | None,
        further: Floats | None,
        starts: Ints,
        slots: Ints,
        kernels: Floats,
        tables: Floats,
        rules: tuple[Floats, Floats],
        has_rim: bool,
        room: int,
        cells: Floats,
        size: Ints,
        state: Floats,
    ) -> None:
        """Per group, `kernels` holds h, the reach, the panel, the scale, and the least cosine at
        which the nearly flat form holds. `tables` are that form's, or else each group's profile."""
        ring_rule, rule = rules
        across, along, breaks = np.empty((3, room)), np.empty((3, room)), np.empty(room)
        values, lon_breaks = np.empty(room + _VALUES_AT_A_TIME), np.empty(5)
        middle, south, height = cells[0] + cells[1] * size[0] / 2, cells[2], cells[3]
        masses, bell = tables[0], tables[-1]
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            h, own_reach, panel, scale, flat_from = kernels[group]
            table, per_h = tables[slots[group] if tabulated else 0], 1 / math.radians(h)
            sums = state[slots[group] * size[0] * size[1] :]
            for row in range(starts[group], starts[group + 1]):
                weight = 1.0 if weights is None else weights[row]
                x, y = lon[row] - 360 * np.floor((lon[row] - middle) / 360 + 0.5), lat[row]
                cosine, reach = cosine_of_degrees(y), own_reach
                if cosine > flat_from:
                    stamp_nearly_flat(
                        x, y, weight, h, reach / h, masses, bell, cells, size, across, sums
                    )
                    continue
                if further is not None:
                    if further[row] < 0:
                        continue
                    reach += further[row] * h
                reach, half = min(reach, 180.0), 180.0
                if abs(y) + reach < 90:
                    half = math.degrees(math.asin(min(sine_of_degrees(reach) / cosine, 1.0)))
                breaks[0], breaks[1], count = -abs(y), abs(y), 2
                if has_rim:
                    count = latitude_breaks(x, y, reach, half, cells, size, breaks)
                rings = add_nodes(
                    y - reach,
                    y + reach,
                    breaks[:count],
                    south,
                    height,
                    size[1],
                    min(panel, 45.0),
                    ring_rule,
                    along,
                    0,
                )
                nearest = cosine_of_degrees(max(abs(y) - reach, 0.0))
                lon_panel = min(panel / math.sqrt(max(cosine * nearest, 1e-30)), 30.0)
                limit = sine_of_degrees(reach / 2) ** 2 if reach < 180 else 2.0

                done = 0
                while done < rings:
                    if has_rim:  # Each ring ends at the rim, so no rule straddles it.
                        left = limit - sine_of_degrees((along[1, done] - y) / 2) ** 2
                        half = half_width(left, cosine * cosine_of_degrees(along[1, done]))
                    if has_rim or done == 0:
                        count = ring_nodes(
                            x, half, lon_panel, rule, cells, size, lon_breaks, across
                        )
                    last = (
                        done + 1
                        if has_rim
                        else min(rings, done + _VALUES_AT_A_TIME // (count + 1) + 1)
                    )
                    for ring in range(done, last):
                        ring_cosine = cosine_of_degrees(along[1, ring])
                        base = sine_of_degrees((along[1, ring] - y) / 2) ** 2
                        along[2, ring] *= ring_cosine if rule.shape[1] else 1.0
                        for k in range(count):
                            values[np.uint64((ring - done) * count + k)] = (
                                base + cosine * ring_cosine * across[1, k]
                            )
                    for k in range((last - done) * count):
                        z = arc_of_haversine(values[k]) * per_h
                        values[k] = (
                            look_up(table, z * (h / reach)) * (values[k] < limit)
                            if tabulated
                            else value_at(profile, z * z)
                        )
                    _add_rings(
                        values, along, done, last, across, count, weight * scale, size[0], sums
                    )
                    done = last

    return stamp


class SphereStamp(Stamp):
    """The state has latitude first."""

    tabulated = False
    outer_axis = 1

    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        h, kernel, tolerance = model.bandwidth[:, 1], model.kernel, model.tolerance
        self.tables, self.nodes = np.zeros((1, 1, 4)), 0
        scale, flat_from = np.ones(len(h)), np.full(len(h), 2.0)
        if model.cell_means:
            scale, self.nodes = 1 / kernel.sphere_mass(np.radians(h)), nodes_for_corners(tolerance)
        if model.cell_means and kernel.is_gaussian:
            self.tables = np.array(bell_tables(kernel, tolerance))
            flat_from, self.nodes = (
                np.radians(h) / nearly_flat(tolerance),
                nodes_for_gaussian(PANEL, tolerance / 4),
            )
        self.kernels = np.column_stack([h, model.reach * h, PANEL * h, scale, flat_from])

    def stamp(self, state: Floats, points: Points) -> None:
        model, grid = self.model, self.model.grid
        has_rim = model.cell_means and model.kernel.profile.compact
        ring_rule = rule = gauss_legendre(self.nodes) if model.cell_means else np.empty((2, 0))
        if (
            has_rim
        ):  # A chord grows as a square root from the rim; this change of variable is smooth.
            places, shares = gauss_legendre(self.nodes + 2)
            ring_rule = np.array([places**2 * (3 - 2 * places), 6 * places * (1 - places) * shares])
        further = distances_to_grid(points, model)
        panels = (self.kernels[:, 1] / self.kernels[:, 2]).max() + FURTHEST * (further is not None)
        room = (3 * max(grid.size) + grid.size[1] + 64 + int(8 * panels)) * (ring_rule.shape[1] + 1)
        _stamper(model.kernel.profile.index, self.tabulated)(
            *points.columns,
            points.weights,
            further,
            points.starts,
            self.slots,
            self.kernels,
            self.tables,
            (ring_rule, rule),
            has_rim,
            room,
            np.column_stack([grid.low, grid.cell]).ravel(),
            np.array(grid.size),
            state,
        )

    def shaped(self, sums: Floats) -> Floats:
        return sums.reshape(self.model.grid.size[::-1]).T


class AntipodeStamp(SphereStamp):
    """What the lattice's smoothed kernel lacks, round the antipode of each point."""

    name = "antipode stamp"
    tabulated = True

    def __init__(self, model: Model, reaches: Floats, softening: float) -> None:
        super().__init__(model, reaches > 0)
        h = np.radians(model.bandwidth[:, 1])
        self.tables = np.array(
            [
                tabulate(
                    partial(antipode.remainder, h=h[group], width=softening), reaches[group], 512
                )
                for group in np.flatnonzero(self.chosen)
            ]
        )
        self.kernels[:, 1], self.kernels[:, 2] = np.degrees(reaches), math.degrees(softening)
        self.kernels[:, 4] = 2.0
        self.nodes += 2

    def add(self, state: Floats, points: Points) -> None:
        lon, lat = points.columns
        super().add(state, points.with_columns((lon + 180, -lat)))
