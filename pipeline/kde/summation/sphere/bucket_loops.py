"""Sort rows into buckets, and add each bucket's kernels to the centres round it.

Seen from a bucket's middle, a place is a vector east, north and up on the unit sphere. A squared
chord is then linear in a row's vector, with four coefficients for each centre. Angles are in
degrees.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import cosine_of_degrees, near_meridian, sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES, if_below, load, store
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.kernels.profiles import Profile
from pipeline.kde.summation.shared.cells import padded_line

_CHUNK = 256  # Rows whose sum single precision can hold.


class Buckets(NamedTuple):
    """Compiled loops see one group's grid, kernel and buckets in this form."""

    west: float
    south: float
    width: float
    height: float
    columns: int
    lines: int
    comes_round: bool
    side: int  # Cells along each side of a bucket.
    h: float
    cusp: float
    furthest: float  # Rows nearer a pole than this latitude are left out.
    columns_beyond: int  # How many cells a kernel can reach past its bucket.
    lines_beyond: int
    nodes: Floats  # From -1 to 1.
    lagrange: Floats  # Each node's weight, by power of the place, highest first.


def add_buckets(
    profile: Profile,
    lon: Floats,
    lat: Floats,
    weights: Floats | None,
    buckets: Buckets,
    precision: type[np.floating],
    sums: Floats,
) -> None:
    """Add one group's rows to its grid, whose lines are padded."""
    # Buckets are numbered from so many outside the grid's corner.
    before = np.ceil(np.array([buckets.columns_beyond, buckets.lines_beyond]) / buckets.side)
    counts = (
        np.ceil(np.array([buckets.columns, buckets.lines]) / buckets.side) + 2 * before
    ).astype(int)
    starts, rows = (
        np.zeros(counts[1] + 2, np.int64),
        np.empty((len(lon), 2 if weights is None else 3)),
    )
    _sort_by_ring(
        lon, lat, weights, buckets, before, counts, np.empty(len(lon), np.int32), starts, rows
    )
    room = (2 * buckets.columns_beyond + buckets.side) * (2 * buckets.lines_beyond + buckets.side)
    room += 2 * LANES
    centres, cells = np.zeros((5, room), precision), np.zeros((2, room), np.int64)
    vectors = np.zeros((4, _CHUNK), precision)
    in_ring, firsts = np.empty((3, np.diff(starts).max())), np.empty(counts[0] + 2, np.int64)
    scratch = np.empty((2 * len(buckets.nodes) + 3, _CHUNK))
    add = _adder(profile.index, profile.has_cusp, profile.jumps)
    add(rows, starts, buckets, before, centres, cells, vectors, in_ring, firsts, scratch, sums)


@jit()
def _sort_by_ring(
    lon: Floats,
    lat: Floats,
    weights: Floats | None,
    buckets: Buckets,
    before: Floats,
    counts: Ints,
    rings: Any,
    starts: Ints,
    rows: Floats,
) -> None:
    """Write the rows in reach of the grid, ring by ring, with their places counted in buckets."""
    per_width, per_height = 1 / (buckets.side * buckets.width), 1 / (buckets.side * buckets.height)
    middle = buckets.west + buckets.columns * buckets.width / 2
    for i in range(len(lon)):
        x = (near_meridian(lon[i], middle) - buckets.west) * per_width + before[0]
        y = (lat[i] - buckets.south) * per_height + before[1]
        taken = (
            (x >= 0)
            & (x < counts[0])
            & (y >= 0)
            & (y < counts[1])
            & (abs(lat[i]) <= buckets.furthest)
        )
        rings[i] = np.int32(y if taken else -1.0)
    for i in range(len(lon)):
        starts[np.uint64(rings[i] + 2)] += rings[i] >= 0
    for ring in range(2, len(starts)):
        starts[ring] += starts[ring - 1]
    for i in range(len(lon)):
        if rings[i] >= 0:
            at = np.uint64(starts[np.uint64(rings[i] + 1)])
            starts[np.uint64(rings[i] + 1)] += 1
            rows[at, 0] = (near_meridian(lon[i], middle) - buckets.west) * per_width + before[0]
            rows[at, 1] = (lat[i] - buckets.south) * per_height + before[1] - rings[i]
            if weights is not None:
                rows[at, 2] = weights[i]


@jit(inline=True)
def _sort_by_column(rows: Floats, firsts: Ints, in_ring: Floats) -> None:
    """Sort a ring's rows by bucket, with their places within it from -1 to 1."""
    for column in range(len(firsts)):
        firsts[column] = 0
    last = len(firsts) - 3
    for i in range(len(rows)):
        firsts[np.uint64(min(int(rows[i, 0]), last) + 2)] += 1
    for column in range(2, len(firsts)):
        firsts[column] += firsts[column - 1]
    for i in range(len(rows)):
        column = min(int(rows[i, 0]), last)
        at = np.uint64(firsts[np.uint64(column + 1)])
        firsts[np.uint64(column + 1)] += 1
        in_ring[0, at], in_ring[1, at] = 2 * (rows[i, 0] - column) - 1, 2 * rows[i, 1] - 1
        in_ring[2, at] = rows[i, 2] if rows.shape[1] == 3 else 1.0


