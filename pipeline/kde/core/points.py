"""Hold batches of checked rows, as every reduction sees them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit

Number = TypeVar("Number", np.float64, np.int64)

BATCH_ROWS = 1 << 17  # Long enough to hide Python's overhead, short enough to stay in the cache.


def batch_rows(columns: int) -> int:
    """Return the rows in a batch, which are fewer when they are wide."""
    return BATCH_ROWS // min(columns, 2) // (columns // 16 + 1)


class Points(NamedTuple):
    """A batch has finite coordinates and positive weights. Group g starts at row `starts[g]`."""

    columns: tuple[Floats, ...]
    weights: Floats | None
    starts: Ints
    seed: int  # The batch's place in the input, so that sampling repeats.

    @classmethod
    def of(cls, columns: Sequence[Floats], starts: Ints) -> "Points":
        return cls(tuple(map(read_only, columns)), None, starts, 0)

    @property
    def groups(self) -> Ints:
        """This holds the group of each row."""
        return np.arange(len(self.starts) - 1).repeat(np.diff(self.starts))

    def with_columns(self, columns: Sequence[Floats]) -> "Points":
        return self._replace(columns=tuple(read_only(column) for column in columns))

    def with_weights(self, weights: Floats) -> "Points":
        return self._replace(weights=read_only(weights))

    def take(self, rows: Ints) -> "Points":
        """Return these rows, which must still be in the order of their groups."""
        weights = None if self.weights is None else read_only(self.weights[rows])
        chosen = self.with_columns([column[rows] for column in self.columns])
        return chosen._replace(weights=weights, starts=rows.searchsorted(self.starts))

    def between(self, first: int, last: int) -> "Points":
        weights = None if self.weights is None else self.weights[first:last]
        columns = tuple(column[first:last] for column in self.columns)
        return Points(columns, weights, self.starts.clip(first, last) - first, self.seed + first)

    def runs(self) -> Iterator[tuple[int, slice]]:
        """Yield each group that has rows here, and the slice that holds them."""
        for group in np.flatnonzero(self.starts[1:] > self.starts[:-1]).tolist():
            yield group, slice(self.starts[group], self.starts[group + 1])

    def per_row(self, values: NDArray[Number]) -> NDArray[Number]:
        """Repeat each group's entry for its rows. A lone group's entry is left to broadcast."""
        return values if len(values) == 1 else values.repeat(np.diff(self.starts), axis=0)

    def pooled(self) -> "Points":
        """Return the same rows as a single group."""
        return self._replace(starts=self.starts[[0, -1]])


View = Callable[[Points], Points]  # Shows a batch through a change of columns, rows or groups.


@dataclass(frozen=True)
class Within:
    """This view keeps only the rows between limits, which are per group and column."""

    low: Floats
    high: Floats

    def __call__(self, points: Points) -> Points:
        inside = [
            (x >= points.per_row(low)) & (x <= points.per_row(high))
            for x, low, high in zip(points.columns, self.low.T, self.high.T, strict=True)
        ]
        return points.take(np.flatnonzero(np.all(inside, axis=0)))


@dataclass(frozen=True)
class Chained:
    """This view applies others in turn, passing over any that is None."""

    views: Sequence[View | None]

    def __call__(self, points: Points) -> Points:
        for view in filter(None, self.views):
            points = view(points)
        return points


def join(batches: Sequence[Points]) -> tuple[Points, Ints]:
    """Return the batches as one, and each row's index among the batches laid end to end."""
    columns = zip(*(batch.columns for batch in batches), strict=True)
    starts = np.sum([batch.starts for batch in batches], axis=0)
    whole = Points.of([*map(np.concatenate, columns)], starts)
    if weights := [batch.weights for batch in batches if batch.weights is not None]:
        whole = whole.with_weights(np.concatenate(weights))
    if len(starts) == 2:
        return whole, np.arange(starts[-1])
    order, _ = order_by_label(np.concatenate([batch.groups for batch in batches]), len(starts) - 1)
    return whole.take(order)._replace(starts=starts), order


def in_long_batches(batches: Iterator[Points], joined: int) -> Iterator[Points]:
    """Yield the same rows, with so many batches joined into each."""
    while chunk := list(itertools.islice(batches, joined)):
        chunk[:] = [join(chunk)[0]._replace(seed=chunk[0].seed) if len(chunk) > 1 else chunk[0]]
        yield chunk.pop()


def read_only(values: Floats) -> Floats:
    """Return a read-only view, as Arrow's arrays are, to spare Numba a second compilation."""
    view = np.ascontiguousarray(values, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@jit()
def order_by_label(labels: Ints, count: int) -> tuple[Ints, Ints]:
    """Return the stable order of the rows, less those labelled -1, and where each label starts."""
    starts = np.zeros(count + 1, np.int64)  # This is a counting sort.
    for label in labels:
        starts[label + 1] += 1
    starts[0] = 0
    for label in range(count):
        starts[label + 1] += starts[label]
    free = starts.copy()
    order = np.empty(starts[-1], np.int64)
    for row, label in enumerate(labels):
        if label >= 0:
            order[free[label]] = row
            free[label] += 1
    return order, starts
