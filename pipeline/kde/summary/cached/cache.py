"""Define the reductions whose state can be stored for each file, and the cache that stores it."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Protocol

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points, order_by_label
from pipeline.kde.core.reduction import Reduction

# Each table has a row per field and a column per entry. The first field is the entry's group, so
# tables stay valid when later files bring new groups.
Tables = list[Floats]
# Tables that are still to be joined, each with how many times it has been doubled.
Pending = list[tuple[int, Tables]]


class StoredReduction(Reduction[Pending]):
    """The state is a list of tables to join. Closing it leaves one entry, which is stored."""

    @abstractmethod
    def tables_of(self, points: Points) -> Tables: ...

    def join(self, first: Tables, second: Tables) -> Tables:
        """Return the tables of both sets of rows. This must be cheap."""
        pairs = zip(first, second, strict=True)
        return [np.concatenate([a, b], axis=1) if b.size else a for a, b in pairs]

    def compact(self, tables: Tables) -> Tables:
        """Return equivalent tables with as few entries as possible."""
        return tables

    def for_total(self, tables: Tables) -> Tables:
        """Return what one file's tables contribute to the total of all files."""
        return tables

    def start(self) -> Pending:
        return []

    def add(self, state: Pending, points: Points) -> None:
        self.add_tables(state, self.tables_of(points))

    def add_tables(self, state: Pending, tables: Tables) -> None:
        """Join tables of like size, so that no entry is handled more than a few times."""
        level = 0
        while state and state[-1][0] == level:
            tables, level = self.join(state.pop()[1], tables), level + 1
            tables = self.compact(tables) if level > 1 else tables
        state.append((level, tables))

    def joined(self, state: Pending) -> Tables:
        tables = state[-1][1]
        for _, earlier in reversed(state[:-1]):
            tables = self.join(earlier, tables)
        return tables

    def close(self, state: Pending) -> Pending:
        return [(0, self.compact(self.joined(state)))]

    def merge(self, first: Pending, second: Pending) -> Pending:
        return self.close(first + second)


class Cache(Protocol):
    """A cache returns a reduction's tables of all rows, and reads only the files it has none for.

    A reduction may have parameters for each group, such as a lattice's step, that must be the same
    for all files. Changing a group's parameters means reading the files that hold it again.
    """

    def parameters(self, name: str) -> Floats | None:
        """Return the stored parameters by group, with NaN for the groups that have none."""

    def set_parameters(self, name: str, parameters: Floats, changed: Flags) -> None: ...

    def forget_total(self, name: str) -> None:
        """Drop the tables of all files together. Those of single files stay valid."""

    def reduce(self, name: str, reduction: StoredReduction) -> Tables: ...

    def reduce_apart(self, name: str, reduction: StoredReduction) -> tuple[Tables, Tables]:
        """Return the stored total and the tables of the other files, without joining them."""

    @property
    def pooled(self) -> "Cache":
        """This cache treats the same rows as one group."""


def reuse_parameters(
    cache: Cache, name: str, fresh: Floats, is_valid: Callable[[Floats], Flags], present: Flags
) -> Floats:
    """Return the stored parameters of the groups where they are valid, and elsewhere `fresh`."""
    stored = cache.parameters(name)
    if stored is None or stored.shape != fresh.shape:
        stored = np.full(fresh.shape, np.nan)
    with np.errstate(invalid="ignore"):
        changed = np.isnan(stored).any(axis=1) | (present & ~is_valid(stored))
    parameters = np.where(changed[:, None], fresh, stored)
    cache.set_parameters(name, parameters, changed)
    return parameters


def by_group(table: Floats) -> Floats:
    """Sort the entries by group. Within a group, they keep their order."""
    if (table[0, 1:] >= table[0, :-1]).all():
        return table
    return table.take(order_by_label(table[0].astype(np.int64), int(table[0].max()) + 1)[0], axis=1)
