"""What is known of a file before its rows are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pyarrow as pa

from pipeline.errors import DataError
from pipeline.sources.tables.files import DataFile

FieldPath = tuple[str, ...]
Batch = tuple[int, dict[str, pa.Array]]  # Its length, and its columns by name.


@dataclass(frozen=True)
class Columns:
    """How a file holds the wanted columns, by the names that the config uses."""

    fields: Mapping[str, FieldPath]
    folders: Mapping[str, str]  # Those that come from a `key=value` folder, and that key.
    types: Mapping[str, pa.DataType]
    available: tuple[str, ...]  # Every column there is; kept only if a wanted one is missing.
    details: Mapping[str, Any]  # Plain JSON: a CSV file's dialect, or a geometry's CRS.

    @classmethod
    def matching(
        cls,
        wanted: Sequence[str],
        leaves: Sequence[tuple[FieldPath, pa.DataType]],
        file: DataFile,
        details: Mapping[str, Any],
    ) -> "Columns":
        names, keys = [".".join(path) for path, _ in leaves], list(file.partition_values)
        fields, folders, types = {}, {}, {}
        for name in wanted:
            if (index := match_name(name, names, file.path)) is not None:
                fields[name], kind = leaves[index]
                types[name] = kind.value_type if pa.types.is_dictionary(kind) else kind
            elif (index := match_name(name, keys, file.path)) is not None:
                folders[name], types[name] = keys[index], pa.string()
        available = () if set(types) == set(wanted) else (*names, *keys)
        return cls(fields, folders, types, available, details)


def match_name(wanted: str, names: Sequence[str], path: str) -> int | None:
    """The column of that name or, as in SQL, the one that differs only in letter case."""
    matches = [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if name.casefold() == wanted.casefold()
    ]
    if len(matches) > 1:
        spellings = ", ".join(repr(names[i]) for i in matches)
        raise DataError(f"{path} has several columns that {wanted!r} could mean: {spellings}.")
    return matches[0] if matches else None


@dataclass(frozen=True)
class Partition:
    file: DataFile
    columns: Columns
    row_groups: tuple[int, ...]  # Rows in each. A CSV file is one row group.
    skipped: frozenset[int] = frozenset()  # Row groups in which no row can count.
    # Each row group's first and last instant, where the footer says.
    spans: tuple[tuple[int, int] | None, ...] = ()
    held: Sequence[Batch] | None = field(default=None, repr=False)  # Read when it was inspected.

    @cached_property
    def rows(self) -> int:
        return sum(self.row_groups) - sum(self.row_groups[k] for k in self.skipped)

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return self.columns.types

    def constant(self, name: str) -> str | None:
        """A folder's value; None too if the file lacks the column."""
        return self.file.partition_values.get(self.columns.folders.get(name, "/"))
