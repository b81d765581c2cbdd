"""Replace the rows by fewer weighted points that give the same Gaussian sums above some bandwidth.

Interpolating a kernel between the nodes of a lattice is the same as moving each row's weight onto
those nodes with Lagrange's weights, some of them negative. So where rows outnumber the nodes round
them, the nodes take their place. A point on a node stays as it is, so doing it again adds no error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Points, View, order_by_label, read_only
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summary.cached.cache import (
    Cache,
    StoredReduction,
    Tables,
    by_group,
    reuse_parameters,
)
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.spline import lagrange_pieces
from pipeline.kde.summation.shared.spread import spreader
from pipeline.kde.summation.sphere.gaussian_lattice import antipode_matters

MAX_ROWS = 1 << 22  # Where nodes cannot replace the rows, up to this many rows are kept.

_ORDER = 8
_ERROR = 0.113  # Times (step / h)^8: the interpolation's remainder, with the Gaussian's derivative.
_TILE = (256, 32, 16)  # Intervals along each axis, by dimension.
_MIN_ENTRIES = (1 << 10, 1 << 18, 1 << 18)  # By dimension. Fewer seldom crowd many tiles.
_HEADROOM = (2.5, 1.3, 1.25)  # The bandwidth may fall by this much before the step must.


@dataclass(frozen=True)
class Coreset(StoredReduction):
    """The stored table holds each point's group, weight and coordinates in the kernel's units."""

    step: Floats  # Per group and axis; 0 keeps the rows themselves.
    transform: Transformation | None
    weighing: View | None = None

    def tables_of(self, points: Points) -> Tables:
        points = self.weighing(points) if self.weighing else points
        columns = (self.transform(points) if self.transform else points).columns
        weights = np.ones(len(columns[0])) if points.weights is None else points.weights
        return [np.array([points.groups, weights, *columns])]

    def compact(self, tables: Tables) -> Tables:
        (table,), axes = tables, self.step.shape[1]
        side = _TILE[axes - 1]
        if not self.step.all() or table.shape[1] <= _MIN_ENTRIES[axes - 1]:
            return tables
        step = self.step[table[0].astype(np.int64)].T if len(self.step) > 1 else self.step.T
        corners = np.floor(table[2:] / (step * side))
        labels, firsts = _label_tiles(table[0], corners)
        # Far from 0, the nodes would not be evenly spaced.
        near_zero = (np.abs(corners[:, firsts]) < 2.0**40).all(axis=0)
        crowded = (np.bincount(labels) > 1.2 * side**axes) & near_zero
        if not crowded.any():
            return tables
        numbers = (crowded.cumsum() * crowded - 1)[labels]
        order, starts = order_by_label(numbers, int(crowded.sum()))
        groups = table[0, firsts[crowded]]
        steps = self.step[groups.astype(np.int64)]
        origins = corners[:, firsts[crowded]].T * side
        nodes = _spread(table.take(order, axis=1), starts, origins, steps, groups)
        return [np.concatenate([table[:, numbers < 0], nodes], axis=1)]


def _label_tiles(groups: Floats, corners: Floats) -> tuple[Ints, Ints]:
    """Return each entry's tile, and one entry of each tile."""
    labels = groups.astype(np.int64)
    for corner in corners:
        low, span = corner.min(), np.ptp(corner) + 1
        if span * (labels.max() + 1) > 8 * len(labels):
            corner, low = np.unique(corner, return_inverse=True)[1], 0
            labels = np.unique(labels * len(labels) + corner, return_inverse=True)[1]
        else:
            labels = labels * int(span) + (corner - low).astype(np.int64)
    firsts = np.zeros(labels.max() + 1, np.int64)
    firsts[labels] = np.arange(len(labels))
    return labels, firsts


