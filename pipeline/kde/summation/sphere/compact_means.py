"""Stamp cell means of a compact kernel on the sphere. Lengths are in degrees of arc.

Quadrature converges only where the integrand is smooth. So each ring is integrated just as far as
the kernel's edge, and each column of cells is cut at the latitudes where it crosses the sides.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import (
    arc_of_haversine,
    cosine_of_degrees,
    near_meridian,
    sine_of_degrees,
    squared_arcs,
)
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import gauss_legendre
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import FLAT
from pipeline.kde.summation.cell_coordinates import CellCoordinates
from pipeline.kde.summation.flat.corner_masses import add_corner_masses
from pipeline.kde.summation.shared.cells import cells_touched, flat_cells
from pipeline.kde.summation.sphere.nodes import SphereCells, add_nodes, half_width, sphere_cells
from pipeline.kde.summation.sphere.stamp import SphereStamp

_PANEL = 45.0  # Keeps the sphere's own curvature within what one rule can follow.
_COSINE, _BASE, _LENGTH, _TOTAL = range(4)  # The rows of the scratch space.


@jit(inline=True)
def _find_breaks(lat: float, reach: float, near: float, far: float, breaks: Floats) -> None:
    """Sort the latitudes of the point, its antipode, and the kernel's edge on two meridians."""
    sine, cosine, inside = sine_of_degrees(lat), cosine_of_degrees(lat), sine_of_degrees(reach) ** 2
    breaks[0], breaks[1] = lat, -lat if reach >= 180 else lat
    for side in range(2):
        turn = far if side else near
        off = (cosine * sine_of_degrees(turn)) ** 2  # The squared sine of the way to that meridian.
        nearest_lat = math.degrees(math.atan2(sine, cosine * cosine_of_degrees(turn)))
        sine_along = math.sqrt(max(inside - off, 0.0))
        along = math.degrees(math.atan2(sine_along, cosine_of_degrees(reach)))
        for k in range(2):
            crossing = nearest_lat + along * (2 * k - 1)
            breaks[2 + 2 * side + k] = near_meridian(crossing, 0.0)
    for done in range(1, len(breaks)):  # Numba's own sort is slow to compile, and to call.
        value, at = breaks[done], done
        while at and breaks[at - 1] > value:
            breaks[at] = breaks[at - 1]
            at -= 1
        breaks[at] = value


@jit(inline=True)
def _along_rings(
    profile: int,
    lat: float,
    limit: float,
    per_h: float,
    near: float,
    far: float,
    rings: Floats,
    count: int,
    rule: Floats,
    scratch: Floats,
    values: Floats,
) -> None:
    """Integrate the kernel over each ring's strip, from `near` to `far` or to the kernel's edge at
    haversine `limit`. The rings are the inner loop, which then vectorises."""
    cosine, panels = cosine_of_degrees(lat), max(math.ceil((far - near) / _PANEL), 1)
    whole = (count + 7) & -8  # Whole vectors cost less.
    for k in range(count, whole):
        rings[1, np.uint64(k)] = lat
    for k in range(whole):
        scratch[_COSINE, k] = cosine_of_degrees(rings[1, k])
        scratch[_BASE, k] = sine_of_degrees((rings[1, k] - lat) / 2) ** 2
    for k in range(whole):
        haversine = (limit - scratch[_BASE, k]) / max(cosine * scratch[_COSINE, k], 1e-300)
        edge = math.degrees(arc_of_haversine(haversine))
        scratch[_LENGTH, k], scratch[_TOTAL, k] = max(min(edge, far) - near, 0.0) / panels, 0.0
    for panel in range(panels):
        for node in range(rule.shape[1]):
            place, share = panel + rule[0, node], rule[1, node]
            for k in range(whole):
                sine = sine_of_degrees((near + place * scratch[_LENGTH, k]) / 2)
                values[k] = scratch[_BASE, k] + cosine * scratch[_COSINE, k] * sine * sine
            squared_arcs(values, whole, per_h * per_h)
            for k in range(whole):
                scratch[_TOTAL, k] += share * value_at(profile, values[k])
    for k in range(count):
        scratch[_TOTAL, k] *= math.radians(scratch[_LENGTH, k]) * rings[2, k] * scratch[_COSINE, k]


