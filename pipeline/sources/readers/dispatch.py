"""Hand each file to the reader of its format."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import ModuleType

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.source import Csv
from pipeline.errors import DataError
from pipeline.kde.core.points import BATCH_ROWS
from pipeline.sources.derived import Derivation
from pipeline.sources.partition import Batch, Partition, repeated
from pipeline.sources.read_ahead import FileRange, read_ahead
from pipeline.sources.readers import csv, parquet
from pipeline.sources.readers.csv_text import REMOTE_BUFFER
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile
from pipeline.sources.time.clock import UNREADABLE

_DERIVED_AT_A_TIME = 16  # Batches. Each query takes a millisecond to start.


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
    partition = with_derived(_reader(file).inspect(file, selection, budget), selection)
    time = selection.source.time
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


def with_derived(partition: Partition, selection: Selection) -> Partition:
    """Return the partition with the derived columns that it has the inputs of."""
    types, derivations = dict(partition.types), {}
    for name, (expression, inputs) in selection.derived.items():
        if set(inputs.values()) <= types.keys():
            untyped = {key for key in inputs.values() if partition.is_untyped(key)}
            derivations[name] = Derivation.bound(
                name, expression, inputs, types, untyped, selection.source.on_invalid == "drop"
            )
            types[name] = derivations[name].kind
    if not derivations:
        return partition
    return replace(
        partition, columns=replace(partition.columns, types=types), derivations=derivations
    )


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str], wanted: int = 1 << 62
) -> Iterator[Batch]:
    """Yield batches with the named columns, less those that folders give.

    A caller that will stop early says how many rows are `wanted`, so that no more are derived.
    """
    batches = _stored_batches(partition, row_groups, partition.stored(names))
    if not partition.derivations.keys() & set(names):
        yield from batches
        return
    at_a_time = min(_DERIVED_AT_A_TIME, -(-wanted // BATCH_ROWS))
    while run := list(itertools.islice(batches, at_a_time)):
        for name in names:
            _derive(partition, name, run)
        yield from run


def _derive(partition: Partition, name: str, batches: list[Batch]) -> None:
    """Add a column to the batches if it is derived, after those that it is made from."""
    if name in batches[0][1] or not (derivation := partition.derivations.get(name)):
        return
    columns = {}
    for key in derivation.inputs:
        _derive(partition, key, batches)
        columns[key] = [
            batch[key] if key in batch else repeated(partition.constant(key), pa.string(), rows)
            for rows, batch in batches
        ]
    values, done = (
        derivation.values(columns, sum(rows for rows, _ in batches), partition.file.path),
        0,
    )
    for rows, batch in batches:
        batch[name], done = values[done : done + rows], done + rows


def _stored_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[Batch]:
    if stored := [name for name in names if name in partition.columns.fields]:
        batches = _reader(partition.file).read_batches(partition, row_groups, stored)
    else:
        lengths = (partition.row_groups[index] for index in row_groups)
        batches = (
            (min(BATCH_ROWS, rows - done), {})
            for rows in lengths
            for done in range(0, rows, BATCH_ROWS)
        )
    constants = partition.columns.details.get("constants", {})
    for rows, batch in batches:
        yield (
            rows,
            batch
            | {
                n: repeated(constants[n], partition.types[n], rows) for n in names if n in constants
            },
        )
