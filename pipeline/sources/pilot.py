"""Choose and read a few stretches of the input, which stand for all of it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points, batch_rows
from pipeline.sources.partition import Partition
from pipeline.sources.reader import Piece, Reader

LEAST_ROWS = 1 << 23  # On fewer, a pilot costs about as much as the scan that it saves.
_HEADS, _LEAST_HEADS = 20, 8
_BATCHES_IN_DEPTH = 8
_LEAST_DRAWS = 1 << 18


def heads(row_groups: Sequence[Piece], count: int, rows: int) -> list[Piece]:
    """Return the first rows of so many row groups, evenly spread over the input."""
    chosen = np.unique(np.linspace(0, len(row_groups) - 1, count).round().astype(int))
    return [replace(row_groups[k], rows=min(row_groups[k].rows, rows)) for k in chosen]


def pilot_pieces(row_groups: Sequence[Piece], reader: Reader) -> list[Piece]:
    """Return a pilot's pieces. One goes deeper, to show any order within the row groups."""
    if len(row_groups) < _LEAST_HEADS:
        return []
    rows = batch_rows(len(reader.selection.needed))
    first = replace(row_groups[0], rows=min(row_groups[0].rows, _BATCHES_IN_DEPTH * rows))
    return [first, *heads(row_groups, _HEADS, rows)[1:]]


def stride_for(pieces: Sequence[Piece], rows: int) -> int:
    """Return how far apart to draw rows. It is odd, so as not to keep step with pairs of rows."""
    draws = max(2 * rows ** (2 / 3), _LEAST_DRAWS)
    return max(int(sum(piece.rows for piece in pieces) / draws) - 1, 0) | 1


def read_stretches(reader: Reader, stride: int, pieces: Sequence[Piece]) -> list[Points]:
    batches = reader.points(pieces, Counter())
    return [points.take(np.arange(0, points.starts[-1], stride)) for points in batches]


def extremes_of(partitions: Sequence[Partition], reader: Reader, pilot: Sequence[Points]) -> Floats:
    """Return each column's least and greatest value as two rows.

    Where no footer says, as for a derived column, they are a generous guess from the pilot. A guess
    that falls short costs a second scan.
    """
    ends, filled = [], [partition for partition in partitions if partition.rows]
    for axis, name in enumerate(reader.selection.source.coordinates):
        given = np.array([p.extremes.get(name, (np.nan, np.nan)) for p in filled], float)
        values = np.concatenate([points.columns[axis] for points in pilot])
        if np.isfinite(given).all() or not len(values):
            ends.append((given.min(), given.max()))
            continue
        low, middle, high = np.quantile(values, [0, 0.5, 1])
        limits = reader.check.ranges[axis]
        lowest = max(low - 2 * (middle - low), low / 4 if low > 0 else -np.inf, limits.low)
        ends.append((lowest, min(high + 2 * (high - middle), limits.high)))
    return np.array(ends).T
