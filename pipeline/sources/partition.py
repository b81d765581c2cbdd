"""Describe what is known of a file before its rows are read."""

import bisect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import Any

import pyarrow as pa

from pipeline.errors import DataError
from pipeline.sources.read_ahead import ByteRange, FileRange, coalesced
from pipeline.sources.tables.files import DataFile

FieldPath = tuple[str, ...]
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
            if (index := match_name(name, names, file.path)) is not None:
                fields[name], kind = leaves[index]
                types[name] = kind.value_type if pa.types.is_dictionary(kind) else kind
            elif (index := match_name(name, keys, file.path)) is not None:
                folders[name], types[name] = keys[index], pa.string()
        available = () if set(types) == set(requested) else (*names, *keys)
        return cls(fields, folders, types, available, details)


def match_name(target: str, names: Sequence[str], path: str) -> int | None:
    """Return the index of the name or, as in SQL, of one that differs only in letter case."""
    matches = [i for i, name in enumerate(names) if name == target]
    matches = matches or [i for i, name in enumerate(names) if name.casefold() == target.casefold()]
    if len(matches) > 1:
        spellings = ", ".join(repr(names[i]) for i in matches)
        raise DataError(f"{path} has several columns that {target!r} could mean: {spellings}.")
    return matches[0] if matches else None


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

    def byte_ranges(self, row_groups: Iterable[int], names: Sequence[str]) -> Iterator[FileRange]:
        """Yield the requests that bring these columns of these row groups from an object store.

        While the spool has room, they bring the job's other columns too, which it will soon need.
        """
        spool, columns = self.file.spool, [self.extents[n] for n in names if n in self.extents]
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
