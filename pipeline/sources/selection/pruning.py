"""Leaving out the files whose `key=value` folders show that none of their rows can count."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import DataError
from pipeline.sources.partition import match_name
from pipeline.sources.readers.dispatch import inspect, names_in, read_batches
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile

_PROBES = 8


def prune(files: Sequence[DataFile], wanted: Selection) -> list[DataFile]:
    """Return the files that must be read.

    A file's own column wins over a folder of the same name, as when `ts=2026-01-02/` holds full
    timestamps. Opening every file to ask would undo the pruning, so only a few are: those on the
    edges of what would be left out. If one has such a column, its folders rule nothing out.
    """
    if not (wanted.conditions or wanted.window):
        return list(files)
    overruled: set[str] = set()
    while True:
        verdicts = _verdicts(files, wanted, overruled)
        probed = (_overruled_in(file, wanted) for file in _edges(files, verdicts))
        if (names := set().union(*probed)) <= overruled:
            break
        overruled |= names
    for verdict in verdicts:
        if isinstance(verdict, DataError):
            raise verdict
    return list(itertools.compress(files, verdicts))


def _verdicts(
    files: Sequence[DataFile], wanted: Selection, overruled: set[str]
) -> list[bool | DataError]:
    """Say for each file whether its folders allow it, or why they cannot be compared."""
    by_values: dict[tuple[tuple[str, str | None], ...], bool | DataError] = {}
    verdicts = []
    for file in files:
        values = {k: v for k, v in wanted.folder_values(file).items() if k not in overruled}
        if (key := tuple(values.items())) not in by_values:
            try:
                by_values[key] = wanted.may_select(values)
            except DataError as error:
                by_values[key] = DataError(f"{file.path}: {error}")
        verdicts.append(by_values[key])
    return verdicts


def _edges(files: Sequence[DataFile], verdicts: Sequence[bool | DataError]) -> list[DataFile]:
    """Return a few of the files that start or end a stretch of those that are not allowed."""
    allowed = [True, *(verdict is True for verdict in verdicts), True]
    edges = [
        f for k, f in enumerate(files) if not allowed[k + 1] and (allowed[k] or allowed[k + 2])
    ]
    return edges[:: len(edges) // _PROBES + 1]


def _overruled_in(file: DataFile, wanted: Selection) -> set[str]:
    """Return the folder keys that the file holds too, with other values than its folders'."""
    values, overruled = wanted.folder_values(file), set[str]()
    with contextlib.suppress(DataError):  # A damaged file is no reason to read the ones round it.
        names = names_in(file, wanted)
        overruled = {name for name in values if match_name(name, names, file.path) is not None}
        if overruled:
            partition = inspect(file, replace(wanted, exact_spans=False), 0.0)
            row_groups = range(len(partition.row_groups))
            overruled = {
                name
                for name in overruled
                if not all(
                    _all_equal(batch[name], values[name])
                    for _, batch in read_batches(partition, row_groups, [name])
                )
            }
    return overruled


def _all_equal(column: pa.Array, text: str | None) -> bool:
    """Some writers repeat the folder's value in every row, and then the folder still tells."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    with contextlib.suppress(pa.ArrowException):
        value = pa.array([text], pa.string()).cast(column.type)
        return not pc.is_in(column, value_set=value).false_count
    return False
