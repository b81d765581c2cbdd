"""Describe what is known of a file before its rows are read."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.errors import DataError
from pipeline.sources.derived import Derivation, inputs_of, stored_name
from pipeline.sources.read_ahead import ByteRange, FileRange, coalesced
from pipeline.sources.tables.files import DataFile
from pipeline.sources.tables.schema import FieldPath, TableSchema, match_name

Batch = tuple[int, dict[str, pa.Array]]  # Its length, and its columns by name.


@dataclass(frozen=True)
class Columns:
    """This records how a file holds the job's columns, by the names that the config uses."""

    fields: Mapping[str, FieldPath]
    folders: Mapping[str, str]  # Those that come from a `key=value` folder, and that key.
    types: Mapping[str, pa.DataType]
    available: tuple[str, ...]  # Every column there is; kept only if a needed one is missing.
    details: Mapping[str, Any]  # Plain JSON: a CSV file's dialect, or a geometry's CRS.

    @classmethod
    def matching(
        cls,
        requested: Sequence[str],
        leaves: Sequence[tuple[FieldPath, pa.DataType]],
        file: DataFile,
        details: Mapping[str, Any],
    ) -> "Columns":
        names, keys = [".".join(path) for path, _ in leaves], list(file.partition_values)
        fields, folders, types = {}, {}, {}
        for name in requested:
            if (index := match_name(stored_name(name), names, file.path)) is not None:
                fields[name], kind = leaves[index]
                types[name] = kind.value_type if pa.types.is_dictionary(kind) else kind
            elif (index := match_name(stored_name(name), keys, file.path)) is not None:
                folders[name], types[name] = keys[index], pa.string()
        available = () if set(types) == set(requested) else (*names, *keys)
        return cls(fields, folders, types, available, details)

    @classmethod
    def by_schema(
        cls,
        schema: TableSchema,
        leaves: Mapping[FieldPath, pa.Field],
        file: DataFile,
        details: dict[str, Any],
    ) -> "Columns":
        """Find a table's columns in one of its files. One that is not there is a constant."""
        ids = {
            path: (leaf.metadata or {}).get(b"PARQUET:field_id") for path, leaf in leaves.items()
        }
        by_id = {int(number): path for path, number in ids.items() if number is not None}
        fields, types, details["constants"] = {}, {}, {}
        for name, column in schema.columns.items():
            path = next((path for path in column.stored_as if path in leaves), None)
            if column.field_id is not None and by_id:
                path = by_id.get(column.field_id)
            elif column.field_id is not None and not column.stored_as:
                raise DataError(f"{file.path} has no field ids, and its table no mapping of names.")
            types[name] = column.kind
            if path is None:
                details["constants"][name] = file.partition_values.get(column.name, column.default)
            else:
                fields[name] = path
                types[name] = _read_as(leaves[path].type, column.kind)
        return cls(fields, {}, types, (), details)


def _read_as(stored: pa.DataType, declared: pa.DataType) -> pa.DataType:
    """Return the table's type for numbers and times, which may have been widened since."""
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    return declared if any(check(declared) for check in checks) else stored


@dataclass(frozen=True)
class Partition:
    """A partition is one file, with its columns and row groups."""

    file: DataFile
    columns: Columns
    row_groups: tuple[int, ...]  # Rows in each. A CSV file is one row group.
    skipped: frozenset[int] = frozenset()  # Row groups in which no row can count.
    # Each row group's first and last instant, where the footer says.
    spans: tuple[tuple[int, int] | None, ...] = ()
    batches: Sequence[Batch] | None = field(default=None, repr=False)  # Kept from the inspection.
    derivations: Mapping[str, Derivation] = field(default_factory=dict, repr=False)
    extremes: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # Of coordinates.
    # On an object store, the file's footer, and where each column's bytes lie in each row group.
    footer: bytes | None = field(default=None, repr=False)
    extents: Mapping[str, Sequence[ByteRange]] = field(default_factory=dict, repr=False)

    @cached_property
    def rows(self) -> int:
        return sum(self.row_groups) - sum(self.row_groups[k] for k in self.skipped)

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return self.columns.types

    def stored(self, names: Sequence[str]) -> list[str]:
        """Return the names, with each derived one replaced by those that it is made from."""
        return inputs_of(names, {name: made.inputs for name, made in self.derivations.items()})

    def byte_ranges(self, row_groups: Iterable[int], names: Sequence[str]) -> Iterator[FileRange]:
        """Yield the requests that bring these columns of these row groups from an object store.

        While the spool has room, they bring the job's other columns too, which it will soon need.
        """
        spool, columns = (
            self.file.spool,
            [self.extents[n] for n in self.stored(names) if n in self.extents],
        )
        for group in row_groups if spool and columns else ():
            ranges = coalesced(column[group] for column in columns)
            if spool and spool.has_room:
                requests = self._requests
                first = bisect.bisect(requests, self._span_of(group)[0], key=itemgetter(1))
                last = bisect.bisect_left(requests, self._span_of(group)[1], key=itemgetter(0))
                ranges = requests[first:last]
            yield from ((self.file, byte_range) for byte_range in ranges)

    def _span_of(self, group: int) -> ByteRange:
        starts, ends = zip(*(column[group] for column in self.extents.values()), strict=True)
        return min(starts), max(ends)

    @cached_property
    def _requests(self) -> list[ByteRange]:
        groups = [k for k in range(len(self.row_groups)) if k not in self.skipped]
        return coalesced(column[k] for column in self.extents.values() for k in groups)

    def constant(self, name: str) -> str | None:
        """Return the value that a folder gives the column, or None if no folder does."""
        return self.file.partition_values.get(self.columns.folders.get(name, "/"))

    def is_untyped(self, name: str) -> bool:
        """Return whether a column is text that may well stand for a number or a date."""
        from_log = (
            name in self.columns.details.get("constants", ()) and self.types[name] == pa.string()
        )
        return (
            (self.file.is_csv and name not in self.derivations)
            or name in self.columns.folders
            or from_log
        )


def repeated(text: str | None, kind: pa.DataType, rows: int) -> pa.Array:
    """Return a column in which every row has the value that the text stands for."""
    if text is None:
        return pa.nulls(rows, kind)
    value = pa.array([text], pa.string()).cast(kind)
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), value, safe=False)
