"""Where a stamp on the sphere takes the kernel: at cell centres, or at quadrature nodes.

Lengths are in degrees. A list of nodes has three rows: the cell, the place, and the length in
radians that the node stands for. `cells` is the grid's west, cell width, south and cell height.
"""

import math

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.elementary import arc_of_haversine, cosine_of_degrees, sine_of_degrees
from pipeline.kde.jit import jit
from pipeline.kde.methods.cells import cells_touched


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

    With an empty rule they are the cell centres. Otherwise panels end at each cell edge and at each
    of the ascending `breaks`, where the kernel may have a corner.
    """
    first, count = cells_touched(low, high, origin, cell, size)
    passed = 0
    for index in range(first, first + count):
        if rule.shape[1] == 0:
            nodes[0, used], nodes[1, used], nodes[2, used] = index, origin + (index + 0.5) * cell, 1
            used += 1
            continue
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
    cells: Floats,
    size: Ints,
    breaks: Floats,
    nodes: Floats,
) -> int:
    """The nodes within `half` of a longitude; their places become haversines of the difference."""
    west, width, count = cells[0], cells[1], 0
    for k in range(5):
        breaks[k] = lon + 180 * (k - 2)
    if half >= 180 or (rule.shape[1] == 0 and 2 * (half + width) >= 360):
        count = add_nodes(west, west + 360, breaks, west, width, size[0], panel, rule, nodes, 0)
    else:
        for lap in range(-1, 2):
            low, high = lon + 360 * lap - half, lon + 360 * lap + half
            if high >= west and low <= west + width * size[0]:
                count = add_nodes(
                    low, high, breaks, west, width, size[0], panel, rule, nodes, count
                )
    for k in range(count):
        nodes[1, k] = sine_of_degrees((nodes[1, k] - lon) / 2) ** 2
    return count


@jit(inline=True)
def half_width(haversine_left: float, cosines: float) -> float:
    """How far along a ring a point reaches, given what the difference in latitude leaves."""
    return (
        math.degrees(arc_of_haversine(haversine_left / cosines))
        if haversine_left < cosines
        else 180.0
    )


@jit()
def latitude_breaks(
    lon: float, lat: float, reach: float, half: float, cells: Floats, size: Ints, breaks: Floats
) -> int:
    """The latitudes at which a cap's rim crosses a cell's side or passes behind a pole, with the
    point's own and its antipode's. Between them each cell's share of a ring is smooth."""
    breaks[0], breaks[1], breaks[2], breaks[3] = lat, -lat, 180 - reach - lat, reach - 180 - lat
    count, inside = 4, sine_of_degrees(reach) ** 2
    sine, cosine = sine_of_degrees(lat), cosine_of_degrees(lat)
    for lap in range(-1, 2):
        x = lon + 360 * lap
        first, columns = cells_touched(x - half, x + half, cells[0], cells[1], size[0])
        for edge in range(first, first + columns + (columns > 0)):
            turn = cells[0] + edge * cells[1] - x
            off = (
                cosine * sine_of_degrees(turn)
            ) ** 2  # The squared sine of the way to that meridian.
            if off < inside:
                abreast = math.degrees(math.atan2(sine, cosine * cosine_of_degrees(turn)))
                along = math.degrees(math.atan2(math.sqrt(inside - off), cosine_of_degrees(reach)))
                for crossing in (abreast - along, abreast + along):
                    breaks[count] = crossing - 360 * np.floor(crossing / 360 + 0.5)
                    count += 1
    for done in range(1, count):  # They are few, and Numba's own sort is slow to compile.
        value, at = breaks[done], done
        while at and breaks[at - 1] > value:
            breaks[at] = breaks[at - 1]
            at -= 1
        breaks[at] = value
    return count
