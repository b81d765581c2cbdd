"""CSV: finding the header, and checking and converting the rows below it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.schema import Csv
from pipeline.errors import DataError
from pipeline.sources.files import DataFile
from pipeline.sources.formats.cells import (
    NumberEvidence,
    TypeEvidence,
    converted,
    decimal_mark,
    tidy,
)
from pipeline.sources.formats.csv_text import MANY_ROWS, Cells, Dialect, cells_of
from pipeline.sources.partition import Allowance, Batch, Columns, Partition
from pipeline.sources.wanted import Wanted

_HEADER_WITHIN = 100  # Rows. Titles and notes may come first.
_TOTAL = r"(?i)^\s*(grand )?(totals?|sum):?\s*$"


def _header(top: pa.Table, wanted: Sequence[str]) -> tuple[int, list[str]]:
    """The first row that names the most of the wanted columns or, failing that, the fullest."""
    rows = [
        [(cell or "").strip() for cell in row]
        for row in zip(*(column.to_pylist() for column in top.columns), strict=True)
    ]
    folded = {name.casefold() for name in wanted}

    def merit(row: list[str]) -> tuple[int, int]:
        named = len(folded & {cell.casefold() for cell in row})
        return named, 0 if named else min(sum(map(bool, row)), max(len(row) - 1, 2))

    best = max(rows, key=merit)
    return rows.index(best), best


def list_columns(file: DataFile) -> dict[str, pa.DataType]:
    """Judged by the first rows."""
    with cells_of(file) as cells:
        top = cells.top(cells.dialect(Csv(), MANY_ROWS, unseen_quote=""), MANY_ROWS)
    if not len(top):
        return {}
    header, names = _header(top[:_HEADER_WITHIN], ())
    types = {}
    for name, column in zip(names, top[header + 1 :].columns, strict=True):
        (own := TypeEvidence()).seen(column.combine_chunks(), 0)
        types[name] = own.type_with("," if "." in own.numbers.misfits else ".")
    return {name: kind for name, kind in types.items() if name}


@dataclass
class _Body:
    """What one reading of the rows under the header finds."""

    numbers: dict[str, NumberEvidence]
    others: dict[str, TypeEvidence]
    rows: int = 0
    batches: list[Batch] = field(default_factory=list)
    room: float = 0.0  # For more of them, in bytes; negative once they are let go.
    ends_in_total: bool = False

    @classmethod
    def read(
        cls, cells: Cells, details: dict[str, Any], wanted: Wanted, unnamed: range, room: float
    ) -> "_Body":
        places = details["places"]
        body = cls(
            {name: NumberEvidence() for name in wanted.numbers if name in places},
            {name: TypeEvidence() for name in places if name not in wanted.numbers},
            room=room,
        )
        unnamed = unnamed if places else range(0)
        read = [0, *places.values(), *unnamed]
        for batch in cells.below(details["dialect"], details["header"], read):
            for place in unnamed:
                if (row := pc.index(tidy(batch[place]).is_valid(), True).as_py()) >= 0:
                    raise DataError(
                        f"{cells.file.path}, row {body.rows + row + 1:,} has more cells than the "
                        "header. Quote values that hold the separator, or set input.csv.delimiter."
                    )
            body.add(batch[0], {name: batch[place] for name, place in places.items()})
        return body

    def add(self, labels: pa.Array, batch: dict[str, pa.Array]) -> None:
        kept = {n: own.seen(batch[n], self.rows) for n, own in (self.numbers | self.others).items()}
        filled = np.asarray(next(iter(kept.values()), labels).is_valid())
        if filled.any():  # Empty rows and notes may follow the last with a value.
            self.ends_in_total = bool(
                _totals(labels[len(labels) - 1 - filled[::-1].argmax() :][:1])
            )
        self.rows += len(labels)
        self.room -= sum(column.nbytes for column in kept.values())
        self.batches.append((len(labels), kept))
        if self.room < 0:
            self.batches.clear()


def _totals(labels: pa.Array) -> int:
    return int(pc.match_substring_regex(labels, _TOTAL).true_count)


def inspect(file: DataFile, wanted: Wanted, allowance: Allowance) -> Partition:
    """Reads the whole file, for its rows and for how its numbers and dates are written."""
    with cells_of(file, allowance.threads) as cells:
        return cells.read_whole(wanted.source.csv, partial(_inspect, cells, wanted, allowance))


def _inspect(cells: Cells, wanted: Wanted, allowance: Allowance, dialect: Dialect) -> Partition:
    file = cells.file
    if not len(top := cells.top(dialect, _HEADER_WITHIN)):
        raise DataError(f"{file.path} is empty. Write it again, or move it out of the input.")
    header, names = _header(top, wanted.names)
    details: dict[str, Any] = {"dialect": dialect, "header": header}
    leaves = [((name,), pa.string()) for name in names]
    columns = Columns.matching(wanted.names, leaves, file, details)
    details["places"] = {name: names.index(path[0]) for name, path in columns.fields.items()}
    unnamed = range(max((k + 1 for k, name in enumerate(names) if name), default=0), len(names))
    body = _Body.read(cells, details, wanted, unnamed, allowance.bytes)
    if body.ends_in_total and not wanted.conditions:
        labels = (batch[0] for batch in cells.below(dialect, header, [0]))
        if sum(map(_totals, labels)) == 1:  # More would make it a key like any other.
            raise DataError(
                f"{file.path} ends with a row of totals, which would count as data. Delete "
                "it, or leave it out with input.filter."
            )
    mark = details["decimal"] = _checked_mark(body.numbers, wanted, file)
    details["day_first"] = {name: own.day_first for name, own in body.others.items()}
    types = {name: own.type_with(mark) for name, own in body.others.items()}
    types |= dict.fromkeys(body.numbers, pa.float64())
    held = body.room >= 0 and all(own.assumed <= {mark} for own in body.numbers.values())
    return Partition(
        file,
        replace(columns, types={**columns.types, **types}),
        (body.rows,),
        threads=allowance.threads,
        held=body.batches if held else None,
    )


def _checked_mark(numbers: dict[str, NumberEvidence], wanted: Wanted, file: DataFile) -> str:
    mark = wanted.source.csv.decimal or decimal_mark(numbers, file.path)
    for name, own in numbers.items() if wanted.source.on_invalid == "error" else ():
        if strange := own.misfits.get(mark):
            raise DataError(
                f"{file.path}, row {strange[0] + 1:,}: {name!r} = {strange[1]!r:.60} is not a "
                "number. To leave such rows out, set on_invalid: drop."
            )
    return mark


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[Batch]:
    types, mark = partition.types, partition.columns.details["decimal"]
    for rows, batch in partition.held or _read_again(partition, names):
        yield rows, {name: converted(batch[name], types[name], mark) for name in names}


def _read_again(partition: Partition, names: Sequence[str]) -> Iterator[Batch]:
    details = partition.columns.details
    places = {name: details["places"][name] for name in names}
    with cells_of(partition.file, partition.threads) as cells:
        for batch in cells.below(details["dialect"], details["header"], places.values()):
            yield len(batch[places[names[0]]]), {n: batch[place] for n, place in places.items()}