@cache
def _stamper(profile: int) -> Callable[..., None]:
    @jit(variant=profile)
    def stamp(
        lon: Floats,
        lat: Floats,
        weights: Floats | None,
        starts: Ints,
        slots: Ints,
        bandwidth: Floats,
        scales: Floats,
        ring_rule: Floats,
        rule: Floats,
        cells: SphereCells,
        state: Floats,
    ) -> None:
        west, width, columns, south, height, rows = cells
        along, breaks = np.empty((3, (rows + 20) * ring_rule.shape[1])), np.empty(6)
        scratch, values = np.empty((4, along.shape[1])), np.empty(along.shape[1])
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            reach, per_h = min(bandwidth[group], 180.0), 1 / math.radians(bandwidth[group])
            limit = sine_of_degrees(reach / 2) ** 2 if reach < 180 else 2.0
            for row in range(starts[group], starts[group + 1]):
                weight, y = (1.0 if weights is None else weights[row]), lat[row]
                half = half_width(y, reach)
                x = west + (lon[row] - west) % 360
                at = slots[group] * columns * rows
                first, count = cells_touched(x - half, x + half, west, width, columns)
                y_low, y_high = y - reach, y + reach
                ring, rings = cells_touched(y_low, y_high, south, height, rows)
                low, bottom = west + first * width, south + ring * height
                in_one_column = count == 1 and low <= x - half and x + half <= low + width
                if in_one_column and rings == 1 and bottom <= y_low and y_high <= bottom + height:
                    state[at + ring * columns + first] += weight  # One cell holds it all.
                    continue
                # West of the point and then east, each on three laps of the globe.
                for sweep in range(6 if rings else 0):
                    centre, sign = x + 360 * (sweep // 2 - 1), 2 * (sweep % 2) - 1
                    low, high = min(centre, centre + sign * half), max(centre, centre + sign * half)
                    first, count = cells_touched(low, high, west, width, columns)
                    for column in range(first, first + count):
                        a = abs(max(west + column * width, low) - centre)
                        b = abs(min(west + (column + 1) * width, high) - centre)
                        near, far = min(a, b), max(a, b)
                        _find_breaks(y, reach, near, far, breaks)
                        nodes = add_nodes(
                            y_low, y_high, breaks, south, height, rows, _PANEL, ring_rule, along, 0
                        )
                        _along_rings(
                            profile, y, limit, per_h, near, far, along, nodes, rule, scratch, values
                        )
                        for node in range(nodes):
                            cell = at + int(along[0, node]) * columns + column
                            state[cell] += weight * scales[group] * scratch[_TOTAL, node]

    return stamp


def _flat_error(skew: Floats, cells_in_reach: Floats, jumps: bool) -> Floats:
    """Bound the flat method's error, as a share of the greatest mean. The factors are from trials.

    The method follows the skew to first order, up to a small error of quadrature. What it misses
    moves the kernel's edge, which small cells feel the most.
    """
    edge = cells_in_reach ** (2 if jumps else 1)
    return skew**2 * (0.03 + 0.045 * edge) + skew * (1.5e-3 + 7e-4 * cells_in_reach)


class CompactStamp(SphereStamp):
    """This stamp adds a compact kernel's mass in each cell of the sphere."""

    def stamp(self, state: Floats, points: Points) -> None:
        """Stamp the rows, by the far quicker flat method where the curvature is slight."""
        problem, grid = self.problem, self.problem.grid
        lon, lat = points.columns
        lon = grid.low[0] + (lon - grid.low[0]) % 360
        h, stretch = points.per_row(problem.bandwidth[:, 1]), 1 / np.cos(np.radians(lat))
        across = h / np.minimum(grid.cell[0] / stretch, grid.cell[1])
        error = _flat_error(np.radians(h) * stretch, across, problem.kernel.profile.jumps)
        flat = error < 4 * problem.tolerance
        flat &= np.abs(lon - grid.low[0] - 180) + h * stretch < 179.9  # Clear of the seam.
        if flat.any():
            lat_first = Grid(grid.bounds[::-1], grid.size[::-1], FLAT)
            cells = flat_cells(CellCoordinates(lat_first), edges=True)
            tilts = np.copysign(np.radians(h) * np.sqrt(stretch**2 - 1), lat)
            rows, line = points.with_columns((lat, lon)), grid.size[0]
            left = add_corner_masses(
                problem, rows, stretch * flat, self.slots, cells, line, state, tilts
            )
            flat &= left == 0
        if not flat.all():
            self._stamp_curved(state, points.take(np.flatnonzero(~flat)))

    def _stamp_curved(self, state: Floats, points: Points) -> None:
        problem, nodes = self.problem, self.nodes
        # A chord grows as a square root from the kernel's edge; this substitution smooths it.
        places, shares = gauss_legendre(nodes + 2)
        ring_rule = np.array([places**2 * (3 - 2 * places), 6 * places * (1 - places) * shares])
        rule, h = gauss_legendre(nodes), problem.bandwidth[:, 1].copy()
        stamp = _stamper(problem.kernel.profile.index)
        rows = *points.columns, points.weights, points.starts
        stamp(*rows, self.slots, h, self.scales, ring_rule, rule, sphere_cells(problem.grid), state)