def _spread(table: Floats, starts: Ints, corners: Floats, steps: Floats, groups: Floats) -> Floats:
    """Move each tile's entries onto its lattice, which has a spare interval on either side."""
    tiles, axes = steps.shape
    intervals, origin = _TILE[axes - 1] + 2, corners - 1
    width = intervals + _ORDER - 1
    size = width**axes * (_ORDER if axes == 1 else 1)
    sums = np.zeros((tiles, size))
    spread = spreader(lagrange_pieces(tuple(range(1 - _ORDER // 2, _ORDER // 2 + 1))))
    rows = tuple(map(read_only, table[2:])), read_only(table[1]), starts  # Each tile is a group.
    counts, first_nodes = np.full((tiles, axes), intervals), np.arange(tiles + 1) * size
    spread(*rows, origin * steps, steps, counts, np.zeros(axes), first_nodes, sums.ravel())
    if axes == 1:  # Each interval has kept its own share of its nodes.
        shares, sums = sums.reshape(tiles, width, _ORDER), np.zeros((tiles, width))
        for k in range(_ORDER):
            sums[:, k:] += shares[:, : width - k, k]
    tile, node = (np.abs(sums) > 1e-14 * np.abs(sums).max(axis=1, keepdims=True)).nonzero()
    places = np.array(np.unravel_index(node, (width,) * axes)) - (_ORDER // 2 - 1) + origin[tile].T
    return np.vstack([groups[tile], sums[tile, node], places * steps[tile].T])


def _widest_step(problems: Sequence[Problem], shape: tuple[int, ...]) -> Floats:
    """Return the step for an eighth of the tolerance, or 0 where the kernel is not smooth."""
    if not problems or not problems[0].kernel.is_gaussian:
        return np.zeros(shape)
    tolerance, on_sphere = problems[0].tolerance, problems[0].grid.space.geographic
    h = np.min([problem.smoothing.narrowest for problem in problems], axis=0)
    widest = np.radians(np.max([problem.bandwidth for problem in problems]))
    if tolerance < 2 * FINEST_LATTICE or (on_sphere and antipode_matters(widest, tolerance / 8)):
        return np.zeros(shape)
    return np.asarray(h * min((tolerance / 8 / h.shape[1] / _ERROR) ** (1 / _ORDER), 0.4))


def cached_coreset(
    cache: Cache, statistics: Statistics, problems: Sequence[Problem]
) -> tuple[Points, list[Problem]] | None:
    """Return points to sum in place of the rows, and their problems, unless they are too many."""
    moments, name = statistics.moments, "points that stand for the rows"
    widest = _widest_step(problems, moments.mean.shape)
    coverage = problems[0].coverage if problems else None
    if coverage and len(problems) > 1:  # Each would need weights of its own.
        widest = 0 * widest
    if not widest.all() and moments.rows.sum() > MAX_ROWS:
        return None

    # Nodes may lie outside a region, so the rows are corrected for its edge first. What is stored
    # then holds for that very bandwidth alone.
    weighing, axes = None, widest.shape[1]
    weighed_for = np.zeros((len(widest), axes * axes))
    if coverage and widest.all():
        weighing = partial(coverage.corrected, smoothing=problems[0].smoothing)
        weighed_for = problems[0].smoothing.root.reshape(weighed_for.shape)

    def still_serves(stored: Floats) -> Flags:
        fine_enough = (stored[:, :axes] <= widest) & (stored[:, :axes] >= widest / 8)
        return fine_enough.all(axis=1) & (stored[:, axes:] == weighed_for).all(axis=1)

    # With three bits to a step, every node's place is exact.
    fraction, power = np.frexp(widest / _HEADROOM[axes - 1])
    fresh = np.hstack([np.ldexp(np.floor(fraction * 8) / 8, power), weighed_for])
    step = reuse_parameters(cache, name, fresh, still_serves, moments.present)[:, :axes].copy()
    table = by_group(cache.reduce(name, Coreset(step, statistics.transform, weighing))[0])
    columns = list(table[2:])
    if statistics.settings.space.geographic and (past_pole := np.abs(columns[1]) > 90).any():
        lon, lat = columns
        columns = [lon + 180 * past_pole, np.where(past_pole, np.copysign(180, lat) - lat, lat)]
    starts = table[0].searchsorted(np.arange(len(moments.rows) + 1.0))
    points = Points.of(columns, starts).with_weights(table[1])
    problems = [replace(p, coverage=None) if weighing else p for p in problems]
    return points, [_on_coreset(problem, points) for problem in problems]


def _on_coreset(problem: Problem, points: Points) -> Problem:
    """Restate a problem for a coreset, which reaches past the rows and has used some tolerance."""
    rows = np.diff(points.starts)
    firsts, nonempty = points.starts[:-1][rows > 0], np.maximum((rows > 0).cumsum() - 1, 0)
    low, high = (
        np.column_stack([extreme.reduceat(column, firsts) for column in points.columns])[nonempty]
        for extreme in (np.minimum, np.maximum)
    )
    tolerance = max(problem.tolerance / 2, min(problem.tolerance, 1e-8))
    restated = replace(problem, tolerance=tolerance, rows=rows, low=low, high=high)
    return replace(restated, rows_are_transformed=True)
