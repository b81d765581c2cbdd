"""Prepare query points for any way of scoring."""

import itertools
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import spare_tasks

QUERY_VALUES = 1 << 20  # Numbers held for the queries of one task.
_PAIRS_PER_TASK = 2e7
_LEAST_QUERIES = 256  # Queries in a task, as each task reads all the rows again.


def weight_left_out(points: Points, leave_one_out: bool, weights_are_counts: bool) -> Floats:
    """Return the weight left out of each row's score, or of all. Of a count, 1 is left out."""
    if not leave_one_out or points.weights is None:
        return np.array([float(leave_one_out)])
    return np.minimum(points.weights, 1.0) if weights_are_counts else points.weights


def chunks_of_queries(
    starts: Ints, values_per_query: int, rows: Ints, least: int = _LEAST_QUERIES
) -> Iterator[tuple[slice, Ints]]:
    """Yield slices that fit a task and keep the cores busy, each with its groups' starts."""
    count, pairs = int(starts[-1]), float(np.diff(starts).astype(float) @ rows)
    for_cores = min(spare_tasks(int(rows.sum())), pairs // _PAIRS_PER_TASK, count // least + 2)
    chunks = int(min(max(for_cores, count * values_per_query // QUERY_VALUES + 1), count))
    for a, b in itertools.pairwise(count * chunk // chunks for chunk in range(chunks + 1)):
        yield slice(a, b), starts.clip(a, b) - a
