"""A batch of checked rows, as every reduction sees it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit


class Points(NamedTuple):
    """Finite coordinates and positive weights; group g has the rows `starts[g]:starts[g + 1]`."""

    columns: tuple[Floats, ...]
    weights: Floats | None
    starts: Ints
    seed: int  # Fixed by the batch's place in the input, so that sampling repeats.

    def with_columns(self, columns: Sequence[Floats]) -> "Points":
        return self._replace(columns=tuple(read_only(column) for column in columns))

    def pooled(self) -> "Points":
        """The same rows as a single group."""
        return self._replace(starts=self.starts[[0, -1]])


def read_only(values: Floats) -> Floats:
    """Arrow's arrays are read-only; making all of them so spares Numba a second compilation."""
    view = np.ascontiguousarray(values, dtype=np.float64).view()
    view.flags.writeable = False
    return view


@jit()
def order_by_label(labels: Ints, count: int) -> tuple[Ints, Ints]:
    """A stable counting sort: the order of the rows, and where each label's rows start."""
    starts = np.zeros(count + 1, np.int64)
    for label in labels:
        starts[label + 1] += 1
    for label in range(count):
        starts[label + 1] += starts[label]
    free = starts.copy()
    order = np.empty(len(labels), np.int64)
    for row, label in enumerate(labels):
        order[free[label]] = row
        free[label] += 1
    return order, starts
