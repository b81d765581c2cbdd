"""What every way of scoring does with its query points."""

import itertools
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import spare_tasks

QUERY_VALUES = 1 << 20  # Numbers held for the queries of one task.
_PAIRS_PER_TASK = 2e7
_LEAST = 256  # Queries in a task, as each task reads all the rows again.


def weight_left_out(points: Points, leave_one_out: bool, weights_are_counts: bool) -> Floats:
    """For each row, or one for all. A count stands for so many rows, of which one is left out."""
    if not leave_one_out or points.weights is None:
        return np.array([float(leave_one_out)])
    return np.minimum(points.weights, 1.0) if weights_are_counts else points.weights


def chunks_of_queries(
    starts: Ints, values_each: int, rows: Ints, least: int = _LEAST
) -> Iterator[tuple[slice, Ints]]:
    """Stretches that fit a task and keep the cores busy, each with its own groups' starts."""
    count, pairs = int(starts[-1]), float(np.diff(starts).astype(float) @ rows)
    for_cores = min(spare_tasks(int(rows.sum())), pairs // _PAIRS_PER_TASK, count // least + 2)
    chunks = int(min(max(for_cores, count * values_each // QUERY_VALUES + 1), count))
    for a, b in itertools.pairwise(count * chunk // chunks for chunk in range(chunks + 1)):
        yield slice(a, b), starts.clip(a, b) - a
