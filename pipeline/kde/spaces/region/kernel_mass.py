"""Find how much of a round kernel lies inside a region, by an integral along the outline.

Let M(r) be the kernel's mass within r of its centre. By Green's theorem, the mass inside is the
outline's winding number, less the integral of (1 - M) dθ / 2π, which only edges in reach add to.
This holds on the sphere too, with θ the bearing and r the chord.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.quadrature import gauss_legendre, integral, look_up, tabulate
from pipeline.kde.spaces.metrics.distances import SQUARES, squared_to_box
from pipeline.kde.spaces.region.boundary import END, SLIVERS, START, Boundary
from pipeline.kde.spaces.region.polygon import Region, folded
from pipeline.kde.spaces.region.winding import winding_number
from pipeline.kde.spaces.smoothing import Smoothing

LEAST_MASS = 1e-100  # No mass is given as less, so that it can divide.
_PIECES = 512
_TWO_NODES = tuple(gauss_legendre(2)[0].tolist())
_NUDGE = 1e-7  # In bandwidths. It takes a place off the outline, where bearings have no meaning.
_ROUNDING = 3e-3  # A mass further than this outside [0, 1] has a wrong winding number.


class KernelMass(NamedTuple):
    """This holds all that the compiled loops need of one kernel and one region."""

    segments: Floats
    nodes: Ints
    boxes: Floats
    levels: Floats  # This and the next two are the boundary's `Strips`.
    strip_starts: Ints
    strip_edges: Floats
    heights: Floats  # The kernel, tabulated up to its reach.
    masses: Floats  # M(r) / r², likewise.
    quadrature: Floats
    whitening: Floats
    corner: Floats  # The low corner of the region's box.
    nudge: Floats
    arc: float  # The bandwidth in radians, or 0 in a plane.
    depth: int  # Of the tree.
    reach: float
    slack: float
    panel: float  # The longest stretch that one quadrature rule covers.
    short: float  # Two nodes cover so much, if it is also under `distant` times its distance.
    distant: float

    @classmethod
    def of(cls, region: Region, smoothing: Smoothing, tolerance: float) -> "KernelMass":
        """Prepare for the kernel of a single group."""
        kernel, boundary = smoothing.kernel, Boundary.of(region, smoothing, tolerance)
        reach = (
            math.sqrt(2 * math.log(3 / tolerance))
            if kernel.is_gaussian
            else kernel.reach(tolerance)
        )
        if arc := math.radians(smoothing.h[0, 1]) if region.geographic else 0.0:
            reach = 2 * math.sin(min(reach * arc, math.pi) / 2) / arc

        def height(r: Floats) -> Floats:
            distance = 2 * np.arcsin(np.minimum(r * arc / 2, 1)) / arc if arc else r
            return np.exp(kernel.profile.log_at(distance))

        def mass(r: Floats) -> Floats:
            return integral(lambda s: 2 * np.pi * s * height(s), r)

        def mass_per_square(r: Floats) -> Floats:
            r = np.maximum(r, 1e-12)
            return mass(r) / r**2

        total = mass(np.linspace(0, reach, 3 * _PIECES + 1))[-1]
        return cls(
            *boundary[:3],
            *boundary.strips,
            heights=tabulate(height, reach, _PIECES) / total,
            masses=tabulate(mass_per_square, reach, _PIECES) / total,
            quadrature=gauss_legendre(4),
            whitening=smoothing.whitening[0].copy(),
            corner=np.transpose(region.bounds)[0].copy(),
            nudge=smoothing.narrowest[0] * [_NUDGE, 0.618 * _NUDGE],
            arc=arc,
            depth=_depth_of(boundary.nodes),
            reach=float(reach),
            slack=boundary.slack,
            panel=float(kernel.deviation * min(10 * tolerance**0.25, 1.001)),
            short=float(kernel.deviation * min(4 * tolerance**0.25, 0.5)),
            distant=min(1.5 * tolerance**0.25, 0.2),
        )


def _depth_of(nodes: Ints) -> int:
    depth, level = 1, np.zeros(1, np.int64)
    while len(firsts := nodes[level, 2][nodes[level, 2] > 0]):
        depth, level = depth + 1, np.append(firsts, firsts + 1)
    return depth


Vector = tuple[float, float, float]


@jit(inline=True)
def _dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@jit(inline=True)
def _from_centre(segments: Floats, k: int, at: int, centre: Vector) -> Vector:
    x, y, z = centre
    return segments[k, at] - x, segments[k, at + 1] - y, segments[k, at + 2] - z


@jit(inline=True)
def _beyond_per_square(shape: KernelMass, r2: float) -> float:
    """Return 1 - M, over the squared distance from the axis through the kernel's centre."""
    beyond = 1 - r2 * look_up(shape.masses, math.sqrt(r2) * (1 / shape.reach))
    return beyond / (r2 * max(1 - shape.arc * shape.arc / 4 * r2, 1e-5))


