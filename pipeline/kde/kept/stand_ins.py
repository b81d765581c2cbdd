"""Weighted points that stand in for the rows in any Gaussian sum, down to some bandwidth.

Interpolating a kernel between the nodes of a lattice is the same as moving each row's weight onto
those nodes with Lagrange's weights, some of them negative. So where rows outnumber the nodes round
them, the nodes take their place. A point on a node stays as it is, so doing it again adds no error.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.fit import Fit
from pipeline.kde.kept.facet import (
    Facet,
    Keeper,
    Tables,
    by_group,
    pinned,
    side_by_side,
)
from pipeline.kde.methods.antipode import corner_matters
from pipeline.kde.methods.spline import lagrange_pieces
from pipeline.kde.methods.spread import spreader
from pipeline.kde.model import FINEST_LATTICE
from pipeline.kde.points import Points, order_by_label, read_only
from pipeline.kde.transforms.warp import Warp

MAX_ROWS = 1 << 22  # Where no nodes can stand in, the rows themselves are kept up to this many.

_ORDER = 8
_ERROR = 0.113  # Times (step / h)^8: the interpolation's remainder, with the Gaussian's derivative.
_TILE = (256, 32, 16)  # Intervals along each axis, by dimension.
_WORTH_TIDYING = (1 << 10, 1 << 18, 1 << 18)  # Entries. Fewer seldom crowd many tiles.
_SHRINKING = (2.5, 1.3, 1.25)  # The bandwidth may fall by this much before the step must.


@dataclass(frozen=True)
class StandIns(Facet):
    """Fields: the group, the weight, and the columns in the kernel's units."""

    step: Floats  # Per group and axis; 0 keeps the rows themselves.
    warp: Warp | None

    def of(self, points: Points) -> Tables:
        columns = (self.warp(points) if self.warp else points).columns
        weights = np.ones(len(columns[0])) if points.weights is None else points.weights
        return [np.array([points.groups, weights, *columns])]

    def join(self, first: Tables, second: Tables) -> Tables:
        return side_by_side(first, second)

    def tidy(self, tables: Tables) -> Tables:
        (table,), axes = tables, self.step.shape[1]
        side = _TILE[axes - 1]
        if not self.step.all() or table.shape[1] <= _WORTH_TIDYING[axes - 1]:
            return tables
        step = self.step[table[0].astype(np.int64)].T if len(self.step) > 1 else self.step.T
        corners = np.floor(table[2:] / (step * side))
        labels, firsts = _label_tiles(table[0], corners)
        # Far from 0, the nodes would not be evenly spaced.
        crowded = (np.bincount(labels) > 1.2 * side**axes) & (
            np.abs(corners[:, firsts]) < 2.0**40
        ).all(axis=0)
        if not crowded.any():
            return tables
        numbers = (crowded.cumsum() * crowded - 1)[labels]
        order, starts = order_by_label(numbers, int(crowded.sum()))
        groups = table[0, firsts[crowded]]
        steps = self.step[groups.astype(np.int64)]
        nodes = _spread(
            table.take(order, axis=1), starts, corners[:, firsts[crowded]].T * side, steps, groups
        )
        return [np.concatenate([table[:, numbers < 0], nodes], axis=1)]


def _label_tiles(groups: Floats, corners: Floats) -> tuple[Ints, Ints]:
    """Each entry's tile, and one entry of each tile."""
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
    """Each tile is a group to the spreading loop, with an interval to spare on either side."""
    tiles, axes = steps.shape
    intervals, origin = _TILE[axes - 1] + 2, corners - 1
    width = intervals + _ORDER - 1
    size = width**axes * (_ORDER if axes == 1 else 1)
    sums = np.zeros((tiles, size))
    spreader(lagrange_pieces(tuple(range(1 - _ORDER // 2, _ORDER // 2 + 1))))(
        tuple(map(read_only, table[2:])),
        read_only(table[1]),
        starts,
        origin * steps,
        steps,
        np.full((tiles, axes), intervals),
        np.zeros(axes),
        np.arange(tiles + 1) * size,
        sums.ravel(),
    )
    if axes == 1:  # Each interval has kept its own share of its nodes.
        shares, sums = sums.reshape(tiles, width, _ORDER), np.zeros((tiles, width))
        for k in range(_ORDER):
            sums[:, k:] += shares[:, : width - k, k]
    tile, node = (np.abs(sums) > 1e-14 * np.abs(sums).max(axis=1, keepdims=True)).nonzero()
    places = np.array(np.unravel_index(node, (width,) * axes)) - (_ORDER // 2 - 1) + origin[tile].T
    return np.vstack([groups[tile], sums[tile, node], places * steps[tile].T])


def widest_step(fit: Fit) -> Floats:
    """Per group and axis, for an eighth of the tolerance; 0 where the kernel is not smooth."""
    none = np.zeros(fit.census.mean.shape)
    if not fit.models or not fit.settings.kernel.is_gaussian:
        return none
    tolerance = fit.models[0].tolerance
    h = np.min([each.thinnest for each in fit.smoothings], axis=0)
    widest = np.radians(np.max([each.h for each in fit.smoothings]))
    if tolerance < 2 * FINEST_LATTICE or (
        fit.settings.sphere and corner_matters(widest, tolerance / 8)
    ):
        return none
    return np.asarray(h * min((tolerance / 8 / h.shape[1] / _ERROR) ** (1 / _ORDER), 0.4))


def stand_ins(keeper: Keeper, fit: Fit) -> Points | None:
    """None if there are none, and the rows are too many to keep."""
    widest, groups = widest_step(fit), len(fit.census.rows)
    if not widest.all() and fit.census.rows.sum() > MAX_ROWS:
        return None
    # With three bits to a step, every node's place is exact.
    fraction, power = np.frexp(widest / _SHRINKING[widest.shape[1] - 1])
    step = pinned(
        keeper,
        "stand-ins",
        np.ldexp(np.floor(fraction * 8) / 8, power),
        lambda old: np.all((old <= widest) & (old >= widest / 8), axis=1),
        fit.census.present,
    )
    (table,) = keeper.gather("stand-ins", StandIns(step, fit.summary.warped.warp))
    table = by_group(table)
    columns = list(table[2:])
    if fit.settings.sphere and (past := np.abs(columns[1]) > 90).any():
        lon, lat = columns
        columns = [lon + 180 * past, np.where(past, np.copysign(180, lat) - lat, lat)]
    starts = table[0].searchsorted(np.arange(groups + 1.0))
    return Points.of(columns, starts).with_weights(table[1])
