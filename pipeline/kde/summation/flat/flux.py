"""Find the exact mass of a radial kernel in each cell, as a flux through the cell's border.

After whitening, a cell is a parallelogram or a parallelepiped and the kernel is round, with mass
M(r) within distance r. By the divergence theorem the mass in a polygon is the integral of
M(r) dθ / 2π round its edges. In three dimensions, a face at distance a carries a / 4π times the
same kind of integral, of N(r) - N(a), where N' = M / r². Beyond the reach both are closed forms;
within it the integrand is smooth, whatever edge the kernel has.
"""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.quadrature import PANEL, gauss_legendre, look_up, nodes_for_corners
from pipeline.kde.kernels.kernel import Kernel, mass_table
from pipeline.kde.summation.shared.cells import FlatCells, table_pieces, uneven_cells_touched

Radial = tuple[Floats, float, Floats]  # A `mass_table`, its reach, and a quadrature rule.

_NOISE = 1e-14  # What the angles round an untouched cell may fail to cancel.


def radial_tables(kernel: Kernel, reach: float, tolerance: float) -> Radial:
    pieces = table_pieces(tolerance / 10 ** (kernel.dimensions - 2))
    return mass_table(kernel, reach, pieces), reach, gauss_legendre(nodes_for_corners(tolerance))


@jit(inline=True)
def _beyond_reach(a: float, b: float, start: float, end: float, level: float) -> float:
    if end <= start:
        return 0.0
    total = level * math.atan2(b * (end - start), b * b + start * end)
    if a:
        near, far = math.sqrt(a * a + b * b + start * start), math.sqrt(a * a + b * b + end * end)
        total -= (math.atan(a * end / (b * far)) - math.atan(a * start / (b * near))) / a
    return total


@jit(inline=True)
def _along_edge(
    a: float, b: float, start: float, end: float, table: Floats, reach: float, rule: Floats
) -> float:
    """Integrate along an edge at signed distance b within its face. In two dimensions a is 0."""
    if abs(b) < 1e-14:
        return 0.0
    per_reach = 1 / reach
    foot = look_up(table, abs(a) * per_reach) if a else 0.0
    level = 1.0
    if a:
        level = 1 / abs(a) if abs(a) >= reach else look_up(table, 1.0) + per_reach - foot
    chord = math.sqrt(max(reach * reach - a * a - b * b, 0.0))
    if start >= chord or end <= -chord or chord == 0:
        return _beyond_reach(a, b, start, end, level)
    total = _beyond_reach(a, b, start, -chord, level) + _beyond_reach(a, b, chord, end, level)
    start, end = max(start, -chord), min(end, chord)
    middle = min(max(0.0, start), end)  # A kernel may come to a point at its centre.
    for low, high in ((start, middle), (middle, end)):
        panels = math.ceil((high - low) * (1 / PANEL))
        for panel in range(panels):
            length = (high - low) / panels
            for node in range(rule.shape[1]):
                s2 = b * b + (low + (panel + rule[0, node]) * length) ** 2
                inside = look_up(table, math.sqrt(a * a + s2) * per_reach) - foot
                total += rule[1, node] * length * b * inside / s2
    return total


@jit()
def _add_plane(
    a: float,
    x: Floats,
    y: Floats,
    x_centre: float,
    y_centre: float,
    covariance: tuple[float, float, float],
    radial: Radial,
    scale: float,
    out: Floats,
) -> None:
    """Add the border integral of each rectangle between the edges x and y, all in one plane."""
    table, reach, rule = radial
    xx, xy, yy = covariance
    for axis in range(2):
        lines, ends = (x, y) if axis == 0 else (y, x)
        centre, end_centre = (x_centre, y_centre) if axis == 0 else (y_centre, x_centre)
        variance, end_variance = (xx, yy) if axis == 0 else (yy, xx)
        slope = xy / variance  # Divided first, since the square of a covariance can overflow.
        across, along = 1 / math.sqrt(variance), 1 / math.sqrt(end_variance - slope * xy)
        for i in range(len(lines)):
            offset = lines[i] - centre
            for j in range(len(ends) - 1):
                start = (ends[j] - end_centre - slope * offset) * along
                end = (ends[j + 1] - end_centre - slope * offset) * along
                flux = scale * _along_edge(a, offset * across, start, end, table, reach, rule)
                if i > 0:
                    out[(i - 1, j) if axis == 0 else (j, i - 1)] += flux
                if i < len(lines) - 1:
                    out[(i, j) if axis == 0 else (j, i)] -= flux


@jit()
def _add_faces(
    edges: Floats, count: Ints, matrix: Floats, radial: Radial, masses: Floats, scratch: Floats
) -> None:
    """Add the fluxes in 3-D. A plane of faces passes mass from the cells above to those below."""
    strides = (count[1] * count[2], count[2], 1)
    for k, p, q in ((0, 1, 2), (1, 0, 2), (2, 0, 1)):
        slope_p, slope_q = matrix[p, k] / matrix[k, k], matrix[q, k] / matrix[k, k]
        covariance = (
            matrix[p, p] - slope_p * matrix[p, k],
            matrix[p, q] - slope_p * matrix[q, k],
            matrix[q, q] - slope_q * matrix[q, k],
        )
        x, y = edges[p, : count[p] + 1], edges[q, : count[q] + 1]
        flux = scratch[: count[p] * count[q]].reshape(count[p], count[q])
        for plane in range(count[k] + 1):
            at = edges[k, plane]
            a = at / math.sqrt(matrix[k, k])
            if abs(a) < 1e-14:
                continue
            flux[:] = 0.0
            scale = a / (4 * math.pi)
            _add_plane(a, x, y, slope_p * at, slope_q * at, covariance, radial, scale, flux)
            for i in range(count[p]):
                for j in range(count[q]):
                    above = plane * strides[k] + i * strides[p] + j * strides[q]
                    if plane > 0:
                        masses[above - strides[k]] += flux[i, j]
                    if plane < count[k]:
                        masses[above] -= flux[i, j]


