"""Find each cell's share of a narrow Gaussian on the sphere, to first order in e = h tan(lat).

In units of h east and north the mass is phi(x) phi(y) (1 + e y (x^2 / 2 - 1)): a sum of two
products, each with closed-form integrals. Lengths are in degrees of arc.
"""

import math
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.elementary import cosine_of_degrees, sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.quadrature import look_up, tabulate
from pipeline.kde.kernels.kernel import Kernel, mass_table
from pipeline.kde.summation.flat.product_stamp import share_to
from pipeline.kde.summation.shared.cells import cells_touched, table_pieces
from pipeline.kde.summation.sphere.nodes import SphereCells


def nearly_flat(tolerance: float) -> float:
    """Return the ratio of h to the radius of a point's ring below which this form is accurate."""
    return min(math.sqrt(2 * tolerance), 0.015)


@cache
def normal_tables(kernel: Kernel, tolerance: float) -> tuple[Floats, Floats]:
    """Tabulate the standard normal's mass, and its density lowered so as to end at 0."""
    reach, pieces = kernel.reach(tolerance), table_pieces(tolerance)

    def density(z: Floats) -> Floats:
        return (np.exp(-0.5 * z * z) - math.exp(-0.5 * reach**2)) / math.sqrt(2 * math.pi)

    return mass_table(kernel.along_axis, reach, pieces), tabulate(density, reach, pieces)


@jit(inline=True)
def stamp_nearly_flat(
    lon: float,
    lat: float,
    weight: float,
    h: float,
    reach: float,
    masses: Floats,
    densities: Floats,
    cells: SphereCells,
    scratch: Floats,
    sums: Floats,
) -> None:
    cosine = cosine_of_degrees(lat)
    tilt = math.radians(h) * sine_of_degrees(lat) / cosine
    tall, wide = reach * h, reach * h / cosine
    west, width, line, south, height, lines = cells
    row, rows = cells_touched(lat - tall, lat + tall, south, height, lines)
    for lap in range(-1, 2):
        x = lon + 360 * lap
        column, columns = cells_touched(x - wide, x + wide, west, width, line)
        if columns == 0:
            continue
        for k in range(columns + 1):
            place = (west + (column + k) * width - x) * (1 / wide)
            scratch[0, k] = share_to(masses, place)
            z = min(max(place, -1.0), 1.0) * reach
            scratch[1, k] = -(scratch[0, k] + z * look_up(densities, abs(place))) / 2
        below = pdf_below = 0.0
        for j in range(rows + 1):
            place = (south + (row + j) * height - lat) * (1 / tall)
            above, pdf_above = share_to(masses, place), look_up(densities, abs(place))
            if j:
                even, odd = weight * (above - below), weight * tilt * (pdf_below - pdf_above)
                at = (row + j - 1) * line + column
                for k in range(columns):
                    plain = scratch[0, k + 1] - scratch[0, k]
                    skewed = scratch[1, k + 1] - scratch[1, k]
                    sums[np.uint64(at + k)] += even * plain + odd * skewed
            below, pdf_below = above, pdf_above
