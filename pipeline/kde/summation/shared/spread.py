"""Add each point's stencil of weights to its group's lattice. Most of a scan's time goes here."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import add_row, polynomials_at, prefetch, whole_number
from pipeline.kde.summation.shared.spline import Stencil

_BLOCK = 512  # Points located at a time: their scratch space stays in the first-level cache.
_AHEAD = 12  # Points between a prefetch and its use.
CACHED_NODES = 1 << 21  # A smaller lattice stays in the cache, where prefetching only costs.


@jit(inline=True)
def locate(
    values: Floats,
    origin: float,
    step: float,
    intervals: int,
    nodes: int,
    period: float,
    offsets: Ints,
    fractions: Floats,
) -> None:
    """Fold one axis into each point's lattice offset, and note its place between two nodes. The
    offset of a point outside is -1."""
    per_step = 1.0 / step
    per_period = 1.0 / period if period else 0.0
    for i in range(len(values)):
        along = values[i] - origin
        if period:
            along -= period * np.floor(along * per_period)
            along += period if along < 0.0 else 0.0
        along *= per_step
        interval = np.floor(along)
        fractions[i] = along - interval
        inside = (along >= 0.0) & (along < intervals) & (offsets[i] >= 0)
        offsets[i] = offsets[i] * nodes + whole_number(interval) if inside else -1


@cache
def spreader(spline: Stencil) -> Callable[..., None]:
    """Return the compiled loop that spreads this stencil, in one, two or three dimensions."""
    order = len(spline)

    @jit(variant=abs(hash(spline)))
    def spread(
        columns: tuple[Floats, ...],
        weights: Floats | None,
        starts: Ints,
        origin: Floats,
        step: Floats,
        intervals: Ints,
        period: Floats,
        first_node: Ints,
        lattices: Floats,
        offsets: Ints,
        fractions: Floats,
    ) -> None:
        dimensions = len(columns)
        for group in range(len(starts) - 1):
            lattice = lattices[first_node[group] : first_node[group + 1]]
            if len(lattice) == 0:
                continue
            line = intervals[group, -1] + order - 1
            plane = line * (intervals[group, dimensions // 2] + order - 1)
            uncached = dimensions == 2 and len(lattices) > CACHED_NODES
            for begin in range(starts[group], starts[group + 1], _BLOCK):
                count = min(_BLOCK, starts[group + 1] - begin)
                for i in range(count):
                    offsets[i] = 0
                for axis in range(dimensions):
                    values, length = columns[axis][begin : begin + count], intervals[group, axis]
                    low, gap, nodes = origin[group, axis], step[group, axis], length + order - 1
                    locate(values, low, gap, length, nodes, period[axis], offsets, fractions[axis])
                for i in range(count):
                    if uncached:
                        for a in range(order):
                            prefetch(lattice, offsets[i + _AHEAD] + a * line + order // 2)
                    at = offsets[i]
                    if at < 0:
                        continue
                    weight = 1.0 if weights is None else weights[begin + i]
                    row = polynomials_at(spline, fractions[dimensions - 1, i])
                    if dimensions == 1:
                        # Each interval has slots of its own: a load that overlaps a recent store
                        # only in part stalls the processor, and along one axis most loads would.
                        add_row(lattice, at * order, row, weight)
                        continue
                    outer = polynomials_at(spline, fractions[0, i])
                    if dimensions == 2:
                        for a in range(order):
                            add_row(lattice, at + a * line, row, weight * outer[a])
                        continue
                    middle = polynomials_at(spline, fractions[1, i])
                    for a in range(order):
                        share = weight * outer[a]
                        for b in range(order):
                            add_row(lattice, at + a * plane + b * line, row, share * middle[b])

    def with_scratch(columns: tuple[Floats, ...], *arguments: Any) -> None:
        offsets, fractions = np.zeros(_BLOCK + _AHEAD, np.int64), np.empty((len(columns), _BLOCK))
        spread(columns, *arguments, offsets=offsets, fractions=fractions)  # type: ignore[misc]

    return with_scratch
