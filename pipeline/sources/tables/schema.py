"""Describe a table's columns, which a file may hold under other names or types, or not at all."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pyarrow as pa

from pipeline.errors import DataError
from pipeline.sources.derived import stored_name

FieldPath = tuple[str, ...]


def match_name(target: str, names: Sequence[str], path: str) -> int | None:
    """Return the index of the name or, as in SQL, of one that differs only in letter case."""
    matches = [i for i, name in enumerate(names) if name == target]
    matches = matches or [i for i, name in enumerate(names) if name.casefold() == target.casefold()]
    if len(matches) > 1:
        spellings = ", ".join(repr(names[i]) for i in matches)
        raise DataError(f"{path} has several columns that {target!r} could mean: {spellings}.")
    return matches[0] if matches else None


class TableColumn(NamedTuple):
    """This is one column of a table, or one field of a struct."""

    name: str  # With dots between the levels.
    kind: pa.DataType
    stored_as: tuple[FieldPath, ...]  # Where a file may have it, if ids cannot tell.
    field_id: int | None = None  # If there is one, and a file has ids, this alone finds it.
    default: str | None = None  # Its value, as text, in files that lack it.


@dataclass(frozen=True)
class TableSchema:
    """A schema holds the columns that a job reads, by the names that the job uses."""

    columns: Mapping[str, TableColumn]
    available: tuple[str, ...]  # The names of all the table's columns.

    @classmethod
    def of(
        cls, columns: Sequence[TableColumn], names: Collection[str] | None, path: str
    ) -> "TableSchema":
        """Keep the named columns, or all. A name that the table lacks is left out."""
        available = tuple(column.name for column in columns)
        places = {name: match_name(name, available, path) for name in available if names is None}
        places |= {name: match_name(stored_name(name), available, path) for name in names or ()}
        return cls({name: columns[k] for name, k in places.items() if k is not None}, available)

    @property
    def identity(self) -> str:
        """This text changes whenever the same file would give the job other values."""
        return repr(
            [
                (n, str(c.kind), c.field_id or c.stored_as, c.default)
                for n, c in self.columns.items()
            ]
        )


def as_text(values: pa.Array) -> list[str | None]:
    """Return values as text from which they can be cast back."""
    return list(values.cast(pa.string()).to_pylist())
