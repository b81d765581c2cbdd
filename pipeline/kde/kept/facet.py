"""One kind of thing that is kept."""

from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np

from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.points import Points, order_by_label

# Each has a row per field and a column per entry. The first field is the entry's group.
Tables = list[Floats]


class Facet(Protocol):
    def of(self, points: Points) -> Tables: ...

    def join(self, first: Tables, second: Tables) -> Tables:
        """Of both sets of rows. It must be cheap."""

    def tidy(self, tables: Tables) -> Tables:
        """The same, in as few entries as it takes."""

    def for_total(self, tables: Tables) -> Tables:
        """The part of one file's that is joined with the others'."""
        return tables


class Keeper(Protocol):
    """Gives a facet of all rows, reading only the files that it has not kept it for.

    A facet may have pins: numbers for each group, such as a lattice's step, that must be the same
    for all files. Moving a group's pins means reading the files that hold it again.
    """

    def pins(self, name: str) -> Floats | None:
        """By group, NaN for those that have none."""

    def pin(self, name: str, pins: Floats, moved: Flags) -> None: ...

    def forget_total(self, name: str) -> None:
        """The files' own tables still hold."""

    def gather(self, name: str, facet: Facet) -> Tables: ...

    def gather_apart(self, name: str, facet: Facet) -> tuple[Tables, Tables]:
        """In two parts that are yet to be joined: the old total, and the rest."""

    @property
    def pooled(self) -> "Keeper":
        """Of all rows as one group."""


def pinned(
    keeper: Keeper, name: str, wanted: Floats, serves: Callable[[Floats], Flags], present: Flags
) -> Floats:
    """The pins to use: the old ones where they still serve, and elsewhere the wanted ones."""
    old = keeper.pins(name)
    if old is None or old.shape != wanted.shape:
        old = np.full(wanted.shape, np.nan)
    with np.errstate(invalid="ignore"):
        moved = np.isnan(old).any(axis=1) | (present & ~serves(old))
    pins = np.where(moved[:, None], wanted, old)
    keeper.pin(name, pins, moved)
    return pins


def side_by_side(first: Tables, second: Tables) -> Tables:
    return [
        np.concatenate([a, b], axis=1) if b.size else a for a, b in zip(first, second, strict=True)
    ]


def folded(facet: Facet, parts: Iterable[Tables]) -> Tables:
    """Joins parts of like size, so that no entry is handled more than a few times."""
    stack: list[tuple[int, Tables]] = []
    for tables in parts:
        level = 0
        while stack and stack[-1][0] == level:
            tables, level = facet.join(stack.pop()[1], tables), level + 1
            tables = facet.tidy(tables) if level > 1 else tables
        stack.append((level, tables))
    tables = stack.pop()[1]
    while stack:
        tables = facet.join(stack.pop()[1], tables)
    return tables


def by_group(table: Floats) -> Floats:
    """Within a group, the entries keep their order."""
    if (table[0, 1:] >= table[0, :-1]).all():
        return table
    return table.take(order_by_label(table[0].astype(np.int64), int(table[0].max()) + 1)[0], axis=1)
