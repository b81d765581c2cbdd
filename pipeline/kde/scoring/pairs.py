"""Sum kernels directly between query points and one batch of rows, all whitened.

A query's sum is kept as `total * exp(-shift)`, with `shift` the least exponent met so far, so it
keeps its digits however far out in the tails the query lies.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import exp_of_minus
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import smaller
from pipeline.kde.kernels.compiled_profiles import shape_at, value_at
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.spaces.metrics.distances import PRODUCT, distance_code, measure, squared_to_box
from pipeline.kde.spaces.metrics.tree import LEAF_ROWS, build_tree

SHIFT, TOTAL, COINCIDENT = range(3)  # The last is the weight of the rows on the query itself.
NO_SHIFT = 1e305

_TREE_AXES = 6  # With more axes, or fewer queries, a tree saves less than it costs.
_TREE_QUERIES = 40
_BLOCK = 256


@jit(reorder=True, inline=True)
def _weighted_sum(values: Floats, rows: Floats, begin: int, count: int) -> float:
    total, weight = 0.0, np.uint64(len(rows) - 1)
    for k in range(count):
        total += values[k] * rows[weight, np.uint64(begin + k)]
    return total


@jit(inline=True)
def _least(values: Floats, count: int) -> float:
    least = NO_SHIFT
    for k in range(count):
        least = smaller(least, values[k])
    return least


@jit(inline=True)
def _add_block(
    profile: int,
    edge: float,
    code: int,
    queries: Floats,
    query: int,
    rows: Floats,
    begin: int,
    count: int,
    arc_h: float,
    leave_out: bool,
    originals: Floats,
    values: Floats,
    to_original: Floats,
    state: Floats,
) -> None:
    measure(code, queries, query, rows, begin, count, arc_h, values)
    least = _least(values, count)
    if len(originals):
        measure(code, originals, query, rows, begin, count, arc_h, to_original)
    if len(originals) or (leave_out and least == 0):
        for k in range(count):
            if (to_original[k] if len(originals) else values[k]) == 0:
                state[query, COINCIDENT] += rows[len(rows) - 1, begin + k]
                values[k] = NO_SHIFT
        least = _least(values, count)
    if least >= min(edge, NO_SHIFT):
        return
    shift = 0.0
    if code == PRODUCT:
        for k in range(count):
            values[k] = values[k] < edge
        for axis in range(queries.shape[1]):
            at = queries[query, axis]
            for k in range(count):
                gap = rows[axis, np.uint64(begin + k)] - at
                values[k] = values[k] * value_at(profile, gap * gap)
    elif edge < np.inf:
        for k in range(count):
            values[k] = value_at(profile, values[k])
    else:
        shift = min(shape_at(profile, least), state[query, SHIFT])
        if shift < state[query, SHIFT]:
            state[query, TOTAL] *= exp_of_minus(state[query, SHIFT] - shift)
        for k in range(count):
            values[k] = exp_of_minus(max(shape_at(profile, values[k]) - shift, 0.0))
    state[query, SHIFT] = shift
    state[query, TOTAL] += _weighted_sum(values, rows, begin, count)


def pair_summer(kernel: Kernel, sphere: bool) -> Callable[..., None]:
    return _summer(kernel.profile.index, kernel.profile.edge, distance_code(kernel, sphere))


@cache
def _summer(profile: int, edge: float, code: int) -> Callable[..., None]:
    @jit(variant=f"{profile}_{code}")
    def add_pairs(
        queries: Floats,
        query_starts: Ints,
        rows: Floats,
        starts: Ints,
        arc_h: Floats,
        negligible: Floats,
        leave_out: bool,
        originals: Floats,
        state: Floats,
    ) -> None:
        """Add each row's kernel to the state of each query in its group.

        `rows` is by column, with the weight last, and is reordered. Rows are skipped where the
        kernel is below the group's `negligible` share of a query's sum. With `leave_out`, rows on
        the query itself (or on its entry in `originals`, if given) are weighed and not summed.
        """
        values, to_original = np.empty(_BLOCK), np.empty(_BLOCK)
        for group in range(len(starts) - 1):
            first, last = query_starts[group], query_starts[group + 1]
            begin, end = starts[group], starts[group + 1]
            if first == last or begin == end:
                continue
            # Without a tree, each stretch of rows meets every query while it is in the cache.
            many_pairs = end - begin > 2 * LEAF_ROWS and last - first > _TREE_QUERIES
            walk = many_pairs and len(rows) <= _TREE_AXES + 1
            nodes, boxes = build_tree(rows, begin, end if walk else begin + 1, LEAF_ROWS)
            stack = np.empty(len(nodes) + 1, np.int64)
            for stretch in range(begin, end, end - begin if walk else _BLOCK):
                if not walk:
                    nodes[0, 0], nodes[0, 1] = stretch, min(stretch + _BLOCK, end)
                for query in range(first, last):
                    stack[0], depth, limit, stale = 0, 1, np.inf, True
                    while depth:
                        depth -= 1
                        node = stack[depth]
                        nearest = squared_to_box(code, queries, query, boxes, node) if walk else 0.0
                        if nearest >= edge:
                            continue
                        if nearest > 0 and edge == np.inf:
                            if stale:
                                least_term = state[query, TOTAL] * negligible[group]
                                limit = state[query, SHIFT] - math.log(least_term)
                                stale = False
                            if shape_at(profile, nearest) > limit:
                                continue
                        child = nodes[node, 2]
                        if child:  # The nearer goes first, and lets more be skipped.
                            to_left = squared_to_box(code, queries, query, boxes, child)
                            swap = to_left < squared_to_box(code, queries, query, boxes, child + 1)
                            stack[depth], stack[depth + 1] = child + swap, child + 1 - swap
                            depth += 2
                            continue
                        stale = True
                        for at in range(nodes[node, 0], nodes[node, 1], _BLOCK):
                            count = min(_BLOCK, nodes[node, 1] - at)
                            _add_block(
                                profile,
                                edge,
                                code,
                                queries,
                                query,
                                rows,
                                at,
                                count,
                                arc_h[group],
                                leave_out,
                                originals,
                                values,
                                to_original,
                                state,
                            )

    return add_pairs
