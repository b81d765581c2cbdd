"""Restate a region's outline in bandwidths, with no more detail than a kernel can feel.

A run of short edges is replaced by its chord. The slivers between the two become a point that adds
their area and a point that takes it away, each at its centroid, so the error is of second order.
"""

import math
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.spaces.great_circles import unit_vectors
from pipeline.kde.spaces.metrics.tree import build_tree
from pipeline.kde.spaces.region.polygon import Region
from pipeline.kde.spaces.region.winding import Strips
from pipeline.kde.spaces.smoothing import Smoothing

# A segment has its two ends and then its two slivers, each as x, y, z. A sliver's area follows it.
START, END, SLIVERS, _FIELDS = 0, 3, 6, 14
_MOST_POINTS = 1 << 20  # That are added along long edges.
_LEAF_SEGMENTS = 16
_MOST_DEGREES = 1.0  # Of longitude in one run, which near a pole is a very short way.


class Boundary(NamedTuple):
    """The segments are in bandwidths, and in the order of a k-d tree of their middles."""

    segments: Floats
    nodes: Ints
    boxes: Floats
    slack: float  # No part of a segment lies further than this from its middle.
    strips: Strips  # Of the same segments, in the region's own coordinates.

    @classmethod
    def of(cls, region: Region, smoothing: Smoothing, tolerance: float) -> "Boundary":
        """Lay the outline out for the kernel of a single group."""
        points, starts = _divided(region, smoothing, tolerance)
        if region.geographic:
            places = unit_vectors(*points.T).T / math.radians(smoothing.h[0, 1])
        else:
            whitened = (points - np.transpose(region.bounds)[0]) @ smoothing.whitening[0].T
            places = np.column_stack([whitened, np.zeros(len(points))])
        kernel, segments = smoothing.kernel, np.zeros((len(points), _FIELDS))
        # A point stands for a sliver less well where the kernel has a step or a corner.
        run = 5 * tolerance**0.5 if kernel.profile.has_sharp_edge else 1.5 * tolerance**0.25
        run, edges = min(run, 0.2) * kernel.deviation, np.empty((len(points), 4))
        places = np.ascontiguousarray(places)
        count = _simplify(points, places, starts, region.geographic, run, segments, edges)

        first, last = segments[:count, START:END], segments[:count, END:SLIVERS]
        rows = np.vstack([((first + last) / 2).T, np.arange(count)]).copy()
        nodes, boxes = build_tree(rows, 0, count, _LEAF_SEGMENTS)
        slack = float(np.linalg.norm(last - first, axis=1).max() / 2 + run)
        return cls(segments[rows[-1].astype(int)], nodes, boxes, slack, Strips.of(edges[:count]))


def _divided(region: Region, smoothing: Smoothing, tolerance: float) -> tuple[Floats, Ints]:
    """Return the rings, with edges no longer than the kernel is wide."""
    steps, longest = np.diff(region.points, axis=0, append=0), smoothing.kernel.deviation
    steps[region.starts[1:] - 1] = 0
    lengths = np.hypot(*(steps @ smoothing.whitening[0].T).T)
    if region.geographic:  # A chord must also stay close to its edge, which is curved.
        h = smoothing.h[0, 1]
        longest = min(longest, math.sqrt(4 * tolerance / math.radians(h)), _MOST_DEGREES / h)
    pieces = (lengths // max(longest, lengths.sum() / _MOST_POINTS)).astype(np.int64) + 1
    firsts, owners = np.append(0, pieces.cumsum()), np.arange(len(pieces)).repeat(pieces)
    shares = (np.arange(len(owners)) - firsts[owners]) / pieces[owners]
    points = region.points.take(owners, axis=0) + steps.take(owners, axis=0) * shares[:, None]
    return points, firsts[region.starts]


@jit(inline=True)
def _add_sliver(places: Floats, apex: int, k: int, geographic: bool, segment: Floats) -> None:
    """Add the triangle between the apex and the edge from point k to the sliver of its sign."""
    x, y, z = places[apex, 0], places[apex, 1], places[apex, 2]
    ax, ay, az = places[k, 0] - x, places[k, 1] - y, places[k, 2] - z
    bx, by, bz = places[k + 1, 0] - x, places[k + 1, 1] - y, places[k + 1, 2] - z
    area = (ax * by - ay * bx) / 2
    if geographic:
        upward = x * (ay * bz - az * by) + y * (az * bx - ax * bz) + z * 2 * area
        area = upward / math.sqrt(x * x + y * y + z * z) / 2
    at = SLIVERS if area > 0 else SLIVERS + 4
    segment[at] += area * (ax + bx) / 3
    segment[at + 1] += area * (ay + by) / 3
    segment[at + 2] += area * (az + bz) / 3
    segment[at + 3] += area


@jit()
def _simplify(
    points: Floats,
    places: Floats,
    starts: Ints,
    geographic: bool,
    run: float,
    segments: Floats,
    edges: Floats,
) -> int:
    """Write the segments, and the same as edges between the points. Return how many there are."""
    count = 0
    for ring in range(len(starts) - 1):
        first, end = starts[ring], starts[ring + 1] - 1
        while first < end:
            last, segment = first, segments[count]
            while last < end:
                squared = 0.0
                for axis in range(3):
                    squared += (places[last + 1, axis] - places[first, axis]) ** 2
                turned = geographic and abs(points[last + 1, 0] - points[first, 0]) > _MOST_DEGREES
                if squared > run * run or turned:
                    break
                if last > first:
                    _add_sliver(places, first, last, geographic, segment)
                last += 1
            last = max(last, first + 1)
            for axis in range(3):
                segment[START + axis], segment[END + axis] = places[first, axis], places[last, axis]
                for at in (SLIVERS, SLIVERS + 4):
                    offset = segment[at + axis] / segment[at + 3] if segment[at + 3] else 0.0
                    segment[at + axis] = places[first, axis] + offset
            for axis in range(2):
                edges[count, axis], edges[count, 2 + axis] = points[first, axis], points[last, axis]
            first, count = last, count + 1
    return count
