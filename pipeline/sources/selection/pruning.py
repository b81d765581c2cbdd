"""Leave out the files whose folders or whose table's log show that no row of theirs can count."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags
from pipeline.sources.derived import Derivation, stored_name
from pipeline.sources.partition import Partition
from pipeline.sources.readers.dispatch import inspect, names_in, read_batches
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile, Table
from pipeline.sources.tables.schema import TableSchema, as_text, match_name
from pipeline.sources.time.clock import UNREADABLE, instants

_PROBES = 8


def prune(table: Table, selection: Selection) -> Table:
    """Return the table with the files that must be read.

    A file's own column wins over a folder of the same name, as when `ts=2026-01-02/` holds full
    timestamps. Opening every file to ask would undo the pruning, so only a few are: those on the
    edges of what would be left out. If one has such a column, its folders rule nothing out.
    """
    if not (selection.conditions or selection.window):
        return table
    table = table.keeping(np.flatnonzero(_within_bounds(table, selection)).tolist())
    files, overruled = table.files, set[str]()
    while True:
        verdicts = _verdicts(files, selection, overruled)
        probed = (
            _overruled_in(file, selection) for file in _edges(files, verdicts) if not file.schema
        )
        if (names := set().union(*probed)) <= overruled:
            break
        overruled |= names
    for verdict in verdicts:
        if isinstance(verdict, DataError):
            raise verdict
    return table.keeping([k for k, verdict in enumerate(verdicts) if verdict])


def _within_bounds(table: Table, selection: Selection) -> Flags:
    """Flag the files whose statistics in the log allow a row to count."""
    allowed, time = np.ones(len(table.files), bool), selection.source.time
    if selection.conditions:
        possible = np.zeros_like(allowed)
        for terms in selection.conditions:
            verdicts = [
                c.may_hold(*table.bounds[c.term.column])
                for c in terms
                if c.term.column in table.bounds
            ]
            possible |= np.all([allowed, *verdicts], axis=0)
        allowed = possible
    if time and selection.window and (ends := table.bounds.get(time.column)):
        first, last = (
            instants(end, selection.zone, selection.spelling(time.column)) for end in ends
        )
        outside = pc.or_(
            pc.less(last, selection.window.start), pc.greater_equal(first, selection.window.end)
        )
        if not pa.types.is_temporal(ends[0].type):  # Text need not sort as its times do.
            outside = pc.and_(outside, pc.and_(pc.equal(*ends), pc.not_equal(first, UNREADABLE)))
        allowed &= ~np.asarray(outside.fill_null(False))
    return allowed


def _verdicts(
    files: Sequence[DataFile], selection: Selection, overruled: set[str]
) -> list[bool | DataError]:
    """Say for each file whether its folders allow it, or why they cannot be compared."""
    folders = [
        tuple(pair for pair in selection.folder_values(file).items() if pair[0] not in overruled)
        for file in files
    ]
    examples = dict(zip(folders, files, strict=True))
    known, by_folders = [dict(values) for values in examples], dict[object, bool | DataError]()
    _add_derived(known, selection, files[0].schema if files else None)
    for (key, file), values in zip(examples.items(), known, strict=True):
        try:
            by_folders[key] = selection.may_select(values)
        except DataError as error:
            by_folders[key] = DataError(f"{file.path}: {error}")
    return [by_folders[key] for key in folders]


def _add_derived(
    known: list[dict[str, str | None]], selection: Selection, schema: TableSchema | None
) -> None:
    """Add, as text, the derived columns that each of these sets of values settles."""
    types = {name: column.kind for name, column in schema.columns.items()} if schema else {}
    for name, (expression, inputs) in selection.derived.items():
        keys = list(inputs.values())
        if not (settled := [values for values in known if values.keys() >= set(keys)]):
            continue
        kinds = {key: types.get(key, pa.string()) for key in keys}
        untyped = [key for key in keys if key not in selection.derived]
        derivation = Derivation.bound(name, expression, inputs, kinds, untyped, lenient=False)
        with contextlib.suppress(DataError, pa.ArrowException):  # The scan will name the fault.
            columns = {
                key: [pa.array([values[key] for values in settled], pa.string())] for key in keys
            }
            texts = as_text(derivation.values(columns, len(settled), ""))
            types[name] = derivation.kind
            for values, text in zip(settled, texts, strict=True):
                values[name] = text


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
        overruled = {
            name for name in values if match_name(stored_name(name), names, file.path) is not None
        }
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
