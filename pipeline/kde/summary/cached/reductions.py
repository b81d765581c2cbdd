"""Reduce each file to the tables that statistics come from."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points, View
from pipeline.kde.spaces.space import Locate
from pipeline.kde.summary.cached import ranked
from pipeline.kde.summary.cached.cache import StoredReduction, Tables
from pipeline.kde.summary.reductions.correlation import CountProducts
from pipeline.kde.summary.reductions.moments import CountMoments, merge_entries
from pipeline.kde.summary.reductions.sample import SortedDraws

_DRAWS_PER_BATCH = 512  # For each group.


def _entries(groups: Ints, state: Floats) -> Floats:
    """Return some groups' entries as a table, from an array that is indexed by group first."""
    return np.vstack([groups, state[groups].reshape(len(groups), state[0].size).T])


def draws_kept(groups: int) -> int:
    return max(2 * _DRAWS_PER_BATCH, (1 << 15) // groups)


@dataclass(frozen=True)
class StoredMoments(StoredReduction):
    """Its tables are the moments, where each group lies, and then a sample of each column."""

    groups: int
    columns: int
    view: View | None = None
    sampled: bool = False
    locating: Locate | None = None

    def tables_of(self, points: Points) -> Tables:
        points = self.view(points) if self.view else points
        counting, located = CountMoments(self.groups, self.columns), np.zeros((self.groups, 0))
        counting.add(moments := counting.start(), points)
        if self.locating:
            self.locating.add(located := self.locating.start(), points)
        groups = np.flatnonzero(np.diff(points.starts))
        tables = [_entries(groups, moments.swapaxes(0, 1)), _entries(groups, located)]
        for values in points.columns if self.sampled else ():
            table = ranked.ranked(points.groups, values, points.weights)
            tables.append(ranked.thinned(table, points.starts, _DRAWS_PER_BATCH))
        return tables

    def join(self, first: Tables, second: Tables) -> Tables:
        samples = zip(first[2:], second[2:], strict=True)
        joined_samples = [ranked.interleaved(a, b, merge_ties=False) for a, b in samples]
        return super().join(first[:2], second[:2]) + joined_samples

    def compact(self, tables: Tables) -> Tables:
        groups, draws = np.unique(tables[0][0]).astype(int), draws_kept(self.groups)
        states = self.moments(tables).swapaxes(0, 1), self.located(tables)
        samples = [ranked.thinned(t, ranked.starts_of(t, self.groups), draws) for t in tables[2:]]
        return [_entries(groups, state) for state in states] + samples

    def moments(self, tables: Tables) -> Floats:
        state = CountMoments(self.groups, self.columns).start()
        entries = np.ascontiguousarray(tables[0][1:].T).reshape(-1, *state.shape[::2])
        merge_entries(state, tables[0][0].astype(np.int64), entries)
        return state

    def located(self, tables: Tables) -> Floats:
        if self.locating is None:
            return np.zeros((self.groups, 0))
        return self.locating.merge_entries(tables[1][0].astype(np.int64), tables[1][1:].T)

    def sample(self, tables: Tables) -> SortedDraws:
        counts = [np.diff(ranked.starts_of(table, self.groups)) for table in tables[2:]]
        values, weights = (np.concatenate([table[k] for table in tables[2:]]) for k in (1, 2))
        return SortedDraws(values, weights, np.append(0, np.cumsum(counts)))


@dataclass(frozen=True)
class StoredBrackets(StoredReduction):
    """This reduction keeps the values in brackets round some quantiles, and the weight between.

    Each file keeps wide brackets. Their total keeps narrow ones, which are quick to load, and can
    be moved without reading a row.
    """

    wide: Floats  # By column, group and end.
    narrow: Floats
    view: View | None

    def tables_of(self, points: Points) -> Tables:
        points = self.view(points) if self.view else points
        return [ranked.near(points, column, ends) for column, ends in enumerate(self.wide)]

    def join(self, first: Tables, second: Tables) -> Tables:
        return [ranked.interleaved(a, b, True) for a, b in zip(first, second, strict=True)]

    def for_total(self, tables: Tables) -> Tables:
        pairs = zip(tables, self.narrow, strict=True)
        return [ranked.narrowed(np.ascontiguousarray(table), ends) for table, ends in pairs]


@dataclass(frozen=True)
class StoredProducts(StoredReduction):
    """This reduction stores the sums of products that correlations come from."""

    counting: CountProducts
    view: View

    def tables_of(self, points: Points) -> Tables:
        self.counting.add(state := self.counting.start(), self.view(points))
        return [_entries(np.flatnonzero(np.diff(points.starts)), state)]

    def compact(self, tables: Tables) -> Tables:
        return [_entries(np.unique(tables[0][0]).astype(int), self.total(tables))]

    def total(self, tables: Tables) -> Floats:
        state = self.counting.start()
        np.add.at(state, tables[0][0].astype(int), tables[0][1:].T.reshape(-1, *state.shape[1:]))
        return state
