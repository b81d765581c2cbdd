"""The input as a whole: its partitions, and their split into tasks."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.points import Points
from pipeline.sources.partition import Partition
from pipeline.sources.reader import Piece, Reader
from pipeline.sources.rows import is_numeric
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import Table

REMEMBERED_BYTES = 1 << 29  # Twice that for WKB, which takes twenty times as long to decode.
_SMALL_FILE_ROWS = 50_000

Block = Sequence[Piece]


class RowsRead(NamedTuple):
    dropped: Mapping[str, int]  # By reason.
    scans: int
    files: int  # Opened for their rows.
    from_cache: bool | None  # Whether what was kept stood in for the old files; None with no cache.


def check_partitions(partitions: Sequence[Partition], wanted: Selection) -> None:
    filled, time = [partition for partition in partitions if partition.rows], wanted.source.time
    for name in wanted.names if filled else ():
        lacking = [partition for partition in filled if name not in partition.types]
        if len(lacking) == len(filled) or (lacking and wanted.source.on_invalid == "error"):
            first = lacking[0]
            remedy = " To drop the rows of such files, set input.on_invalid: drop."
            raise DataError(
                f"Column {name!r} is not in {first.file.path}. Its columns are: "
                f"{', '.join(first.columns.available)}.{remedy * (len(lacking) < len(filled))}"
            )
    kinds = dict.fromkeys(wanted.numbers, (is_numeric, "a number"))
    for name, (suits, what) in (
        kinds | ({time.column: (_is_time, "a time")} if time else {})
    ).items():
        for kind, partition in {p.types.get(name): p for p in reversed(filled)}.items():
            if kind is not None and not suits(kind):
                raise DataError(
                    f"Column {name!r} in {partition.file.path} is of type {kind}, not {what}. Cast "
                    "it when writing the file, or choose another column."
                )


def _is_time(kind: pa.DataType) -> bool:
    """Whole numbers are read as text is, for dates such as 20260301."""
    others = pa.null(), pa.string(), pa.large_string(), pa.string_view()
    checks = pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer
    return kind in others or any(check(kind) for check in checks)


def split(partitions: Sequence[Partition], rows_per_block: int) -> list[list[Piece]]:
    """Whole row groups in input order, about this many rows to a block."""
    blocks: list[list[Piece]] = [[]]
    room, position = rows_per_block, 0
    for partition in partitions:
        first = first_row = rows = 0
        for index, count in enumerate(partition.row_groups):
            if index in partition.skipped:
                first, first_row = index + 1, first_row + count
                continue
            rows, room = rows + count, room - count
            ends = index + 1 == len(partition.row_groups) or index + 1 in partition.skipped
            if rows and (room <= 0 or ends):
                blocks[-1].append(
                    Piece(partition, range(first, index + 1), first_row, position, rows)
                )
                position += rows
                first, first_row, rows = index + 1, first_row + rows, 0
                if room <= 0:
                    blocks.append([])
                    room = rows_per_block
    return [block for block in blocks if block]


def pieces_of(partitions: Sequence[Partition]) -> list[Piece]:
    """As long as they can be."""
    return [piece for block in split(partitions, 1 << 62) for piece in block]


@dataclass
class Reading:
    """Reads a task's blocks. In one process it can remember them for later scans."""

    reader: Reader
    remembered: dict[int, tuple[list[Points], Counter[str]]] | None = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, (self.reader, None)

    def __call__(self, blocks: Sequence[Block], dropped: Counter[str]) -> Iterator[Points]:
        for block in blocks:
            if self.remembered is None:
                yield from self.reader.points(block, dropped)
                continue
            if (known := self.remembered.get(block[0].position)) is None:
                own: Counter[str] = Counter()
                known = self.remembered[block[0].position] = (
                    list(self.reader.points(block, own)),
                    own,
                )
            else:
                for file in (piece.partition.file for piece in block):
                    if not file.place.remote:  # There it would cost a request.
                        with file.place.failing_as(DataError, "read"):
                            file.check_unchanged()
            dropped.update(known[1])
            yield from known[0]


@dataclass(frozen=True)
class Dataset:
    table: Table
    partitions: Sequence[Partition]
    reader: Reader
    rows_per_block: int

    @cached_property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)

    @property
    def group_rows(self) -> Ints:
        return self.reader.groups.rows if self.reader.groups else np.array([self.rows])

    @property
    def keys(self) -> list[pa.Array]:
        """One array per group key, with an entry for each group."""
        return self.reader.groups.keys if self.reader.groups else []

    @cached_property
    def blocks(self) -> list[list[Piece]]:
        return split(self.partitions, self.rows_per_block)

    @cached_property
    def read(self) -> Reading:
        """Plain columns of large local files decode as fast as fresh memory can be had."""
        wanted, files = self.reader.wanted, [partition.file for partition in self.partitions]
        shapes = (
            partition.types.get(wanted.source.geometry or "") for partition in self.partitions
        )
        encoded = any(kind is not None and not pa.types.is_struct(kind) for kind in shapes)
        costly = (
            wanted.selecting
            or encoded
            or self.rows < _SMALL_FILE_ROWS * len(files)
            or any(file.is_csv or "://" in file.path for file in files)
        )
        fits = 8 * self.rows * len(self.reader.check.ranges) <= REMEMBERED_BYTES * (1 + encoded)
        return Reading(self.reader, {} if costly and fits else None)

    def split(self, rows_per_task: int) -> list[Sequence[Block]]:
        tasks: list[list[Block]] = []
        room = 0
        for block in self.blocks:
            if room <= 0:
                tasks.append([])
                room = rows_per_task
            tasks[-1].append(block)
            room -= sum(piece.rows for piece in block)
        return list(tasks)
