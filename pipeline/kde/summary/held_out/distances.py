"""Count the weight at each distance from some places, which gives their density at any bandwidth.

A far group of places is taken as one, at its centroid (Barnes and Hut, 1986).
"""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import bits_of_float
from pipeline.kde.spaces.metrics.distances import SQUARES, squared_to_box
from pipeline.kde.spaces.metrics.tree import build_tree

_LEAF_PLACES = 48
_BINS_TO_DOUBLE, _DROPPED_BITS = 8, 49  # A squared distance's bin is its first few bits.
_DOUBLINGS = 32


def weight_by_distance(
    coordinates: Floats, weights: Floats, queries: Floats, shortest: float
) -> tuple[Floats, Floats]:
    """Return each bin's squared distance, and for each query the weight elsewhere in each bin.

    The bins start at the `shortest` distance, and reach 65,000 times as far.
    """
    rows = np.vstack([coordinates / shortest, weights])
    queries = np.ascontiguousarray(queries.T / shortest)
    nodes, boxes = build_tree(rows, 0, len(weights), _LEAF_PLACES)
    centroids = np.zeros((len(nodes), len(rows)))
    _find_centroids(rows, nodes, centroids)
    counted = np.zeros((len(queries), _BINS_TO_DOUBLE * _DOUBLINGS + 1))
    _count(queries, rows, nodes, boxes, centroids, np.empty(len(nodes) + 1, np.int64), counted)
    doublings, steps = np.divmod(np.arange(counted.shape[1] - 1), _BINS_TO_DOUBLE)
    return 2.0**doublings * (1 + (steps + 0.5) / _BINS_TO_DOUBLE) * shortest**2, counted[:, :-1]


@jit()
def _find_centroids(rows: Floats, nodes: Ints, centroids: Floats) -> None:
    """Write each node's centroid, and last its weight."""
    axes = len(rows) - 1
    for node in range(len(nodes) - 1, -1, -1):
        child = nodes[node, 2]
        if child:
            for field in range(axes + 1):
                centroids[node, field] = centroids[child, field] + centroids[child + 1, field]
            continue
        for row in range(nodes[node, 0], nodes[node, 1]):
            centroids[node, axes] += rows[axes, row]
            for axis in range(axes):
                centroids[node, axis] += rows[axes, row] * rows[axis, row]
    for node in range(len(nodes)):
        for axis in range(axes):
            centroids[node, axis] /= max(centroids[node, axes], 1e-300)


@jit(inline=True)
def _bin_of(squared: float) -> int:
    within = min(max(squared, 1.0), 2.0**_DOUBLINGS)
    return (bits_of_float(within) - bits_of_float(1.0)) >> _DROPPED_BITS


@jit()
def _count(
    queries: Floats,
    rows: Floats,
    nodes: Ints,
    boxes: Floats,
    centroids: Floats,
    stack: Ints,
    counted: Floats,
) -> None:
    axes = len(rows) - 1
    for query in range(len(queries)):
        stack[0], depth = 0, 1
        while depth:
            depth -= 1
            node = stack[depth]
            diagonal = to_centroid = 0.0
            for axis in range(axes):
                diagonal += (boxes[node, 1, axis] - boxes[node, 0, axis]) ** 2
                to_centroid += (centroids[node, axis] - queries[query, axis]) ** 2
            gap = squared_to_box(SQUARES, queries, query, boxes, node)
            if gap > 0 and diagonal < max(gap, 1.0):
                counted[query, _bin_of(to_centroid)] += centroids[node, axes]
            elif nodes[node, 2]:
                stack[depth], stack[depth + 1] = nodes[node, 2], nodes[node, 2] + 1
                depth += 2
            else:
                for row in range(nodes[node, 0], nodes[node, 1]):
                    squared = 0.0
                    for axis in range(axes):
                        squared += (rows[axis, row] - queries[query, axis]) ** 2
                    counted[query, _bin_of(squared)] += rows[axes, row] * (squared > 0)
