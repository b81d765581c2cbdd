"""The facets that statistics come from."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.kept import ranked
from pipeline.kde.kept.facet import Facet, Tables, side_by_side
from pipeline.kde.points import Points, Within
from pipeline.kde.statistics.centre import Locate
from pipeline.kde.statistics.correlation import CountProducts
from pipeline.kde.statistics.moments import CountMoments, merge_entries
from pipeline.kde.statistics.thinning import SortedDraws

View = Callable[[Points], Points] | None

_DRAWS_PER_BATCH = 512  # For each group.


def _entries(groups: Ints, state: Floats) -> Floats:
    """These groups' part of an array that goes by group first."""
    return np.vstack([groups, state[groups].reshape(len(groups), state[0].size).T])


def draws_kept(groups: int) -> int:
    return max(2 * _DRAWS_PER_BATCH, (1 << 15) // groups)


@dataclass(frozen=True)
class Census(Facet):
    """The moments; a sample of each column, if `sampled`; the place on the sphere, if `located`."""

    groups: int
    columns: int
    sampled: bool
    located: bool = False
    view: View = None
    within: Within | None = None  # Applied after the view.

    def of(self, points: Points) -> Tables:
        points = self.view(points) if self.view else points
        points = self.within(points) if self.within else points
        counting, locating = CountMoments(self.groups, self.columns), Locate(self.groups)
        moments, place = counting.start(), locating.start()
        counting.add(moments, points)
        if self.located:
            locating.add(place, points)
        groups = np.flatnonzero(np.diff(points.starts))
        tables = [_entries(groups, moments.swapaxes(0, 1)), _entries(groups, place)]
        for values in points.columns if self.sampled else ():
            table = ranked.ranked(points.groups, values, points.weights)
            tables.append(ranked.thinned(table, points.starts, _DRAWS_PER_BATCH))
        return tables

    def join(self, first: Tables, second: Tables) -> Tables:
        samples = zip(first[2:], second[2:], strict=True)
        return side_by_side(first[:2], second[:2]) + [
            ranked.interleaved(a, b, False) for a, b in samples
        ]

    def tidy(self, tables: Tables) -> Tables:
        groups = np.unique(tables[0][0]).astype(int)
        states = self.moments(tables).swapaxes(0, 1), self.place(tables)
        return [_entries(groups, own) for own in states] + [
            ranked.thinned(own, ranked.starts_of(own, self.groups), draws_kept(self.groups))
            for own in tables[2:]
        ]

    def moments(self, tables: Tables) -> Floats:
        state = CountMoments(self.groups, self.columns).start()
        parts = np.ascontiguousarray(tables[0][1:].T).reshape(-1, *state.shape[::2])
        merge_entries(state, tables[0][0].astype(np.int64), parts)
        return state

    def place(self, tables: Tables) -> Floats:
        return Locate(self.groups).merge_entries(tables[1][0].astype(np.int64), tables[1][1:].T)

    def sample(self, tables: Tables) -> SortedDraws:
        counts = [np.diff(ranked.starts_of(own, self.groups)) for own in tables[2:]]
        values, weights = (np.concatenate([own[k] for own in tables[2:]]) for k in (1, 2))
        return SortedDraws(values, weights, np.append(0, np.cumsum(counts)))


@dataclass(frozen=True)
class Near(Facet):
    """Each file keeps wide brackets. Their total keeps narrow ones, which are quick to load, and
    can be moved without reading a row."""

    ends: Floats  # By column, group and end.
    narrow: Floats
    view: View = None

    def of(self, points: Points) -> Tables:
        points = self.view(points) if self.view else points
        return [ranked.near(points, column, ends) for column, ends in enumerate(self.ends)]

    def join(self, first: Tables, second: Tables) -> Tables:
        return [ranked.interleaved(a, b, True) for a, b in zip(first, second, strict=True)]

    def tidy(self, tables: Tables) -> Tables:
        return tables

    def for_total(self, tables: Tables) -> Tables:
        return [
            ranked.narrowed(np.ascontiguousarray(own), ends)
            for own, ends in zip(tables, self.narrow, strict=True)
        ]


@dataclass(frozen=True)
class Products(Facet):
    counting: CountProducts
    view: View = None

    def of(self, points: Points) -> Tables:
        state = self.counting.start()
        self.counting.add(state, self.view(points) if self.view else points)
        return [_entries(np.flatnonzero(np.diff(points.starts)), state)]

    def join(self, first: Tables, second: Tables) -> Tables:
        return side_by_side(first, second)

    def tidy(self, tables: Tables) -> Tables:
        return [_entries(np.unique(tables[0][0]).astype(int), self.total(tables))]

    def total(self, tables: Tables) -> Floats:
        state = self.counting.start()
        np.add.at(state, tables[0][0].astype(int), tables[0][1:].T.reshape(-1, *state.shape[1:]))
        return state
