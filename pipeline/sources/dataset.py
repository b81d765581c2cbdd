"""The input as a whole: its partitions, their split into tasks, and the points in each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from pipeline.config import Input
from pipeline.config.estimate import Estimate
from pipeline.errors import DataError
from pipeline.kde.arrays import Ints
from pipeline.kde.points import Points, order_by_label, read_only
from pipeline.sources.groups import Groups, KeyColumn, count_keys, key_type, merge_counts
from pipeline.sources.listing import Listing
from pipeline.sources.parquet import Partition, read_batches
from pipeline.sources.rows import RowCheck, as_floats, is_numeric


@dataclass(frozen=True)
class Piece:
    """Consecutive row groups of one file."""

    partition: Partition
    row_groups: range
    first_row: int  # Within the file.
    position: int  # Within the whole input.
    rows: int


def number_columns(source: Input) -> list[str]:
    return source.coordinates + ([source.weight] if source.weight else [])


def check_partitions(partitions: Sequence[Partition], wanted: Sequence[str], source: Input) -> None:
    filled = [partition for partition in partitions if partition.rows]
    for name in wanted if filled else ():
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
    room, position = rows_per_task, 0
    for partition in partitions:
        first = first_row = rows = 0
        for index, count in enumerate(partition.row_groups):
            rows, room = rows + count, room - count
            if rows and (room <= 0 or index + 1 == len(partition.row_groups)):
                tasks[-1].append(
                    Piece(partition, range(first, index + 1), first_row, position, rows)
                )
                position += rows
                first, first_row, rows = index + 1, first_row + rows, 0
                if room <= 0:
                    tasks.append([])
                    room = rows_per_task
    return [task for task in tasks if task]


class Reader:
    """Reads pieces; small enough to send to every worker."""

    def __init__(self, partitions: Sequence[Partition], source: Input, estimate: Estimate) -> None:
        self.estimate = estimate
        self.numbers, self.keys = number_columns(source), source.group_by
        self.key_types = [key_type(partitions, name) for name in self.keys]
        self.check = RowCheck(
            source.coordinates, source.sphere, source.weight, source.on_invalid, estimate
        )
        self.groups: Groups | None = None

    def has_all_columns(self, partition: Partition) -> bool:
        return all(name in partition.types for name in self.numbers + self.keys)

    def count_groups(self, pieces: Sequence[Piece]) -> pa.Table:
        """Reads only the key columns."""
        counts = [count_keys([KeyColumn.constant(None, kind, 0) for kind in self.key_types])]
        for piece in (piece for piece in pieces if self.has_all_columns(piece.partition)):
            for rows, batch in read_batches(piece.partition, piece.row_groups, self.keys):
                counts.append(count_keys(self._key_columns(piece.partition, batch, rows)))
                if sum(map(len, counts[1:])) > 1 << 17:
                    counts = [merge_counts(*counts)]
        return merge_counts(*counts)

    def points(self, pieces: Sequence[Piece], dropped: Counter[str]) -> Iterator[Points]:
        for piece in pieces:
            if not self.has_all_columns(piece.partition):
                dropped["missing_column"] += piece.rows
                continue
            done = 0
            for rows, batch in read_batches(
                piece.partition, piece.row_groups, self.numbers + self.keys
            ):
                yield self.decode(piece, batch, rows, done, dropped)[0]
                done += rows

    def decode(
        self, piece: Piece, batch: dict[str, pa.Array], rows: int, done: int, dropped: Counter[str]
    ) -> tuple[Points, Ints | None]:
        """A batch's usable rows by group, and their places in it unless all stay where they are.

        `done` counts the piece's rows before this batch.
        """
        columns = [as_floats(batch[name]) for name in self.numbers]
        usable = self.check.usable(
            columns, dropped, piece.partition.file.path, piece.first_row + done
        )
        if self.groups is None:
            taken = None if usable is None else np.flatnonzero(usable)
            starts = np.array([0, rows if taken is None else len(taken)])
        else:
            labels = self.groups.number(self._key_columns(piece.partition, batch, rows))
            if usable is not None:
                labels[~usable] = -1
            taken, starts = order_by_label(labels, len(self.groups.rows))
        if taken is not None:
            columns = [read_only(column.take(taken)) for column in columns]
        return self.check.points(columns, starts, piece.position + done), taken

    def _key_columns(
        self, partition: Partition, batch: dict[str, pa.Array], rows: int
    ) -> list[KeyColumn]:
        return [
            KeyColumn.of(batch[name], kind)
            if name in batch
            else KeyColumn.constant(partition.constants[name], kind, rows)
            for name, kind in zip(self.keys, self.key_types, strict=True)
        ]


@dataclass(frozen=True)
class Dataset:
    listing: Listing
    partitions: Sequence[Partition]
    reader: Reader

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)

    @property
    def group_rows(self) -> Ints:
        return self.reader.groups.rows if self.reader.groups else np.array([self.rows])

    @property
    def keys(self) -> list[pa.Array]:
        """One array per group key, with an entry for each group."""
        return self.reader.groups.keys if self.reader.groups else []

    @property
    def read(self) -> Callable[[Sequence[Piece], Counter[str]], Iterator[Points]]:
        return self.reader.points

    def split(self, rows_per_task: int) -> list[list[Piece]]:
        return split(self.partitions, rows_per_task)
