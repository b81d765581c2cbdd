"""Leave out the files whose `key=value` folders show that none of their rows can count."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import DataError
from pipeline.sources.partition import Partition, match_name
from pipeline.sources.readers.dispatch import inspect, names_in, read_batches
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile

_PROBES = 8


def prune(files: Sequence[DataFile], selection: Selection) -> list[DataFile]:
    """Return the files that must be read.

    A file's own column wins over a folder of the same name, as when `ts=2026-01-02/` holds full
    timestamps. Opening every file to ask would undo the pruning, so only a few are: those on the
    edges of what would be left out. If one has such a column, its folders rule nothing out.
    """
    if not (selection.conditions or selection.window):
        return list(files)
    overruled: set[str] = set()
    while True:
        verdicts = _verdicts(files, selection, overruled)
        probed = (_overruled_in(file, selection) for file in _edges(files, verdicts))
        if (names := set().union(*probed)) <= overruled:
            break
        overruled |= names
    for verdict in verdicts:
        if isinstance(verdict, DataError):
            raise verdict
    return list(itertools.compress(files, verdicts))


def _verdicts(
    files: Sequence[DataFile], selection: Selection, overruled: set[str]
) -> list[bool | DataError]:
    """Say for each file whether its folders allow it, or why they cannot be compared."""
    by_values: dict[tuple[tuple[str, str | None], ...], bool | DataError] = {}
    verdicts = []
    for file in files:
        values = {k: v for k, v in selection.folder_values(file).items() if k not in overruled}
        if (key := tuple(values.items())) not in by_values:
            try:
                by_values[key] = selection.may_select(values)
            except DataError as error:
                by_values[key] = DataError(f"{file.path}: {error}")
        verdicts.append(by_values[key])
    return verdicts


def _edges(files: Sequence[DataFile], verdicts: Sequence[bool | DataError]) -> list[DataFile]:
    """Return a few of the files that start or end a run of those that are not allowed."""
    allowed = [True, *(verdict is True for verdict in verdicts), True]
    triples = zip(allowed, allowed[1:], allowed[2:], strict=False)
    at_edge = (not this and (before or after) for before, this, after in triples)
    edges = list(itertools.compress(files, at_edge))
    return edges[:: len(edges) // _PROBES + 1]


def _overruled_in(file: DataFile, selection: Selection) -> set[str]:
    """Return the folder keys that the file holds too, with other values than its folders'."""
    values, overruled = selection.folder_values(file), set[str]()
    with contextlib.suppress(DataError):  # A damaged file is no reason to read the ones round it.
        names = names_in(file, selection)
        overruled = {name for name in values if match_name(name, names, file.path) is not None}
        if overruled:
            partition = inspect(file, replace(selection, exact_spans=False), 0.0)
            overruled = {n for n in overruled if not _all_equal(partition, n, values[n])}
    return overruled


def _all_equal(partition: Partition, name: str, text: str | None) -> bool:
    """Return whether every row repeats the folder's value, so that the folder can still prune."""
    for _, batch in read_batches(partition, range(len(partition.row_groups)), [name]):
        column = batch[name]
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        try:
            value = pa.array([text], pa.string()).cast(column.type)
            if pc.is_in(column, value_set=value).false_count:
                return False
        except pa.ArrowException:
            return False
    return True