@jit(inline=True)
def _find_cells(
    point: Floats,
    low: Floats,
    high: Floats,
    half: Floats,
    cells: FlatCells,
    coordinates: Floats,
    first: Ints,
    count: Ints,
    edges: Floats,
) -> bool:
    """Find the cells that a box of offsets touches, and their edges as offsets from the point.

    Return whether one cell encloses it, as is usual when cells are wide. An edge far beyond the
    kernel's `half` width is clamped, which changes no mass and keeps the angles' digits.
    """
    origin, cell, size, _ = cells
    enclosed = True
    for a in range(3):
        first[a], count[a] = uneven_cells_touched(
            point[a] + low[a], point[a] + high[a], origin[a], cell[a], size[a], coordinates, a, True
        )
        for k in range(count[a] + 1):
            offset = coordinates[a, first[a] + k] - point[a]
            edges[a, k] = min(max(offset, -2 * half[a]), 2 * half[a])
        enclosed &= count[a] == 1 and edges[a, 0] <= low[a] and edges[a, 1] >= high[a]
    return enclosed


@jit()
def stamp_masses(
    columns: tuple[Floats, ...],
    weights: Floats | None,
    starts: Ints,
    stretch: Floats,
    slots: Ints,
    matrices: Floats,
    radial: Radial,
    cells: FlatCells,
    line: int,
    sums: Floats,
) -> None:
    """Add each row's mass to the cells of `sums`, whose lines have the length `line`. `stretch`
    widens each row's kernel along the last axis, and where it is 0 skips the row."""
    _, _, size, all_coordinates = cells
    outer = 3 - len(columns)
    first, count = np.zeros(3, np.int64), np.ones(3, np.int64)
    point, half, low, high = np.zeros(3), np.zeros(3), np.zeros(3), np.zeros(3)
    edges, masses, scratch = np.zeros(all_coordinates.shape[1:]), np.empty(0), np.empty(0)
    for group in range(len(starts) - 1):
        if slots[group] < 0:
            continue
        matrix, reach = matrices[group].copy(), radial[1]
        coordinates = all_coordinates[min(group, len(all_coordinates) - 1)]
        correlated = matrix[outer, outer + 1] != 0 or matrix[outer, 2] != 0
        for row in range(starts[group], starts[group + 1]):
            if stretch[row] == 0:
                continue
            matrix[2, 2] = matrices[group, 2, 2] * stretch[row] ** 2
            weight = 1.0 if weights is None else weights[row]
            for a in range(outer, 3):
                point[a], half[a] = columns[a - outer][row], reach * math.sqrt(matrix[a, a])
                low[a], high[a] = -half[a], half[a]
            enclosed = _find_cells(point, low, high, half, cells, coordinates, first, count, edges)
            # A correlated kernel fills little of its box, so it is taken a slab at a time.
            by_slab, first_slab = correlated and not enclosed, first[outer]
            for slab in range(first_slab, first_slab + (count[outer] if by_slab else 1)):
                if by_slab:
                    near = coordinates[outer, slab] - point[outer]
                    far = coordinates[outer, slab + 1] - point[outer]
                    near, far = max(near, -2 * half[outer]), min(far, 2 * half[outer])
                    low[outer] = high[outer] = (near + far) / 2
                    for a in range(outer + 1, 3):
                        slope = matrix[a, outer] / matrix[outer, outer]
                        width = reach * math.sqrt(matrix[a, a] - slope * matrix[a, outer])
                        low[a] = max(min(slope * near, slope * far) - width, -half[a])
                        high[a] = max(min(max(slope * near, slope * far) + width, half[a]), low[a])
                    _find_cells(point, low, high, half, cells, coordinates, first, count, edges)
                touched = count[0] * count[1] * count[2]
                if touched > len(masses):
                    masses, scratch = np.empty(2 * touched), np.empty(2 * touched)
                masses[:touched] = 1.0 if enclosed else 0.0
                if touched and not enclosed and outer == 0:
                    _add_faces(edges, count, matrix, radial, masses, scratch)
                elif touched and not enclosed:
                    y, z = edges[1, : count[1] + 1], edges[2, : count[2] + 1]
                    covariance = matrix[1, 1], matrix[1, 2], matrix[2, 2]
                    out = masses[:touched].reshape(count[1], count[2])
                    _add_plane(0.0, y, z, 0.0, 0.0, covariance, radial, 1 / (2 * math.pi), out)
                noise = _NOISE * min(masses[:touched].sum(), 1.0)
                for i in range(count[0]):
                    plane = slots[group] * size[0] + first[0] + i
                    for j in range(count[1]):
                        at = (plane * size[1] + first[1] + j) * line
                        for k in range(count[2]):
                            mass = masses[(i * count[1] + j) * count[2] + k]
                            sums[at + first[2] + k] += weight * mass if mass > noise else 0.0
