"""Infer what a CSV file's columns hold, and convert its rows."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.source import Csv
from pipeline.errors import DataError
from pipeline.sources.derived import stored_name
from pipeline.sources.partition import Batch, Columns, Partition
from pipeline.sources.readers.csv_cells import NumberEvidence, TypeEvidence, converted, tidy
from pipeline.sources.readers.csv_text import Header, find_header, read_cells
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile
from pipeline.sources.tables.signatures import refuse_other_formats
from pipeline.sources.time.written_times import shows_day_first

_TOTAL = r"(?i)^\s*(grand )?(totals?|sum):?\s*$"


def names_in(file: DataFile, selection: Selection) -> list[str]:
    return find_header(
        file, selection.source.csv, [*map(stored_name, selection.stored_names)]
    ).names


def list_columns(file: DataFile, options: Csv) -> dict[str, pa.DataType]:
    """Return each column's type, as judged by the first rows."""
    header = find_header(file, options, ())
    types = {}
    for index, evidence in _first_rows(file, options, header).items():
        mark = options.decimal or ("," if "." in evidence.numbers.misfits else ".")
        numeric = not (evidence.whole or evidence.padded or evidence.numbers.fits_neither)
        types[header.names[index]] = pa.float64() if numeric else evidence.type_with(mark, False)
    return types


def likely_decimal_mark(file: DataFile, options: Csv) -> str | None:
    """Return a mark to propose to the user, where the file's own numbers leave it open."""
    header = find_header(file, options, ())
    numbers = [evidence.numbers for evidence in _first_rows(file, options, header).values()]
    if len(_marks_shown(numbers)) == 1 or not any(column.ambiguous for column in numbers):
        return None
    return "," if header.delimiter == ";" else "."


def _marks_shown(columns: Iterable[NumberEvidence]) -> set[str]:
    """Return the decimal marks that columns of numbers prove, by not fitting the other one."""
    return {".,".replace(mark, "") for c in columns if not c.fits_neither for mark in c.misfits}


def _first_rows(file: DataFile, options: Csv, header: Header) -> dict[int, TypeEvidence]:
    """Return what the first batch shows of every column that has a name, by its index."""
    evidence = {index: TypeEvidence() for index, name in enumerate(header.names) if name}
    with contextlib.closing(read_cells(file, options, header, list(evidence))) as batches:
        for index, cells in next(batches, {}).items():
            evidence[index].observe(cells)
    return evidence


@dataclass
class _Body:
    """This gathers what one pass over the rows under the header shows."""

    numbers: dict[str, NumberEvidence]
    others: dict[str, TypeEvidence]
    day_first: dict[str, bool | None]  # Of the columns that hold times.
    budget: float  # For more batches, in bytes; negative once they are discarded.
    rows: int = 0
    batches: list[Batch] = field(default_factory=list)
    totals: int = 0  # Rows whose first cell is a word like "Total".
    ends_in_total: bool = False

    def add(self, labels: pa.Array, batch: dict[str, pa.Array]) -> None:
        for name in self.day_first:
            if self.day_first[name] is None:
                self.day_first[name] = shows_day_first(batch[name])
        for name, evidence in self.others.items():
            evidence.observe(batch[name])
        kept = batch | {n: e.observe(batch[n], self.rows) for n, e in self.numbers.items()}
        is_total = np.asarray(pc.match_substring_regex(labels, _TOTAL))
        self.totals += int(is_total.sum())
        values = next((kept[name] for name in (*self.numbers, *kept)), labels)
        filled = np.asarray((tidy(values) if values.type == pa.string() else values).is_valid())
        if filled.any():  # Empty rows and notes may follow the last with a value.
            self.ends_in_total = bool(is_total[filled][-1])
        self.rows += len(labels)
        self.budget -= sum(column.nbytes for column in kept.values())
        self.batches.append((len(labels), kept))
        if self.budget < 0:
            self.batches.clear()


