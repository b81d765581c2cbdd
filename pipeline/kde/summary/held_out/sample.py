"""Draw whole rows of a map, in a way that an incremental run can keep and thin."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.summary.cached.cache import StoredReduction, Tables, by_group
from pipeline.kde.summary.reductions.sample import uniform

# A group gives an eighth of its rows, within these limits. Many groups share the last number.
_FEWEST, _MOST, _IN_ALL = 1 << 17, 1 << 20, 1 << 21
_FEWEST_OF_MANY = 256
_BLOCK = 512
# A row is drawn if its rank is below the rate. `_BOOST` is by how much its weight helps it.
_GROUP, _RANK, _BOOST, _WEIGHT, _X, _Y = range(6)


def rates_for(rows: Ints) -> Floats:
    """Return the share of each group's rows to draw."""
    wanted = np.minimum(np.clip(rows / 8, _FEWEST, _MOST), rows)
    if wanted.sum() > _IN_ALL:
        wanted = np.maximum(wanted * (_IN_ALL / wanted.sum()), _FEWEST_OF_MANY)
    return np.minimum(np.maximum(wanted, 1) / np.maximum(rows, 1), 1.0)


@jit()
def _choose(boosts: Floats | None, starts: Ints, rates: Floats, salt: int, rows: Ints) -> int:
    """List the rows whose rank is below their group's rate, and return how many there are."""
    chosen, count = np.empty(_BLOCK, np.bool_), 0
    for group in range(len(rates)):
        for first in range(starts[group], starts[group + 1], _BLOCK):
            length, rate = min(_BLOCK, starts[group + 1] - first), rates[group]
            for k in range(length):
                boost = 1.0 if boosts is None else boosts[np.uint64(first + k)]
                chosen[k] = uniform(salt + first + k) < rate * boost
            for k in range(length):
                rows[np.uint64(count)] = first + k
                count += chosen[k]
    return count


@jit()
def _uniforms(counters: Ints, out: Floats) -> None:
    for k in range(len(out)):
        out[k] = uniform(counters[k])


@dataclass(frozen=True)
class DrawRows(StoredReduction):
    """This reduction draws each row at its group's rate, or a heavy row at a higher one."""

    rates: Floats

    def tables_of(self, points: Points) -> Tables:
        boosts, salt = None, (points.seed << 24) + (1 << 62)
        if points.weights is not None:
            totals = np.diff(np.append(0, points.weights.cumsum())[points.starts])
            means = np.maximum(totals / np.maximum(np.diff(points.starts), 1), 1e-300)
            boosts = np.clip(points.weights / points.per_row(means), 1.0, 1e9)
        rows = np.empty(points.starts[-1] + 1, np.int64)
        rows = rows[: _choose(boosts, points.starts, self.rates, salt, rows)]
        drawn, table = points.take(rows), np.ones((6, len(rows)))
        table[_GROUP], (table[_X], table[_Y]) = drawn.groups, drawn.columns
        _uniforms(rows + salt, table[_RANK])
        if boosts is not None:
            table[_BOOST], table[_WEIGHT] = boosts[rows], drawn.weights
            table[_RANK] /= table[_BOOST]
        return [table]

    def compact(self, tables: Tables) -> Tables:
        """Drop the rows that an earlier run drew at a higher rate."""
        (table,) = tables
        kept = table[_RANK] < self.rates[table[_GROUP].astype(np.int64)]
        return tables if kept.all() else [table[:, kept]]

    def points(self, tables: Tables) -> Points:
        """Return the rows, each with the weight of all those that it stands for."""
        table = by_group(self.compact(tables)[0])
        starts = table[_GROUP].searchsorted(np.arange(len(self.rates) + 1.0))
        drawn = Points.of(list(table[_X:]), starts)
        chances = np.minimum(drawn.per_row(self.rates) * table[_BOOST], 1.0)
        return drawn.with_weights(table[_WEIGHT] / chances)
