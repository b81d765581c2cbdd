"""The input as a whole: its partitions, their split into tasks, and the points in each."""

import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.config import Input
from pipeline.errors import DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.points import Points, order_by_label, read_only
from pipeline.sources.groups import Groups, KeyColumn, count_keys, key_types, merge_counts
from pipeline.sources.parquet import Partition, read_batches
from pipeline.sources.rows import RowCheck, as_floats, is_numeric


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    partition: Partition
    row_groups: range
    first_row: int  # Within the file.
    rows: int


def number_columns(source: Input) -> list[str]:
    return source.coordinates + ([source.weight] if source.weight else [])


def check_partitions(partitions: Sequence[Partition], source: Input) -> None:
    filled = [partition for partition in partitions if sum(partition.row_groups)]
    if not filled:
        raise DataError(f"The input has no rows: its {len(partitions)} file(s) are empty.")
    for name in number_columns(source) + source.group_by:
        lacking = [partition for partition in filled if name not in partition.types]
        if len(lacking) == len(filled) or (lacking and source.on_invalid == "error"):
            first = lacking[0]
            remedy = " To drop the rows of such files, set input.on_invalid: drop."
            raise DataError(
                f"Column {name!r} is not in {first.file.path}. Its columns are: "
                f"{', '.join(first.available)}.{remedy if len(lacking) < len(filled) else ''}"
            )
    for name in number_columns(source):
        for partition in filled:
            if name in partition.types and not is_numeric(partition.types[name]):
                raise DataError(
                    f"Column {name!r} in {partition.file.path} is of type {partition.types[name]}, "
                    "not a number. Cast it when writing the file, or choose another column."
                )


def split(partitions: Sequence[Partition], rows_per_task: int) -> list[list[Piece]]:
    """Whole row groups in input order, about this many rows to a task."""
    tasks: list[list[Piece]] = [[]]
    room = rows_per_task
    for partition in partitions:
        first = first_row = rows = 0
        for index, count in enumerate(partition.row_groups):
            rows, room = rows + count, room - count
            if rows and (room <= 0 or index + 1 == len(partition.row_groups)):
                tasks[-1].append(Piece(partition, range(first, index + 1), first_row, rows))
                first, first_row, rows = index + 1, first_row + rows, 0
                if room <= 0:
                    tasks.append([])
                    room = rows_per_task
    return [task for task in tasks if task]


class Reader:
    """Reads pieces; small enough to send to every worker."""

    def __init__(self, partitions: Sequence[Partition], source: Input) -> None:
        self.numbers, self.keys = number_columns(source), source.group_by
        self.weighted = source.weight is not None
        self.key_types = key_types([p for p in partitions if sum(p.row_groups)], self.keys)
        self.check = RowCheck(source)
        self.groups: Groups | None = None

    def count_groups(self, pieces: Sequence[Piece]) -> pa.Table:
        """Reads only the key columns."""
        counts = [count_keys([KeyColumn.constant(None, kind, 0) for kind in self.key_types])]
        for piece in filter(self._complete, pieces):
            for rows, batch in read_batches(piece.partition, piece.row_groups, self.keys):
                counts.append(count_keys(self._key_columns(piece.partition, batch, rows)))
                if sum(map(len, counts[1:])) > 1 << 17:
                    counts = [merge_counts(*counts)]
        return merge_counts(*counts)

    def points(self, pieces: Sequence[Piece], dropped: Counter[str]) -> Iterator[Points]:
        for piece in pieces:
            if not self._complete(piece):
                dropped["missing_column"] += piece.rows
                continue
            partition, first_row = piece.partition, piece.first_row
            for rows, batch in read_batches(partition, piece.row_groups, self.numbers + self.keys):
                columns = [as_floats(batch[name]) for name in self.numbers]
                usable = self.check.usable(columns, dropped, partition.file.path, first_row)
                seed = zlib.crc32(f"{partition.file.size} {first_row}".encode())
                first_row += rows
                taken = None if usable is None else np.flatnonzero(usable)
                starts = np.array([0, rows if taken is None else len(taken)])
                if self.groups is not None:
                    labels = self.groups.number(self._key_columns(partition, batch, rows))
                    order, starts = order_by_label(
                        labels if taken is None else labels[taken], len(self.groups.rows)
                    )
                    taken = order if taken is None else taken[order]
                if taken is not None:
                    columns = [read_only(column.take(taken)) for column in columns]
                weights: Floats | None = columns.pop() if self.weighted else None
                yield Points(tuple(columns), weights, starts, seed)

    def _complete(self, piece: Piece) -> bool:
        return not piece.partition.available

    def _key_columns(
        self, partition: Partition, batch: dict[str, pa.Array], rows: int
    ) -> list[KeyColumn]:
        return [
            KeyColumn.of(batch[name], kind)
            if name in batch
            else KeyColumn.constant(partition.constants[name], kind, rows)
            for name, kind in zip(self.keys, self.key_types, strict=True)
        ]
