"""Spread the rows onto a lattice for each group, with all lattices held in one flat array."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Job
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.costs import SPREAD
from pipeline.kde.summation.shared.method import Method
from pipeline.kde.summation.shared.patches import by_patch
from pipeline.kde.summation.shared.spline import Stencil, pieces
from pipeline.kde.summation.shared.spread import CACHED_NODES, spreader

# The share of the tolerance that the splines may use; the kernel's cut tails get a tenth.
SPLINE_SHARE = 0.75

_CELLS_PER_JOB = 1 << 17
_NODES_PER_PATCH = 512


@dataclass(frozen=True)
class Layout:
    """A layout gives a lattice's span and its widest step, per group and lattice axis."""

    low: Floats
    high: Floats
    step: Floats

    @cached_property
    def intervals(self) -> Floats:
        """The counts include a spare, so that the upper end is inside however its place rounds."""
        counts = np.floor((self.high - self.low) / self.step + 1e-6) + 1
        return np.where(self.high >= self.low, counts, 0.0)

    def storage(self, order: int) -> Floats:
        """Count the numbers held for each group, in floats, as a hopeless layout can overflow."""
        intervals = self.intervals
        slots = order if intervals.shape[1] == 1 else 1
        return np.where(intervals.all(axis=1), (intervals + order - 1).prod(axis=1) * slots, 0.0)

    def union(self, other: "Layout") -> "Layout":
        return Layout(
            np.minimum(self.low, other.low),
            np.maximum(self.high, other.high),
            np.minimum(self.step, other.step),
        )


class Lattice(Method):
    """A lattice spreads rows onto nodes, and then convolves the nodes with the kernel.

    Node j of an axis lies at `low + (j + 1 - order / 2) * step`.
    """

    name = "spline lattice"
    banded_axis: int  # The grid axis along which the convolution is shared among jobs.
    stencil: Stencil | None = None  # In place of the B-spline.

    def __init__(self, layout: Layout, order: int, chosen: Flags) -> None:
        self.layout, self.order, self.chosen = layout, order, chosen
        self.intervals = np.where(chosen[:, None], layout.intervals, 0).astype(np.int64)
        storage = np.where(chosen, layout.storage(order), 0).astype(np.int64)
        self.first_node = np.concatenate([[0], np.cumsum(storage)])
        self.size = int(self.first_node[-1])
        # Only in three columns does a row touch enough nodes to be worth sorting.
        self.sorts = self.intervals.shape[1] == 3 and order > 2 and self.size > CACHED_NODES
        self.batches_joined = 8 if self.sorts else self.batches_joined

    def scan_cost(self, problem: Problem) -> Floats:
        return np.asarray(problem.rows * SPREAD[len(problem.grid.size)][self.order])

    def add(self, state: Floats, points: Points) -> None:
        if self.sorts:
            low, high = self.layout.low[self.chosen], self.layout.high[self.chosen]
            points = by_patch(points, low, high, self.size // _NODES_PER_PATCH)
        self.spread(state, points, np.zeros(len(points.columns)))

    def spread(self, state: Floats, points: Points, period: Floats) -> None:
        rows = points.columns, points.weights, points.starts
        lattices = self.layout.low, self.layout.step, self.intervals, period, self.first_node
        spreader(self.stencil or pieces(self.order))(*rows, *lattices, state)

    def covers(self, needed: Layout) -> bool:
        spans = (self.layout.low <= needed.low) & (self.layout.high >= needed.high)
        fine_enough = self.layout.step <= needed.step * (1 + 1e-9)
        return bool((spans & fine_enough)[self.chosen].all())

    def nodes(self, state: Floats, group: int) -> Floats:
        stored = state[self.first_node[group] : self.first_node[group + 1]]
        shape = self.intervals[group] + self.order - 1
        if len(shape) > 1:
            return stored.reshape(shape)
        # In one dimension each interval keeps its own share of the nodes that it touches.
        shares, nodes = stored.reshape(-1, self.order), np.zeros(shape)
        for k in range(self.order):
            nodes[k:] += shares[: len(nodes) - k, k]
        return nodes

    def bands(self, problem: Problem) -> int:
        return min(problem.grid.size[self.banded_axis], -(-problem.grid.cells // _CELLS_PER_JOB))

    def jobs(self, state: Floats, problem: Problem, values: Floats) -> Iterator[Job]:
        length, bands = problem.grid.size[self.banded_axis], self.bands(problem)
        cuts = [length * band // bands for band in range(bands + 1)]
        for group in np.flatnonzero((np.diff(self.first_node) > 0) & (problem.rows > 0)).tolist():
            for band in map(slice, cuts, cuts[1:]):
                yield partial(self.convolve, state, problem, group, band, values[group])

    @abstractmethod
    def convolve(
        self, state: Floats, problem: Problem, group: int, band: slice, out: Floats
    ) -> None:
        """Add one band of one group's kernel sums to its grid."""

    def describe(self) -> dict[str, object]:
        groups = int(self.chosen.sum())
        return {"name": self.name, "groups": groups, "degree": self.order - 1, "nodes": self.size}
