"""Check the input's partitions, and split them into tasks."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pipeline.config.expressions import sql_name
from pipeline.errors import ConfigError, DataError, PipelineError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.sources import pilot
from pipeline.sources.derived import stored_name
from pipeline.sources.partition import Partition
from pipeline.sources.read_ahead import FileRange, read_ahead
from pipeline.sources.reader import Piece, Reader, byte_ranges
from pipeline.sources.rows import TEXT_TYPES, is_numeric
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import Table

CACHED_BYTES = 1 << 29  # Twice that for WKB, which takes twenty times as long to decode,
# and half of it beside a spool.
_SMALL_FILE_ROWS = 50_000

Block = Sequence[Piece]


class RowsRead(NamedTuple):
    dropped: Mapping[str, int]  # By reason.
    scans: int
    files: int  # Opened for their rows.
    from_cache: bool | None  # Whether the cache replaced reading the old files; None if unused.


class PilotPlan(NamedTuple):
    blocks: Sequence[Block]
    read: Callable[[Block], list[Points]]
    share: float  # Of all rows.
    extremes: Callable[[Sequence[Points]], Floats]  # Of all rows, given the pilot's.


def check_partitions(partitions: Sequence[Partition], selection: Selection) -> None:
    """Raise an error if a column that the job needs is missing, or is of the wrong type."""
    filled, time = [p for p in partitions if p.rows], selection.source.time
    for name in selection.stored_names if filled else ():
        lacking = [partition for partition in filled if name not in partition.types]
        in_some = len(lacking) < len(filled)
        if lacking and (not in_some or selection.source.on_invalid == "error"):
            raise missing_column(
                name, lacking[0].file.path, lacking[0].columns.available, selection, in_some
            )
    expected = dict.fromkeys(selection.numbers, (is_numeric, "a number"))
    if time:
        expected[time.column] = _is_time, "a time"
    for name, (suits, description) in expected.items():
        for kind, partition in {p.types.get(name): p for p in reversed(filled)}.items():
            if kind is not None and not suits(kind):
                raise DataError(
                    f"Column {name!r} in {partition.file.path} is of type {kind}, not "
                    f"{description}. Choose another column, or convert it with input.derive: "
                    f"{_how_to_derive(name, kind, description)}"
                )


def missing_column(
    name: str, path: str, available: Sequence[str], selection: Selection, in_some: bool = False
) -> PipelineError:
    """Return the error for a column that a file or a table lacks. Others may have it, `in_some`."""
    text = f"{stored_name(name)!r} is not in {path}. Its columns are: {', '.join(available)}."
    if in_some:
        return DataError(
            f"Column {text} To drop the rows of such files, set input.on_invalid: drop."
        )
    for derived, (expression, inputs) in selection.derived.items():
        if name in inputs.values():
            return ConfigError(f"input.derive.{derived}: in {expression.text!r}, the column {text}")
    return DataError(f"Column {text}")


def _how_to_derive(name: str, kind: pa.DataType, wanted: str) -> str:
    """Return a line of `input.derive` that makes a number, or a time, of such a column."""
    column = sql_name(name)
    expression = f"to_timestamp({column})" if wanted == "a time" else f"{column}::double"
    if wanted != "a time" and (pa.types.is_temporal(kind)):
        expression = f"epoch({column})"
    return f"{{{json.dumps(name)}: {json.dumps(expression)}}}"


def _is_time(kind: pa.DataType) -> bool:
    """Return whether the type can hold times. Integers can, as in 20260301."""
    checks = pa.types.is_timestamp, pa.types.is_date, pa.types.is_integer, pa.types.is_null
    return kind in TEXT_TYPES or any(check(kind) for check in checks)


def split(partitions: Sequence[Partition], rows_per_block: int) -> list[list[Piece]]:
    """Split the input, in order, into blocks of whole row groups with about this many rows."""
    blocks: list[list[Piece]] = [[]]
    rows_left, position = rows_per_block, 0
    for partition in partitions:
        first = first_row = rows = 0
        for index, count in enumerate(partition.row_groups):
            if index in partition.skipped:
                first, first_row = index + 1, first_row + count
                continue
            rows, rows_left = rows + count, rows_left - count
            ends = index + 1 == len(partition.row_groups) or index + 1 in partition.skipped
            if rows and (rows_left <= 0 or ends):
                row_groups = range(first, index + 1)
                blocks[-1].append(Piece(partition, row_groups, first_row, position, rows))
                position += rows
                first, first_row, rows = index + 1, first_row + rows, 0
                if rows_left <= 0:
                    blocks.append([])
                    rows_left = rows_per_block
    return [block for block in blocks if block]


def row_groups_of(partitions: Sequence[Partition]) -> list[Piece]:
    return [piece for block in split(partitions, 1) for piece in block]


def pieces_of(partitions: Sequence[Partition]) -> list[Piece]:
    """Return the partitions as pieces that are as long as possible."""
    return [piece for block in split(partitions, 1 << 62) for piece in block]


@dataclass
class Reading:
    """Read a task's blocks. Within one process, they can be kept for later scans."""

    reader: Reader
    cached: dict[int, tuple[list[Points], Counter[str]]] | None = field(repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Reading, (self.reader, None)

    def __call__(self, blocks: Sequence[Block], dropped: Counter[str]) -> Iterator[Points]:
        def still_needed(block: Block) -> Iterator[FileRange]:
            is_cached = self.cached is not None and block[0].position in self.cached
            return byte_ranges(() if is_cached else block, self.reader.selection.needed)

        for block in read_ahead(blocks, still_needed):
            if self.cached is None:
                yield from self.reader.points(block, dropped)
                continue
            if (position := block[0].position) not in self.cached:
                counts: Counter[str] = Counter()
                self.cached[position] = list(self.reader.points(block, counts)), counts
            else:
                for file in (piece.partition.file for piece in block):
                    if not file.place.remote:  # There it would cost a request.
                        with file.place.failing_as(DataError, "read"):
                            file.check_unchanged()
            batches, counts = self.cached[position]
            dropped.update(counts)
            yield from batches


@dataclass(frozen=True)
class Dataset:
    """A dataset holds the input's partitions and the reader of their rows."""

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
        """The keys are one array per key column, with an entry for each group."""
        return self.reader.groups.keys if self.reader.groups else []

    @cached_property
    def blocks(self) -> list[list[Piece]]:
        return split(self.partitions, self.rows_per_block)

    @cached_property
    def read(self) -> Reading:
        """The reading keeps its blocks if they are costly to decode, and fit in memory."""
        selection, files = self.reader.selection, [partition.file for partition in self.partitions]
        shapes = (p.types.get(selection.source.geometry or "") for p in self.partitions)
        encoded = any(kind is not None and not pa.types.is_struct(kind) for kind in shapes)
        # Plain columns of large local files decode as fast as fresh memory can be had.
        small = self.rows < _SMALL_FILE_ROWS * len(files)
        slow = any(file.is_csv or ("://" in file.path and not file.spool) for file in files)
        costly = selection.selecting or encoded or small or slow
        room = CACHED_BYTES * (2 if encoded else 1) / (2 if any(f.spool for f in files) else 1)
        fits = 8 * self.rows * len(self.reader.check.ranges) <= room
        return Reading(self.reader, {} if costly and fits else None)

    def split(self, rows_per_task: int) -> list[Sequence[Block]]:
        tasks: list[list[Block]] = []
        rows_left = 0
        for block in self.blocks:
            if rows_left <= 0:
                tasks.append([])
                rows_left = rows_per_task
            tasks[-1].append(block)
            rows_left -= sum(piece.rows for piece in block)
        return list(tasks)

    @cached_property
    def pilot(self) -> PilotPlan | None:
        """There is no pilot for a small input, or one whose rows are kept decoded anyway."""
        selection = self.reader.selection
        if (
            self.rows < pilot.LEAST_ROWS
            or self.read.cached is not None
            or selection.source.geometry
        ):
            return None
        extremes = partial(pilot.extremes_of, self.partitions, self.reader)
        pieces = pilot.pilot_pieces(row_groups_of(self.partitions), self.reader)
        if not pieces:
            return None
        stride = pilot.stride_for(pieces, self.rows)
        share = sum(piece.rows for piece in pieces) / stride / self.rows
        read = partial(pilot.read_stretches, self.reader, stride)
        return PilotPlan([[piece] for piece in pieces], read, share, extremes)

    def start_of(self, blocks: Sequence[Block]) -> float:
        """Return the share of the rows that come before these blocks."""
        return blocks[0][0].position / self.rows
