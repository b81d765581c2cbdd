"""Find each query's nearest rows exactly, with a k-d tree (Friedman, Bentley and Finkel, 1977).

A query's state is a heap of (squared distance, weight) with the furthest on top. Of rows equally
far the heavier is the nearer, so the result does not depend on the rows' order.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.spaces.great_circles import unit_vectors
from pipeline.kde.spaces.metrics.distances import SQUARES, measure, squared_to_box
from pipeline.kde.spaces.metrics.tree import LEAF_ROWS, build_tree

_BLOCK = 256


@jit(inline=True)
def _further(squared: float, weight: float, other: float, other_weight: float) -> bool:
    return squared > other or (squared == other and weight < other_weight)


@jit(inline=True)
def _offer(heaps: Floats, query: int, squared: float, weight: float) -> None:
    """Put a row in a query's heap in place of the furthest, if it is nearer."""
    if not _further(heaps[query, 0, 0], heaps[query, 0, 1], squared, weight):
        return
    at, size = 0, heaps.shape[1]
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size:
            a, b = heaps[query, child + 1, 0], heaps[query, child + 1, 1]
            child += _further(a, b, heaps[query, child, 0], heaps[query, child, 1])
        if not _further(heaps[query, child, 0], heaps[query, child, 1], squared, weight):
            break
        heaps[query, at, 0], heaps[query, at, 1] = heaps[query, child, 0], heaps[query, child, 1]
        at = child
    heaps[query, at, 0], heaps[query, at, 1] = squared, weight


@jit(inline=True)
def _limit(queries: Floats, query: int, heaps: Floats) -> float:
    """Bound the squared distance to a query's neighbours, from those of the query before it."""
    step = 0.0
    for axis in range(queries.shape[1]):
        step += (queries[query, axis] - queries[query - 1, axis]) ** 2
    return float((np.sqrt(heaps[query - 1, 0, 0]) + np.sqrt(step)) ** 2 * (1 + 1e-12) + 1e-300)


@jit()
def _keep_in_reach(queries: Floats, heaps: Floats, rows: Floats, begin: int, end: int) -> int:
    """Move to the front the rows that may still be these queries' neighbours; return their end.

    Queries come in chunks, of which each sees every row but is near only some.
    """
    in_reach = np.ones(end - begin, np.bool_)
    radii = np.sqrt(heaps[:, 0, 0]) * (1 + 1e-12) + 1e-150
    for axis in range(queries.shape[1]):
        low, high = (queries[:, axis] - radii).min(), (queries[:, axis] + radii).max()
        values = rows[axis, begin:end]
        for i in range(len(values)):
            in_reach[i] &= (values[i] >= low) & (values[i] <= high)
    kept = np.count_nonzero(in_reach)
    for column in range(len(rows) if kept < len(in_reach) else 0):
        values, at = rows[column, begin:end], 0
        for i in range(len(values)):
            values[np.uint64(at)] = values[i]
            at += in_reach[i]
    return begin + int(kept)


@jit()
def _add_rows(
    queries: Floats, query_starts: Ints, rows: Floats, starts: Ints, weighted: bool, heaps: Floats
) -> None:
    """Offer rows to the heaps. `rows` is by column, with the weight last, and is overwritten."""
    values = np.empty(_BLOCK)
    for group in range(len(starts) - 1):
        begin, low, high = starts[group], query_starts[group], query_starts[group + 1]
        if begin == starts[group + 1] or low == high:
            continue
        end = _keep_in_reach(queries[low:high], heaps[low:high], rows, begin, starts[group + 1])
        if begin == end:
            continue
        # Short leaves take longer to build, and less time to search.
        many = 8 * (high - low) > end - begin
        nodes, boxes = build_tree(rows, begin, end, 48 if many else LEAF_ROWS)
        stack = np.empty(len(nodes) + 1, np.int64)
        for query in range(low, high):
            stack[0], depth = 0, 1
            limit = _limit(queries, query, heaps) if query > low else np.inf
            while depth:
                depth -= 1
                node = stack[depth]
                nearest = squared_to_box(SQUARES, queries, query, boxes, node)
                bound = heaps[query, 0, 0]
                if nearest > min(bound, limit) * (1 + 1e-15) or (nearest == bound and not weighted):
                    continue
                child = nodes[node, 2]
                if child:
                    first = squared_to_box(SQUARES, queries, query, boxes, child)
                    swap = first < squared_to_box(SQUARES, queries, query, boxes, child + 1)
                    stack[depth], stack[depth + 1] = child + swap, child + 1 - swap
                    depth += 2
                    continue
                for at in range(nodes[node, 0], nodes[node, 1], _BLOCK):
                    count = min(_BLOCK, nodes[node, 1] - at)
                    measure(SQUARES, queries, query, rows, at, count, 0.0, values)
                    for k in range(count):
                        if values[k] <= limit and values[k] <= heaps[query, 0, 0]:
                            _offer(heaps, query, values[k], rows[len(rows) - 1, at + k])


@jit()
def _add_heaps(others: Floats, heaps: Floats) -> None:
    for query in range(len(heaps)):
        for k in range(others.shape[1]):
            _offer(heaps, query, others[query, k, 0], others[query, k, 1])


def in_space(points: Points, sphere: bool) -> list[Floats]:
    """Return columns in which distance is Euclidean: on the sphere, those of the unit vector."""
    return list(unit_vectors(*points.columns) if sphere else points.columns)


@dataclass
class FindNearest(Reduction[Floats]):
    """This reduction keeps the `count` nearest rows of each query."""

    queries: Floats  # `in_space`, a row each, by group.
    starts: Ints
    count: int
    sphere: bool
    batches_joined = 8

    def __post_init__(self) -> None:
        self.size = 20 * len(self.queries) * self.count  # Long tasks: the first rows cost the most.

    def start(self) -> Floats:
        return np.full((len(self.queries), self.count, 1), complex(np.inf, 0.0)).view(np.float64)

    def add(self, state: Floats, points: Points) -> None:
        weights = np.ones(points.starts[-1]) if points.weights is None else points.weights
        rows = np.array([*in_space(points, self.sphere), weights])
        _add_rows(self.queries, self.starts, rows, points.starts, points.weights is not None, state)

    def merge(self, first: Floats, second: Floats) -> Floats:
        merged = first.copy()
        _add_heaps(second, merged)
        return merged