@jit(inline=True)
def _seen_from(
    sine: float,
    cosine: float,
    half_east: float,
    whole_east: float,
    half_north: float,
    whole_north: float,
) -> tuple[float, float, float]:
    """Return a place's vector, from the sines of its offsets and of their halves."""
    drop = 2 * half_north * half_north
    ring = cosine * (1 - drop) - sine * whole_north
    sag = 2 * ring * half_east * half_east
    return ring * whole_east, whole_north + sine * sag, -drop - cosine * sag


@jit(inline=True)
def _small_sine(radians: float) -> float:
    return radians * (1 - radians * radians * (1 / 6 - radians * radians * (1 / 120)))


@jit()
def _list_centres(
    buckets: Buckets, first_line: int, bend: float, centres: Any, cells: Ints
) -> tuple[int, int]:
    """List the centres for a ring of buckets: from the front those that take every row, and from
    the back the others. Return where the first end and the second begin."""
    side, room = buckets.side, centres.shape[1] - 2 * LANES  # The rest is for vectors to overrun.
    middle = buckets.south + (first_line + side / 2) * buckets.height
    sine, cosine = sine_of_degrees(middle), cosine_of_degrees(middle)
    reach, cusp = 2 * sine_of_degrees(buckets.h / 2), math.radians(buckets.cusp * buckets.h)
    widest = cosine_of_degrees(max(abs(middle) - side * buckets.height / 2, 0.0))
    radius = math.radians(side / 2) * math.sqrt((buckets.width * widest) ** 2 + buckets.height**2)
    nearest = max(reach - 1.001 * radius, 0.0) ** 2
    front, back = 0, room
    for column in range(-buckets.columns_beyond, side + buckets.columns_beyond):
        turn = (column + 0.5 - side / 2) * buckets.width
        half_east, whole_east = sine_of_degrees(turn / 2), sine_of_degrees(turn)
        if cosine * abs(whole_east) > 2 * (reach + radius):
            continue
        lowest = max(first_line - buckets.lines_beyond, 0)
        for line in range(lowest, min(first_line + side + buckets.lines_beyond, buckets.lines)):
            rise = (line - first_line + 0.5 - side / 2) * buckets.height
            half_north, whole_north = sine_of_degrees(rise / 2), sine_of_degrees(rise)
            east, north, up = _seen_from(
                sine, cosine, half_east, whole_east, half_north, whole_north
            )
            if -2 * up > (reach + 1.001 * radius) ** 2:
                continue
            smooth = cusp * cusp <= -2 * up < nearest
            at = back - 1 if smooth else front
            front, back = front + 1 - smooth, back - smooth
            # The arc follows its tangent here. Rows come in units of the reach, or of its square.
            chord2 = -2 * up / reach**2
            slope = -2 * (1 + bend * (2 * chord2 - 1))
            centres[0, at], centres[1, at] = slope * east / reach, slope * north / reach
            centres[2, at], centres[3, at] = slope * (1 + up), chord2 * (1 + bend * (chord2 - 1))
            cells[0, at], cells[1, at] = column, column * padded_line(buckets.lines) + line
    return front, back


@jit(inline=True)
def _to_vectors(
    buckets: Buckets, middle: float, rows: Floats, begin: int, count: int, vectors: Any
) -> float:
    """Write some rows' vectors and weights. Return the scale by which the weights were divided."""
    sine, cosine = sine_of_degrees(middle), cosine_of_degrees(middle)
    per_reach, heaviest = 0.5 / sine_of_degrees(buckets.h / 2), 1e-300
    wide, tall = (
        math.radians(buckets.side * buckets.width / 2),
        math.radians(buckets.side * buckets.height / 2),
    )
    for k in range(count):
        heaviest = max(heaviest, abs(rows[2, np.uint64(begin + k)]))
    per_weight = 1 / heaviest
    for k in range(count):
        x, y = rows[0, np.uint64(begin + k)] * wide, rows[1, np.uint64(begin + k)] * tall
        sines = _small_sine(x / 2), _small_sine(x), _small_sine(y / 2), _small_sine(y)
        east, north, up = _seen_from(sine, cosine, *sines)
        vectors[0, k], vectors[1, k] = east * per_reach, north * per_reach
        vectors[2, k], vectors[3, k] = up * per_reach**2, rows[2, np.uint64(begin + k)] * per_weight
    return heaviest


