"""The table whose rows are scored."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from pipeline.config import Input
from pipeline.errors import DataError
from pipeline.kde.arrays import Ints
from pipeline.kde.points import Points
from pipeline.sources.dataset import Dataset, Reader, split
from pipeline.sources.groups import common_type
from pipeline.sources.parquet import Partition, read_batches

_BYTES_AT_A_TIME = 1 << 27  # Each lot may cost one scan of the input, so lots should be long.


class QueryBatch(NamedTuple):
    rows: int
    kept: list[pa.Array]
    points: Points | None  # The rows that can be scored, by group.
    places: Ints | None  # Where each point is in the batch; None if all are there, in order.


class QueryTable:
    def __init__(
        self, partitions: Sequence[Partition], source: Input, keep: Sequence[str], fitted: Dataset
    ) -> None:
        self.partitions, self.keep = partitions, keep
        self.rows = sum(partition.rows for partition in partitions)
        self.kept_types = [common_type(partitions, name) for name in keep]
        self.reader = Reader([*fitted.partitions, *partitions], source, fitted.reader.estimate)
        self.reader.groups = fitted.reader.groups
        self.dropped: Counter[str] = Counter()

    def lots(self) -> Iterator[list[QueryBatch]]:
        """Every row, in input order."""
        self.dropped.clear()
        lot, held = [], 0
        for batch in self._batches():
            lot.append(batch)
            held += sum(column.nbytes for column in batch.kept) + 8 * batch.rows * (
                len(self.reader.numbers) + 1
            )
            if held > _BYTES_AT_A_TIME:
                yield lot
                lot, held = [], 0
        if lot:
            yield lot

    def _batches(self) -> Iterator[QueryBatch]:
        reader = self.reader
        for piece in (piece for task in split(self.partitions, 1 << 62) for piece in task):
            done, names = 0, [*reader.numbers, *reader.keys, *self.keep]
            for rows, batch in read_batches(piece.partition, piece.row_groups, names):
                kept = [
                    self._kept(piece.partition, batch, rows, *pair)
                    for pair in zip(self.keep, self.kept_types, strict=True)
                ]
                if reader.has_all_columns(piece.partition):
                    yield QueryBatch(
                        rows, kept, *reader.decode(piece, batch, rows, done, self.dropped)
                    )
                else:
                    self.dropped["missing_column"] += rows
                    yield QueryBatch(rows, kept, None, None)
                done += rows

    @staticmethod
    def _kept(
        partition: Partition, batch: dict[str, pa.Array], rows: int, name: str, kind: pa.DataType
    ) -> pa.Array:
        if name not in batch:
            return pa.repeat(pa.scalar(partition.constants.get(name), kind), rows)
        try:
            return batch[name].cast(kind)
        except pa.ArrowException as error:
            raise DataError(
                f"Column {name!r} in {partition.file.path} does not fit {kind}: {error}"
            ) from None