def inspect(file: DataFile, selection: Selection, budget: float) -> Partition:
    """Read the whole file, to count its rows and learn how its numbers and dates are written."""
    options = selection.source.csv
    header = find_header(file, options, [*map(stored_name, selection.stored_names)])
    leaves = [((name,), pa.string()) for name in header.names]
    columns = Columns.matching(selection.stored_names, leaves, file, {})
    indices = {name: header.names.index(path[0]) for name, path in columns.fields.items()}
    texts = selection.texts & indices.keys() - set(selection.numbers)
    body = _Body(
        {name: NumberEvidence() for name in selection.numbers if name in indices},
        {name: TypeEvidence() for name in indices if name not in {*selection.numbers, *texts}},
        dict.fromkeys(selection.timed & indices.keys()),
        budget,
    )
    if not indices and columns.available and selection.source.on_invalid == "error":
        refuse_other_formats(file)
        # The line may not even be the header, so what lies under it is not judged. It only has to
        # count as rows, for the missing columns to be named.
        with contextlib.suppress(DataError):
            if not any(read_cells(file, options, header, [0])):
                return Partition(file, columns, (0,))
        return Partition(file, columns, (1,))
    for batch in read_cells(file, options, header, sorted({0, *indices.values()})):
        body.add(batch[0], {name: batch[index] for name, index in indices.items()})
    # More than one would make it a key like any other.
    if body.ends_in_total and body.totals == 1 and not selection.conditions:
        raise DataError(
            f"{file.path} ends with a row of totals, which would count as data. Delete it, or "
            "leave it out with input.filter."
        )
    mark = options.decimal or _decimal_mark(body, file, options, header)
    if selection.source.on_invalid == "error":
        _refuse_misfits(body, mark, file)
    types = dict(columns.types) | dict.fromkeys(body.numbers, pa.float64())
    for name, evidence in body.others.items():
        types[name] = evidence.type_with(mark, name in selection.source.group_by)
    details = {
        "options": options.model_dump(),
        "header": header,
        "places": indices,
        "decimal": mark,
        "day_first": body.day_first,
    }
    reusable = body.budget >= 0 and all(e.assumed <= {mark} for e in body.numbers.values())
    columns = replace(columns, types=types, details=details)
    return Partition(file, columns, (body.rows,), batches=body.batches if reusable else None)


def _decimal_mark(body: _Body, file: DataFile, options: Csv, header: Header) -> str:
    """Return the mark that more of the job's numbers fit or, failing that, the other columns'."""
    point, comma = (sum(e.counts[mark] for e in body.numbers.values()) for mark in ".,")
    if point != comma:
        return "," if comma < point else "."
    doubtful = {name: e.ambiguous for name, e in body.numbers.items() if e.ambiguous}
    if not doubtful:
        return "," if _marks_shown(e.numbers for e in body.others.values()) == {","} else "."
    shown = _marks_shown(e.numbers for e in _first_rows(file, options, header).values())
    if len(shown) == 1:
        return shown.pop()
    # A point is the usual mark, but not where semicolons have taken the place of commas.
    if not shown and header.delimiter != ";" and "," not in "".join(doubtful.values()):
        return "."
    name, value = next(iter(doubtful.items()))
    raise DataError(
        f"{file.path}: in column {name!r}, the {'comma' if ',' in value else 'point'} of {value!r} "
        'could mark decimals or thousands. Set input.csv.decimal to "," or ".".'
    )


def _refuse_misfits(body: _Body, mark: str, file: DataFile) -> None:
    for name, evidence in body.numbers.items():
        if misfit := evidence.misfits.get(mark):
            raise DataError(
                f"{file.path}, row {misfit[0] + 1:,}: {name!r} = {misfit[1]!r:.60} is not a "
                "number. To leave such rows out, set on_invalid: drop."
            )


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[Batch]:
    types, mark = partition.types, partition.columns.details["decimal"]
    for rows, batch in partition.batches or _read_again(partition, names):
        yield rows, {name: converted(batch[name], types[name], mark) for name in names}


def _read_again(partition: Partition, names: Sequence[str]) -> Iterator[Batch]:
    details = partition.columns.details
    indices = [details["places"][name] for name in names]
    options, header = Csv(**details["options"]), Header(*details["header"])
    for batch in read_cells(partition.file, options, header, indices):
        columns = [batch[index] for index in indices]
        yield len(columns[0]), dict(zip(names, columns, strict=True))
