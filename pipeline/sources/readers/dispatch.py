"""Hand each file to the reader of its format."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.schema import Csv
from pipeline.errors import DataError
from pipeline.kde.core.points import BATCH_ROWS
from pipeline.sources.partition import Batch, Partition
from pipeline.sources.read_ahead import FileRange, read_ahead
from pipeline.sources.readers import csv, parquet
from pipeline.sources.readers.csv_text import REMOTE_BUFFER
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile
from pipeline.sources.time.clock import UNREADABLE


def _reader(file: DataFile) -> ModuleType:
    return csv if file.is_csv else parquet


def inspect_all(
    selection: Selection, budget_per_byte: float, files: Sequence[DataFile]
) -> list[Partition]:
    ahead = read_ahead(files, _read_first)
    return [inspect(file, selection, budget_per_byte * file.entry.size) for file in ahead]


def _read_first(file: DataFile) -> list[FileRange]:
    size = file.entry.size
    if file.is_csv:
        return [(file, (0, min(size, REMOTE_BUFFER)))] if file.spool else []
    return [(file, (max(size - parquet.FOOTER_GUESS, 0), size))] if file.spool else []


def inspect(file: DataFile, selection: Selection, budget: float) -> Partition:
    """Describe a file by its own schema, so that no file's types are forced on another.

    It may keep `budget` bytes for the scans: a CSV file's columns, or a remote footer.
    """
    partition, time = _reader(file).inspect(file, selection, budget), selection.source.time
    if not (selection.exact_spans and time and time.column in partition.types):
        return partition
    spans = list(partition.spans) or [None] * len(partition.row_groups)
    for k in (k for k, span in enumerate(spans) if span is None):
        with contextlib.suppress(DataError, pa.ArrowException):  # The scan will name the fault.
            batches = read_batches(partition, [k], [time.column])
            times = [selection.times(partition, batch, rows) for rows, batch in batches]
            first, last = pc.min_max(pa.chunked_array(times, pa.int64())).as_py().values()
            spans[k] = None if first in (None, UNREADABLE) else (first, last)
    return replace(partition, spans=tuple(spans))


def names_in(file: DataFile, selection: Selection) -> list[str]:
    """Return the names of the file's own columns, without reading its rows."""
    return _reader(file).names_in(file, selection)


def list_columns(file: DataFile, options: Csv) -> dict[str, pa.DataType]:
    return _reader(file).list_columns(file, options)


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[Batch]:
    """Yield batches with those of the named columns that the file itself holds."""
    if stored := [name for name in names if name in partition.columns.fields]:
        yield from _reader(partition.file).read_batches(partition, row_groups, stored)
        return
    for rows in (partition.row_groups[index] for index in row_groups):
        yield from ((min(BATCH_ROWS, rows - done), {}) for done in range(0, rows, BATCH_ROWS))
