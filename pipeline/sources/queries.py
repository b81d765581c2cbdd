"""Read the table whose rows are scored."""

import copy
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.points import Points
from pipeline.sources.dataset import Dataset, pieces_of
from pipeline.sources.groups import common_type
from pipeline.sources.partition import Partition
from pipeline.sources.reader import Reader, in_turn
from pipeline.sources.selection.selection import Selection

_BYTES_AT_A_TIME = 1 << 27  # A chunk may cost a scan of the input, so chunks should be long.


class QueryBatch(NamedTuple):
    rows: int
    kept: list[pa.Array]
    points: Points | None  # The rows that can be scored, by group.
    places: Ints | None  # Where each point is in the batch; None if all are there, in order.


class QueryTable:
    def __init__(
        self, partitions: Sequence[Partition], selection: Selection, fitted: Dataset
    ) -> None:
        self.partitions, self.keep = partitions, selection.also
        self.rows = sum(partition.rows for partition in partitions)
        self.kept_types = [common_type(partitions, name) for name in self.keep]
        self.reader = Reader([*fitted.partitions, *partitions], selection, fitted.reader.estimate)
        self.reader.groups = fitted.reader.groups
        self.dropped: Counter[str] = Counter()

    def chunks(self) -> Iterator[list[QueryBatch]]:
        """Yield, in input order, chunks of the rows that pass the filter and the window."""
        self.dropped.clear()
        chunk, size, width = [], 0, len(self.reader.check.ranges) + 1
        for batch in self._batches():
            chunk.append(batch)
            size += sum(column.nbytes for column in batch.kept) + 8 * batch.rows * width
            if size > _BYTES_AT_A_TIME:
                yield chunk
                chunk, size = [], 0
        if chunk:
            yield chunk
        del self.dropped["filtered"], self.dropped["outside_window"], self.dropped["deleted"]

    def points_after(self, skipped: int) -> Iterator[list[Points]]:
        """Read the points of the later chunks once more, without counting dropped rows."""
        uncounted = copy.copy(self)
        uncounted.dropped = Counter()
        for chunk in itertools.islice(uncounted.chunks(), skipped, None):
            yield [batch.points for batch in chunk if batch.points]

    def _batches(self) -> Iterator[QueryBatch]:
        reader = self.reader
        for piece in in_turn(pieces_of(self.partitions), reader.selection.names):
            done = 0
            for rows, batch in piece.batches(reader.selection.names):
                columns = zip(self.keep, self.kept_types, strict=True)
                kept = [_kept_column(piece.partition, batch, rows, *pair) for pair in columns]
                if not reader.has_all_columns(piece.partition):
                    self.dropped["missing_column"] += rows
                    yield QueryBatch(rows, kept, None, None)
                    continue
                decoded = reader.decode(piece, batch, rows, done, self.dropped)
                points, places = reader.arrange([decoded], piece.position + done)
                done += rows
                if (selected := decoded.selected) is not None:
                    kept, rows = [column.filter(selected) for column in kept], int(selected.sum())
                    places = (np.cumsum(selected) - 1)[places]
                yield QueryBatch(rows, kept, points, places)


def _kept_column(
    partition: Partition, batch: dict[str, pa.Array], rows: int, name: str, kind: pa.DataType
) -> pa.Array:
    if name not in batch:
        return pa.repeat(pa.scalar(partition.constant(name), kind), rows)
    try:
        return batch[name].cast(kind)
    except pa.ArrowException as error:
        path = partition.file.path
        raise DataError(f"Column {name!r} in {path} does not fit {kind}: {error}") from None