@jit(reorder=True, inline=True)
def _add_to_nodes(lagrange: Floats, rows: Floats, begin: int, count: int, scratch: Floats) -> None:
    """Add some rows' weights to the nodes', which are in row 2 of `scratch`."""
    nodes = len(lagrange)
    for slot in range(2 * nodes):
        axis, node, shares = slot // nodes, slot % nodes, scratch[3 + slot]
        for k in range(count):
            shares[k] = lagrange[0, node]
        for power in range(1, nodes):
            for k in range(count):
                shares[k] = shares[k] * rows[axis, np.uint64(begin + k)] + lagrange[power, node]
    for node in range(nodes * nodes):
        across, along, total = scratch[3 + node // nodes], scratch[3 + nodes + node % nodes], 0.0
        for k in range(count):
            total += across[k] * along[k] * rows[2, np.uint64(begin + k)]
        scratch[2, node] += total


@jit(inline=True)
def _add_to_cells(
    buckets: Buckets,
    column: int,
    cells: Ints,
    first: int,
    last: int,
    values: Any,
    scale: float,
    sums: Floats,
) -> None:
    """Add the centres' sums. `cells` has each one's column, and its index, from the bucket's."""
    line, columns, beyond = padded_line(buckets.lines), buckets.columns, buckets.columns_beyond
    if beyond <= column <= columns - buckets.side - beyond:  # As is usual, no end is in reach.
        for k in range(np.uint64(first), np.uint64(last)):
            sums[np.uint64(column * line + cells[1, k])] += scale * values[k]
        return
    for k in range(first, last):
        at = column + cells[0, k]
        if buckets.comes_round or 0 <= at < columns:
            sums[(at % columns - cells[0, k]) * line + cells[1, k]] += scale * values[k]


@jit(inline=True)
def _sum_at_centres(
    profile: int, has_cusp: bool, centres: Any, first: int, last: int, vectors: Any, count: int
) -> None:
    """Write the sums in the last row of `centres`. Two vectors hide each other's latency."""
    room = centres.shape[1]
    for k in range(first, last, 2 * LANES):
        a, b = load(centres, k), load(centres, room + k)
        c, d = load(centres, 2 * room + k), load(centres, 3 * room + k)
        e, f = load(centres, k + LANES), load(centres, room + k + LANES)
        g, h = load(centres, 2 * room + k + LANES), load(centres, 3 * room + k + LANES)
        total = other_total = d * 0.0
        for i in range(count):
            east, north, up, weight = vectors[0, i], vectors[1, i], vectors[2, i], vectors[3, i]
            r2, other_r2 = d + a * east + b * north + c * up, h + e * east + f * north + g * up
            if has_cusp:  # Rounding must not take a square root's argument below 0.
                r2, other_r2 = if_below(r2, 0.0, 0.0, r2), if_below(other_r2, 0.0, 0.0, other_r2)
            total = total + value_at(profile, r2) * weight
            other_total = other_total + value_at(profile, other_r2) * weight
        store(centres, 4 * room + k, total)
        store(centres, 4 * room + k + LANES, other_total)


@cache
def _adder(profile: int, has_cusp: bool, jumps: bool) -> Callable[..., None]:
    @jit(variant=profile)
    def add(
        rows: Floats,
        starts: Ints,
        buckets: Buckets,
        before: Floats,
        centres: Any,
        cells: Ints,
        vectors: Any,
        in_ring: Floats,
        firsts: Ints,
        scratch: Floats,
        sums: Floats,
    ) -> None:
        room, nodes, side = centres.shape[1], len(buckets.nodes), buckets.side
        # It turns squared chords into squared arcs. A step needs only the edge, where they agree.
        bend = 0.0 if jumps else sine_of_degrees(buckets.h / 2) ** 2 / 3
        for node in range(nodes * nodes):
            scratch[0, node], scratch[1, node] = (
                buckets.nodes[node // nodes],
                buckets.nodes[node % nodes],
            )
        for ring in range(len(starts) - 2):
            if starts[ring] == starts[ring + 1]:
                continue
            first_line = (ring - int(before[1])) * side
            middle = buckets.south + (first_line + side / 2) * buckets.height
            front, back = _list_centres(buckets, first_line, bend, centres, cells)
            _sort_by_column(rows[starts[ring] : starts[ring + 1]], firsts, in_ring)
            for bucket in range(len(firsts) - 2):
                begin, end = firsts[bucket], firsts[bucket + 1]
                crowded, column = (
                    end - begin > nodes * (nodes + 2),
                    (bucket - int(before[0])) * side,
                )
                for node in range(nodes * nodes if crowded else 0):
                    scratch[2, node] = 0.0
                # The rows come a chunk at a time, and then the nodes that stand for them.
                for at in range(begin, end + (_CHUNK if crowded else 0), _CHUNK):
                    source, first, count = in_ring, at, min(_CHUNK, end - at)
                    if at >= end:
                        source, first, count = scratch, 0, nodes * nodes
                    elif crowded:
                        _add_to_nodes(buckets.lagrange, in_ring, at, count, scratch)
                    scale = _to_vectors(buckets, middle, source, first, count, vectors)
                    for part in range(int(at >= end), 1 if crowded and at < end else 2):
                        low, high = (back, room - 2 * LANES) if part else (0, front)
                        _sum_at_centres(profile, has_cusp, centres, low, high, vectors, count)
                        _add_to_cells(buckets, column, cells, low, high, centres[4], scale, sums)

    return add
