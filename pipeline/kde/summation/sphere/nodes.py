"""Place the quadrature nodes at which a stamp on the sphere evaluates the kernel.

Lengths are in degrees. A list of nodes has three rows: the cell, the place, and the weight, which
is a length in radians.
"""

import math
from typing import NamedTuple

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.elementary import cosine_of_degrees, sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.summation.shared.cells import cells_touched


class SphereCells(NamedTuple):
    """Compiled loops see a grid of longitude and latitude in this form."""

    west: float
    width: float
    columns: int
    south: float
    height: float
    rows: int


def sphere_cells(grid: Grid) -> SphereCells:
    (west, south), (width, height) = grid.low.tolist(), grid.cell.tolist()
    return SphereCells(float(west), width, grid.size[0], float(south), height, grid.size[1])


@jit()
def add_nodes(
    low: float,
    high: float,
    breaks: Floats,
    origin: float,
    cell: float,
    size: int,
    panel: float,
    rule: Floats,
    nodes: Floats,
    used: int,
) -> int:
    """Append the nodes in [low, high] along one axis, and return how many there now are.

    Panels end at each cell edge and at the ascending `breaks`, where the kernel may have a corner.
    """
    first, count = cells_touched(low, high, origin, cell, size)
    passed = 0
    for index in range(first, first + count):
        start, right = max(low, origin + index * cell), min(high, origin + (index + 1) * cell)
        while start < right:
            while passed < len(breaks) and breaks[passed] <= start:
                passed += 1
            end = min(breaks[passed], right) if passed < len(breaks) else right
            panels = math.ceil((end - start) / panel)
            if used + panels * rule.shape[1] > nodes.shape[1]:
                raise MemoryError("More quadrature nodes than were allowed for.")
            length = (end - start) / max(panels, 1)
            for k in range(panels):
                for q in range(rule.shape[1]):
                    nodes[0, used], nodes[1, used] = index, start + (k + rule[0, q]) * length
                    nodes[2, used] = math.radians(rule[1, q] * length)
                    used += 1
            start = end
    return used


@jit()
def ring_nodes(
    lon: float,
    half: float,
    panel: float,
    rule: Floats,
    cells: SphereCells,
    breaks: Floats,
    nodes: Floats,
) -> int:
    """List the nodes within `half` of a longitude, placed by the haversine of the difference."""
    west, width, columns, used = cells.west, cells.width, cells.columns, 0
    for k in range(len(breaks)):
        breaks[k] = lon + 180 * (k - 2)
    if half >= 180:
        used = add_nodes(west, west + 360, breaks, west, width, columns, panel, rule, nodes, 0)
    else:
        for lap in range(-1, 2):
            low, high = lon + 360 * lap - half, lon + 360 * lap + half
            if high >= west and low <= west + width * columns:
                used = add_nodes(low, high, breaks, west, width, columns, panel, rule, nodes, used)
    for k in range(used):
        nodes[1, k] = sine_of_degrees((nodes[1, k] - lon) / 2) ** 2
    return used


@jit(inline=True)
def half_width(lat: float, reach: float) -> float:
    """Return the largest change of longitude in reach of a latitude, or 180 if a pole is."""
    sine = sine_of_degrees(reach) / cosine_of_degrees(lat)
    # Never less than the arcsine, and below a half at most 1% more.
    arc = sine * (1 + 0.2 * sine * sine + 0.371 * (sine * sine) ** 4)
    return 180.0 if abs(lat) + reach >= 90 else math.degrees(arc)
