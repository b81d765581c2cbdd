"""Find a compact round kernel's mass in each cell of two columns, from its corners.

Let G(x, y) be the mass between the kernel's centre and a corner. A cell's mass is then a mixed
difference of G, as in a summed-area table (Crow, 1984). Inside the kernel's edge G has a closed
form. Outside it, G is F(x) + F(y) - 1/4, where F is the mass between the centre and a line.
Lengths are in bandwidths.

On the sphere, x runs north and y east, and the meridians close in by a share `tilt` for each unit
of x. To first order that adds tilt (y P + the integral of P along y) / 2 to G, where P is the
integral of K(r) r from the corner's distance out to the edge.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import logarithm
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import chebyshev_nodes, gauss_legendre, look_up, tabulate
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import FlatCells, uneven_cells_touched

_PIECES = 2048
_MOST_POWERS = 9
# Half of Gauss's four-point rule on [-1, 1], for an even function: squared nodes, and weights.
_EVEN_RULE = (0.11558710999704793, 0.6521451548625461), (0.7415557471458092, 0.3478548451374538)
_NOISE = 1e-15  # What the four corners of an untouched cell may fail to cancel.
_TABLE_ERROR = 1e-11  # A cell's mass is off by no more, so very small cells need another way.


class CornerForm(NamedTuple):
    """The kernel, with a mass of 1, is a polynomial in r², plus `cone` times r."""

    coefficients: Floats  # Entry (j, i) is that of x^(2i + 1) y^(2j + 1) in G.
    cone: float
    table: Floats  # Of F, by the square root of the distance from the edge.
    tails: Floats  # Entry k is the factor of 1 - r^(2k + 2) in P.


@cache
def corner_form(kernel: Kernel) -> CornerForm | None:
    """Return the form of a round kernel in two columns, or None if it has no such form."""
    profile = kernel.profile
    if kernel.dimensions != 2 or kernel.metric != "euclidean" or profile.support != 1:
        return None
    r = chebyshev_nodes(64)
    values = profile.shape(r * r) / math.exp(kernel.log_mass)
    for powers in range(1, _MOST_POWERS + 1):
        basis = np.column_stack([r * profile.has_cusp, np.vander(r * r, powers, increasing=True)])
        fitted = np.linalg.lstsq(basis, values)[0]
        if np.abs(basis @ fitted - values).max() < 1e-12:
            coefficients = np.zeros((powers, powers))
            for j, i in np.argwhere(np.tri(powers)[::-1]).tolist():  # Those with i + j < powers.
                coefficients[j, i] = (
                    fitted[1 + i + j] * math.comb(i + j, i) / (2 * i + 1) / (2 * j + 1)
                )
            table = tabulate(lambda root: _mass_to_line(kernel, 1 - root * root), 1.0, _PIECES)
            tails = fitted[1:] / np.arange(2, 2 * powers + 1, 2)
            return CornerForm(coefficients, float(fitted[0]), table, tails)
    return None


def _mass_to_line(kernel: Kernel, x: Floats) -> Floats:
    """Return F. What lies beyond the line is summed by rings, which meet it at r = x cosh t."""
    places, weights = gauss_legendre(64)
    x = np.clip(x, 1e-15, 1.0)[..., None]
    length = np.arccosh(1 / x)
    t = length * places
    r = x * np.cosh(t)
    beyond = kernel.profile.shape(r * r) * np.arctan(np.sinh(t)) * r * x * np.sinh(t) * length
    return 0.25 - beyond @ weights / math.exp(kernel.log_mass)


@jit(inline=True)
def _place(edge: float, centre: float, per_h: float) -> float:
    return min(max((edge - centre) * per_h, -1.0), 1.0)


@jit(inline=True)
def _tail(tails: Floats, powers: int, cone: float, has_cone: bool, r2: float) -> float:
    """Return P."""
    total, power = (cone / 3 * (1 - r2 * math.sqrt(r2)) if has_cone else 0.0), 1.0
    for k in range(powers):
        power *= r2
        total += tails[k] * (1 - power)
    return total


def add_corner_masses(
    problem: Problem,
    points: Points,
    stretch: Floats,
    slots: Ints,
    cells: FlatCells,
    line: int,
    sums: Floats,
    tilts: Floats | None = None,
) -> Floats:
    """Add the rows' masses to `sums`, whose lines have the length `line`.

    `stretch` widens each row's kernel along the last axis, and where it is 0 skips the row. Return
    the same for the rows that are left, because no closed form serves them.
    """
    if not has_corner_form(problem):
        return stretch
    form, left = corner_form(problem.kernel), stretch.copy()
    assert form is not None
    stamp = _stamper(len(form.coefficients), problem.kernel.profile.has_cusp)
    rows, scratch = (points.columns, points.weights, points.starts), np.empty((6, line + 16))
    most_cells = problem.tolerance / _TABLE_ERROR
    kernels = left, tilts, slots, problem.bandwidth.copy(), form
    stamp(*rows, *kernels, most_cells, cells, line, scratch, sums)
    return left


def has_corner_form(problem: Problem) -> bool:
    return problem.smoothing.correlation is None and corner_form(problem.kernel) is not None


@cache
def _stamper(powers: int, has_cone: bool) -> Callable[..., None]:
    @jit(variant=f"{powers}_{has_cone}")
    def stamp(
        columns: tuple[Floats, ...],
        weights: Floats | None,
        starts: Ints,
        stretch: Floats,
        tilts: Floats | None,
        slots: Ints,
        bandwidth: Floats,
        form: CornerForm,
        most_cells: float,
        cells: FlatCells,
        line: int,
        scratch: Floats,
        sums: Floats,
    ) -> None:
        """Add each row's masses and clear its `stretch`, unless its cells are too small."""
        origin, cell, size, all_edges = cells
        coefficients, cone, table, tails = form
        ys, halves, logs, before = scratch[0], scratch[1], scratch[2], scratch[3]
        corners, by_power = scratch[4], scratch[5]
        for group in range(len(starts) - 1):
            edges, wide = all_edges[min(group, len(all_edges) - 1)], bandwidth[group, 0]
            for row in range(starts[group], starts[group + 1] if slots[group] >= 0 else 0):
                x0, y0, tall = columns[0][row], columns[1][row], bandwidth[group, 1] * stretch[row]
                west, across = uneven_cells_touched(
                    x0 - wide, x0 + wide, origin[1], cell[1], size[1], edges, 1, True
                )
                south, along = uneven_cells_touched(
                    y0 - tall, y0 + tall, origin[2], cell[2], size[2], edges, 2, True
                )
                if tall == 0 or across * along == 0:
                    stretch[row] = 0.0
                    continue
                width = min((edges[1, west + across] - edges[1, west]) / wide, 2.0)
                height = min((edges[2, south + along] - edges[2, south]) / tall, 2.0)
                if 4 * across * along > most_cells * width * height:
                    continue
                stretch[row] = 0.0
                weight = 1.0 if weights is None else weights[row]
                for j in range(along + 1):
                    y = ys[j] = _place(edges[2, south + j], y0, 1 / tall)
                    halves[j] = look_up(table, math.sqrt(1 - abs(y))) - 0.25
                    logs[j] = logarithm(abs(y) + 1e-100) if has_cone else 0.0
                for i in range(across + 1):
                    signed = _place(edges[1, west + i], x0, 1 / wide)
                    x, sign = abs(signed), math.copysign(1.0, signed)
                    half, log_x = look_up(table, math.sqrt(1 - x)), logarithm(x + 1e-100)
                    for power in range(powers):
                        total = 0.0
                        for k in range(powers - 1, -1, -1):
                            total = total * x * x + coefficients[power, k]
                        by_power[power] = total * x
                    for j in range(along + 1):
                        y, inside = abs(ys[j]), 0.0
                        for power in range(powers - 1, -1, -1):
                            inside = inside * (y * y) + by_power[power]
                        inside *= y
                        if has_cone:
                            r = math.sqrt(x * x + y * y) + 1e-100
                            wings = x**3 * (logarithm(y + r) - log_x) + y**3 * (
                                logarithm(x + r) - logs[j]
                            )
                            inside += cone * (x * y * r * (1 / 3) + wings * (1 / 6))
                        mass = inside if x * x + y * y < 1 else half + halves[j]
                        corners[j] = mass * math.copysign(sign, sign * ys[j])
                    if tilts is not None:
                        x2, scale = x * x, tilts[row] / 2
                        chord = math.sqrt(1 - x2)
                        for j in range(along + 1):
                            y = min(max(ys[j], -chord), chord)
                            total = _tail(tails, powers, cone, has_cone, x2 + y * y)
                            for node, share in _EVEN_RULE:
                                r2 = x2 + y * y * node
                                total += share * _tail(tails, powers, cone, has_cone, r2)
                            corners[j] += scale * y * total
                    out = sums[(slots[group] * size[1] + west + i - 1) * line + south :]
                    for j in range(along if i else 0):
                        mass = (corners[j + 1] - corners[j]) - before[j]
                        out[j] += weight * mass if mass > _NOISE else 0.0
                    for j in range(along):
                        before[j] = corners[j + 1] - corners[j]

    return stamp