@jit(inline=True)
def _beyond_segment(shape: KernelMass, a: Vector, b: Vector, east: Vector, north: Vector) -> float:
    """Return the integral of (1 - M) dθ from a to b, which are offsets from the kernel's centre."""
    step, reach = (b[0] - a[0], b[1] - a[1], b[2] - a[2]), shape.reach
    length2, along, start2 = _dot(step, step), _dot(a, step), _dot(a, a)
    x, y, dx, dy = _dot(a, east), _dot(a, north), _dot(step, east), _dot(step, north)
    cross, curvature, total = x * dy - y * dx, shape.arc * shape.arc / 4, 0.0
    # Most segments are short and far, and two nodes do for them.
    is_short = length2 < min(shape.short**2, start2 * shape.distant**2)
    if is_short and max(start2, _dot(b, b)) < reach * reach:
        for t in _TWO_NODES:
            total += _beyond_per_square(shape, start2 + t * (2 * along + t * length2))
        return total * cross / 2

    discriminant = along * along - length2 * (start2 - reach * reach)
    if not discriminant > 0:
        return 0.0
    first = max((-along - math.sqrt(discriminant)) / length2, 0.0)
    last = min((-along + math.sqrt(discriminant)) / length2, 1.0)
    if first >= last:
        return 0.0
    # Near the centre, 1 / r² is too steep for quadrature, and its integral is the angle itself.
    is_near = start2 < 9 * length2 and curvature * start2 < 0.5
    panels = int((last - first) * math.sqrt(length2) / shape.panel) + 1
    for panel in range(panels):
        for node in range(4):
            t = first + (last - first) * (panel + shape.quadrature[0, node]) / panels
            r2 = max(start2 + t * (2 * along + t * length2), 0.0)
            if is_near:
                value = -look_up(shape.masses, math.sqrt(r2) / reach) / (1 - curvature * r2)
            else:
                value = _beyond_per_square(shape, r2)
            total += value * shape.quadrature[1, node]
    total *= cross * (last - first) / panels
    if not is_near:
        return total
    facing = (x + first * dx) * (x + last * dx) + (y + first * dy) * (y + last * dy)
    return total + math.atan2(cross * (last - first), facing)


@jit()
def mass_at(shape: KernelMass, x: float, y: float, margin: float) -> float:
    """Return the mass inside the region of the kernel at a place.

    With a `margin`, in bandwidths, return NaN unless the mass is 0 or 1 everywhere so near.
    """
    x, y, arc = x + shape.nudge[0], y + shape.nudge[1], shape.arc
    if arc:
        if abs(y) > 90:  # A node of a table may lie past the pole.
            x, y = x + 180, math.copysign(180, y) - y
        x = folded(x, shape.corner[0], 360.0)
        lon, lat = math.radians(x), math.radians(y)
        east, ring, rise = (-math.sin(lon), math.cos(lon), 0.0), math.cos(lat), math.sin(lat)
        north = -rise * east[1], rise * east[0], ring
        centre = ring * east[1] / arc, -ring * east[0] / arc, rise / arc
    else:
        u, v, whitening = x - shape.corner[0], y - shape.corner[1], shape.whitening
        east, north = (1.0, 0.0, 0.0), (0.0, 1.0, 0.0)
        centre = whitening[0, 0] * u, whitening[1, 0] * u + whitening[1, 1] * v, 0.0

    segments, nodes, reach = shape.segments, shape.nodes, shape.reach
    query, stack, depth, mass = np.empty((1, 3)), np.empty(shape.depth, np.int64), 1, 0.0
    query[0, 0], query[0, 1], query[0, 2] = centre
    stack[0], furthest = 0, (reach + shape.slack + margin) ** 2
    while depth:
        depth -= 1
        node = stack[depth]
        if squared_to_box(SQUARES, query, 0, shape.boxes, node) > furthest:
            continue
        if nodes[node, 2]:
            stack[depth], stack[depth + 1] = nodes[node, 2], nodes[node, 2] + 1
            depth += 2
            continue
        for k in range(nodes[node, 0], nodes[node, 1]):
            a, b = _from_centre(segments, k, START, centre), _from_centre(segments, k, END, centre)
            if _dot(a, a) + 2 * _dot(a, b) + _dot(b, b) > 4 * furthest:
                continue
            if margin:
                return math.nan
            mass -= _beyond_segment(shape, a, b, east, north) * (0.5 / math.pi)
            for at in (SLIVERS, SLIVERS + 4):
                offset = _from_centre(segments, k, at, centre)
                r2 = _dot(offset, offset)
                if segments[k, at + 3] != 0 and r2 < reach * reach:
                    mass += segments[k, at + 3] * look_up(
                        shape.heights, math.sqrt(r2) * (1 / reach)
                    )
    mass += winding_number(x, y, shape.levels, shape.strip_starts, shape.strip_edges)
    # On the sphere, a place may lie between an edge and its chord.
    mass += (mass < -_ROUNDING) - (mass > 1 + _ROUNDING)
    return min(max(mass, LEAST_MASS), 1.0)
