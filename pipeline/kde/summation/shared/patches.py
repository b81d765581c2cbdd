"""Sort a batch's rows by patch of the grid, so that the cells in use stay in the cache."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points, order_by_label


@jit()
def _patches(
    columns: tuple[Floats, ...], starts: Ints, low: Floats, high: Floats, along: int
) -> Ints:
    """Label each row with its group and its patch, of which there are `along` on each axis."""
    labels = np.empty(starts[-1], np.int64)
    for group in range(len(starts) - 1):
        labels[starts[group] : starts[group + 1]] = group
    for axis, values in enumerate(columns):
        origin, scale = low[axis], along / (high[axis] - low[axis])
        for row in range(len(labels)):
            place = min(max((values[row] - origin) * scale, 0.0), along - 1.0)
            labels[row] = labels[row] * along + int(place)
    return labels


def by_patch(points: Points, lows: Floats, highs: Floats, patches: int) -> Points:
    """Sort each group's rows into at most so many patches. The ends are by group and axis."""
    groups, axes = len(points.starts) - 1, len(points.columns)
    patches = min(patches, int(points.starts[-1]) // groups // 8)
    if patches < 16 or not (lows < highs).all():
        return points
    along = int(patches ** (1 / axes))
    labels = _patches(points.columns, points.starts, lows.min(axis=0), highs.max(axis=0), along)
    return points.take(order_by_label(labels, groups * along**axes)[0])
