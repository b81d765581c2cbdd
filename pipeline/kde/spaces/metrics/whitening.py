"""Whitening gives coordinates in which every group's kernel is the unit kernel."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.great_circles import unit_vectors
from pipeline.kde.spaces.smoothing import Smoothing

_FURTHEST = 1e150  # Keeps squared distances finite.


@dataclass(frozen=True)
class Whitening:
    """Divide by the bandwidth. On the sphere, give vectors from its centre, in bandwidths.

    Only elementwise arithmetic is used, so a row lands on exactly the same place whatever batch it
    is in. Leave-one-out scores recognise a row's own kernel by that.
    """

    smoothing: Smoothing
    origin: Floats  # Per group and column: near the rows, so that an offset costs no digits.

    def __call__(self, points: Points) -> Points:
        h = self.smoothing.h
        if self.smoothing.space.geographic:
            radius = points.per_row(1 / np.radians(h[:, 1]))
            return points.with_columns(list(unit_vectors(*points.columns) * radius))
        columns: list[Floats] = []
        with np.errstate(over="ignore"):
            for axis, values in enumerate(points.columns):
                column = values - points.per_row(self.origin[:, axis])
                if self.smoothing.correlation is None:
                    column /= points.per_row(h[:, axis])
                else:
                    root = self.smoothing.root[:, axis]
                    for earlier, done in enumerate(columns):
                        column -= done * points.per_row(root[:, earlier])
                    column /= points.per_row(root[:, axis])
                columns.append(column.clip(-_FURTHEST, _FURTHEST, out=column))
        return points.with_columns(columns)
