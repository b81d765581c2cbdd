"""Radial kernels on the sphere, stamped point by point. Lengths are in degrees of arc."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.gaussian import PANEL, bell, gauss_legendre, quadrature_nodes, sphere_mass
from pipeline.kde.jit import jit
from pipeline.kde.methods import antipode
from pipeline.kde.methods.flat_stamp import cells_touched, share_within_reach
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.sphere import RADIUS_KM, cosine_of_degrees, sine_of_degrees

_PIECES = 512  # Cubic pieces in a kernel's table: a Gaussian is then good to 1e-10.
_RADIAN = math.pi / 180


def _tabulate(profile: Callable[[Floats], Floats], reach: float) -> Floats:
    """Coefficients of the profile's pieces over [0, reach], highest power first."""
    places = (1 - np.cos(np.pi * (np.arange(4) + 0.5) / 4)) / 2
    values = profile((np.arange(_PIECES + 1)[:, None] + places) * (reach / _PIECES))
    return np.asarray(values @ np.linalg.inv(np.vander(places)).T)


def nearly_flat(tolerance: float) -> float:
    """Up to this h over the radius of a point's ring, `_stamp_nearly_flat` meets the tolerance."""
    return min(math.sqrt(2 * tolerance), 0.015)


@jit(inline=True)
def _stamp_nearly_flat(
    lon: float,
    lat: float,
    weight: float,
    h: float,
    reach: float,
    cells: Floats,
    size: Ints,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Each cell's share of a narrow Gaussian, to first order in e = h tan(lat).

    In units of h east and north, the mass is phi(x) phi(y) (1 + e y (x^2 / 2 - 1)), which is a sum
    of two products with closed-form integrals.
    """
    cosine = cosine_of_degrees(lat)
    tilt, wide = h * _RADIAN * sine_of_degrees(lat) / cosine, h / cosine
    west, width, south, height = cells[0], cells[1], cells[2], cells[3]
    row, rows = cells_touched(lat - reach * h, lat + reach * h, south, height, size[1])
    for lap in range(-1, 2):
        x = lon + 360 * lap
        column, columns = cells_touched(x - reach * wide, x + reach * wide, west, width, size[0])
        if columns == 0:
            continue
        for k in range(columns + 1):
            z = (west + (column + k) * width - x) / wide
            scratch[0, k] = share_within_reach(z, reach)
            scratch[1, k] = -(scratch[0, k] + (z * bell(z) if abs(z) < reach else 0.0)) / 2
        below = bell_below = 0.0
        for j in range(rows + 1):
            z = (south + (row + j) * height - lat) / h
            above, bell_above = share_within_reach(z, reach), bell(z) if abs(z) < reach else 0.0
            if j:
                even, odd = weight * (above - below), weight * tilt * (bell_below - bell_above)
                at = (row + j - 1) * size[0] + column
                for k in range(columns):
                    sums[at + k] += even * (scratch[0, k + 1] - scratch[0, k]) + odd * (
                        scratch[1, k + 1] - scratch[1, k]
                    )
            below, bell_below = above, bell_above


@jit()
def _add_nodes(
    low: float,
    high: float,
    split: float,
    origin: float,
    cell: float,
    size: int,
    panel: float,
    rule: Floats,
    nodes: Floats,
    used: int,
) -> int:
    """Append the (cell, place, length) of each node in [low, high] along one axis.

    With no rule the nodes are the cell centres. With one they are its quadrature nodes, in panels
    that break at cell edges and at `split`, where the kernel may have a corner.
    """
    first, count = cells_touched(low, high, origin, cell, size)
    for index in range(first, first + count):
        if rule.shape[1] == 0:
            nodes[0, used], nodes[1, used], nodes[2, used] = (
                index,
                origin + (index + 0.5) * cell,
                1.0,
            )
            used += 1
            continue
        left, right = max(low, origin + index * cell), min(high, origin + (index + 1) * cell)
        middle = min(max(split, left), right)
        for start, end in ((left, middle), (middle, right)):
            panels = math.ceil((end - start) / panel)
            for k in range(panels):
                length = (end - start) / panels
                for q in range(rule.shape[1]):
                    nodes[0, used], nodes[1, used] = index, start + (k + rule[0, q]) * length
                    nodes[2, used] = rule[1, q] * length * _RADIAN
                    used += 1
    return used


@jit(inline=True)
def _arc(haversine: float) -> float:
    """The angle with this haversine; by its series where that is exact enough, and quicker."""
    s = min(max(haversine, 0.0), 1.0)
    if s < 2e-3:
        return 2 * math.sqrt(s) * (1 + s * (1 / 6 + s * (3 / 40 + s * (5 / 112))))
    return 2 * math.asin(math.sqrt(s))


@jit(inline=True)
def _stamp_nodes(
    lon: float,
    lat: float,
    weight: float,
    reach: float,
    panel: float,
    table: Floats,
    rule: Floats,
    cells: Floats,
    size: Ints,
    across: Floats,
    along: Floats,
    sums: Floats,
) -> None:
    west, width, south, height = cells[0], cells[1], cells[2], cells[3]
    rings = _add_nodes(lat - reach, lat + reach, lat, south, height, size[1], panel, rule, along, 0)
    if rings == 0:
        return
    cosine = cosine_of_degrees(lat)
    nearest = cosine_of_degrees(max(abs(lat) - reach, 0.0))
    lon_panel = min(panel / math.sqrt(max(cosine * nearest, 1e-30)), 30.0)
    if abs(lat) + reach >= 90:
        split = lon if lon >= west else lon + 360
        count = _add_nodes(
            west, west + 360, split, west, width, size[0], lon_panel, rule, across, 0
        )
    else:
        half, count = math.asin(min(sine_of_degrees(reach) / cosine, 1.0)) / _RADIAN, 0
        for lap in range(-1, 2):
            x = lon + 360 * lap
            count = _add_nodes(
                x - half, x + half, x, west, width, size[0], lon_panel, rule, across, count
            )
    for k in range(count):
        across[1, k] = sine_of_degrees((across[1, k] - lon) / 2) ** 2

    limit = sine_of_degrees(reach / 2) ** 2 if reach < 180 else 2.0
    per_radian = _PIECES / (reach * _RADIAN)
    for ring in range(rings):
        ring_cosine = cosine_of_degrees(along[1, ring])
        base, factor = sine_of_degrees((along[1, ring] - lat) / 2) ** 2, cosine * ring_cosine
        share = weight * along[2, ring] * (ring_cosine if rule.shape[1] else 1.0)
        at = int(along[0, ring]) * size[0]
        for k in range(count):
            haversine = base + factor * across[1, k]
            if haversine < limit:
                place = _arc(haversine) * per_radian
                piece = np.uint64(min(place, _PIECES))
                u = place - piece
                value = ((table[piece, 0] * u + table[piece, 1]) * u + table[piece, 2]) * u + table[
                    piece, 3
                ]
                sums[np.uint64(at + int(across[0, k]))] += share * across[2, k] * value


@jit()
def _stamp(
    lon: Floats,
    lat: Floats,
    weights: Floats | None,
    starts: Ints,
    slots: Ints,
    kernels: Floats,
    tables: Floats,
    rule: Floats,
    cells: Floats,
    size: Ints,
    state: Floats,
) -> None:
    """Per group, `kernels` holds h, the reach, the panel, the scale, the table's index, and the
    least cosine at which the nearly flat form holds."""
    room = np.max(size) + 8
    if rule.shape[1]:
        room = (room + 64 + int(8 * np.max(kernels[:, 1] / kernels[:, 2]))) * rule.shape[1]
    across, along = np.empty((3, room)), np.empty((3, room))
    middle = cells[0] + cells[1] * size[0] / 2
    for group in range(len(starts) - 1):
        if slots[group] < 0:
            continue
        h, reach, panel, scale, table_index, flat_from = kernels[group]
        table = tables[int(table_index)]
        sums = state[slots[group] * size[0] * size[1] :]
        for row in range(starts[group], starts[group + 1]):
            weight = 1.0 if weights is None else weights[row]
            x = lon[row] - 360 * np.floor((lon[row] - middle) / 360 + 0.5)
            if cosine_of_degrees(lat[row]) > flat_from:
                _stamp_nearly_flat(x, lat[row], weight, h, reach / h, cells, size, across, sums)
            else:
                _stamp_nodes(
                    x,
                    lat[row],
                    weight * scale,
                    reach,
                    panel,
                    table,
                    rule,
                    cells,
                    size,
                    across,
                    along,
                    sums,
                )


class SphereStamp(Stamp):
    """The state holds densities per steradian at centres, or the mass in each cell, lat first."""

    def __init__(self, model: Model, chosen: Flags) -> None:
        super().__init__(model, chosen)
        h = model.bandwidth[:, 1]
        flat_from = np.radians(h) / nearly_flat(model.tolerance) if model.cell_means else h + 2
        scale = 1 / sphere_mass(np.radians(h))
        self.kernels = np.column_stack([h, model.reach * h, PANEL * h, scale, 0 * h, flat_from])
        self.tables = _tabulate(lambda z: np.exp(-0.5 * z * z), model.reach)[None]
        self.nodes = quadrature_nodes(PANEL, model.tolerance / 4)

    def add(self, state: Floats, points: Points) -> None:
        grid = self.model.grid
        rule = np.array(gauss_legendre(self.nodes)) if self.model.cell_means else np.empty((2, 0))
        cells = np.column_stack([grid.low, grid.cell]).ravel()
        lon, lat = points.columns
        kernel = self.slots, self.kernels, self.tables, rule
        _stamp(lon, lat, points.weights, points.starts, *kernel, cells, np.array(grid.size), state)

    def as_values(self, sums: Floats) -> Floats:
        grid = self.model.grid
        area = grid.cell_volumes() if self.model.cell_means else RADIUS_KM**2
        return sums.reshape(grid.size[::-1]).T / area


class AntipodeStamp(SphereStamp):
    """What the lattice's smoothed kernel lacks, round the antipode of each point."""

    name = "antipode stamp"

    def __init__(self, model: Model, reaches: Floats, softening: float) -> None:
        super().__init__(model, reaches > 0)
        h = np.radians(model.bandwidth[:, 1])
        self.tables = np.array(
            [
                _tabulate(partial(antipode.remainder, h=h[group], width=softening), reaches[group])
                for group in np.flatnonzero(self.chosen)
            ]
        )
        self.kernels[:, 1], self.kernels[:, 2] = np.degrees(reaches), math.degrees(softening)
        self.kernels[:, 4], self.kernels[:, 5] = np.maximum(self.slots, 0), 2.0
        self.nodes += 2

    def add(self, state: Floats, points: Points) -> None:
        lon, lat = points.columns
        super().add(state, points.with_columns((lon + 180, -lat)))
