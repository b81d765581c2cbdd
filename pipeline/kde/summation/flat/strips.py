"""Add a radial kernel's values to cells in flat space, in strips that are one SIMD vector wide."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import polynomial
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES, Real, if_below, load, store
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.summation.shared.cells import (
    FlatCells,
    centres_between,
    padded_line,
    strips_start,
)


@jit(inline=True)
def value_or_tip(profile: int, tips: Floats | None, group: int, reach: float, r2: Real) -> Real:
    """Return the kernel's value or, given `tips`, that of the group's polynomial in r."""
    if tips is None:
        return value_at(profile, r2)
    return if_below(r2, reach * reach, polynomial(tips[group], r2**0.5), 0.0)


@jit(inline=True)
def _lines_of_strip(
    near: float, far: float, radius2: float, yy: float, zy: float
) -> tuple[float, float]:
    """Return the range of y in which (yy y)^2 + (zy y + u)^2 < radius2 for a u in [near, far]."""
    per_norm2 = 1 / (yy * yy + zy * zy)
    peak = zy * math.sqrt(radius2) / yy  # The u at which the ellipse is lowest.
    low, high = min(max(peak, near), far), min(max(-peak, near), far)
    below = math.sqrt(max(radius2 / per_norm2 - (yy * low) ** 2, 0.0))
    above = math.sqrt(max(radius2 / per_norm2 - (yy * high) ** 2, 0.0))
    return (-zy * low - below) * per_norm2, (above - zy * high) * per_norm2


@cache
def strip_stamper(profile: int, correlated: bool) -> Callable[..., None]:
    @jit(variant=f"{profile}{correlated}")
    def stamp(
        columns: tuple[Floats, ...],
        weights: Floats | None,
        starts: Ints,
        slots: Ints,
        whitening: Floats,
        reaches: Floats,
        extra_reach: Floats | None,
        tips: Floats | None,
        cells: FlatCells,
        sums: Floats,
    ) -> None:
        """Stamp the rows, given a lower triangular whitening. Each row adds its `extra_reach` to
        its group's reach, or is skipped where that is negative."""
        origin, cell, size, all_coordinates = cells
        line = padded_line(size[2])
        squares = np.empty(size[1] + LANES)
        shears = np.empty(size[1] + LANES)
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            w, reach = whitening[group], reaches[group]
            coordinates = all_coordinates[min(group, len(all_coordinates) - 1)]
            y_centres, z_centres = coordinates[1], coordinates[2]
            xx, yx, yy, zx, zy, zz = w[0, 0], w[1, 0], w[1, 1], w[2, 0], w[2, 1], w[2, 2]
            x_scale, y_scale, z_scale = 1 / xx, 1 / yy, math.hypot(1, zy / yy) / zz
            for row in range(starts[group], starts[group + 1]):
                radius = reach
                if extra_reach is not None:
                    if extra_reach[row] < 0:
                        continue
                    radius += extra_reach[row]
                weight = 1.0 if weights is None else weights[row]
                first_i, count_i, half = 0, 1, radius
                if len(columns) == 3:
                    x, wide = columns[0][row], radius * x_scale
                    first_i, count_i = centres_between(
                        x - wide, x + wide, origin[0], cell[0], size[0], coordinates, 0
                    )
                for i in range(first_i, first_i + count_i):
                    # This plane cuts the kernel in an ellipse, centred on (y0 + y, z0 + z).
                    y0, z0, y, z, across = columns[-2][row], columns[-1][row], 0.0, 0.0, 0.0
                    if len(columns) == 3:
                        dx = coordinates[0, i] - columns[0][row]
                        y, across = -yx * dx * y_scale, (xx * dx) ** 2
                        z, half = -(zx * dx + zy * y) / zz, math.sqrt(max(radius**2 - across, 0.0))
                    tall, wide = half * y_scale, half * z_scale
                    first_j, count_j = centres_between(
                        y0 + y - tall, y0 + y + tall, origin[1], cell[1], size[1], coordinates, 1
                    )
                    first, count = centres_between(
                        z0 + z - wide, z0 + z + wide, origin[2], cell[2], size[2], coordinates, 2
                    )
                    lowest, lines = first_j, count_j
                    for j in range(0, lines, LANES):
                        dy = load(y_centres, lowest + j) - y0 - y
                        store(squares, j, (dy * yy) * (dy * yy) + across)
                        if correlated:
                            store(shears, j, dy * zy)
                    trim = count > (2 if correlated else 3) * LANES
                    for strip in range(strips_start(first, count), first + count, LANES):
                        u = (load(z_centres, strip) - z0 - z) * zz
                        if trim:
                            last = min(strip + LANES, size[2]) - 1
                            near = (z_centres[strip] - z0 - z) * zz
                            far = (z_centres[last] - z0 - z) * zz
                            low, high = _lines_of_strip(near, far, half * half, yy, zy)
                            low, high = y0 + y + low, y0 + y + high
                            first_j, count_j = centres_between(
                                low, high, origin[1], cell[1], size[1], coordinates, 1
                            )
                            skipped = min(max(first_j - lowest, 0), lines)
                            first_j, count_j = lowest + skipped, min(count_j, lines - skipped)
                        at = ((slots[group] * size[0] + i) * size[1] + first_j) * line + strip
                        for j in range(first_j - lowest, first_j - lowest + count_j):
                            sheared = u + shears[np.uint64(j)] if correlated else u
                            r2 = sheared * sheared + squares[np.uint64(j)]
                            values = value_or_tip(profile, tips, group, reach, r2)
                            store(sums, at, load(sums, at) + values * weight)
                            at += line

    return stamp
