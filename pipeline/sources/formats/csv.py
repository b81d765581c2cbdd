"""CSV. DuckDB works out the dialect and splits the cells, all as text."""

import contextlib
import glob
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.schema import Csv
from pipeline.errors import DataError
from pipeline.kde.points import batch_rows
from pipeline.sources.files import DataFile
from pipeline.sources.formats.cells import Evidence, converted, decimal_mark, tidy
from pipeline.sources.partition import Columns, Partition
from pipeline.sources.wanted import Wanted

_HEADER_WITHIN = 100  # Rows. Titles and notes may come first.
_TOTAL = r"(?i)^\s*(grand )?(totals?|sum):?\s*$"
_AS_TEXT = (
    "header = false, all_varchar = true, null_padding = true, parallel = false, comment = '', "
    "hive_partitioning = false"
)


@contextlib.contextmanager
def _cells(file: DataFile, options: Mapping[str, Any]) -> Iterator[Iterator[pa.RecordBatch]]:
    """Every row from the top of the file."""
    import duckdb

    place: Any = file.place
    # It must never fetch an extension, nor spill into the working directory.
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "temp_directory": "",
        "threads": 1,
    }
    given = {"encoding": options["encoding"]} | (
        {"sep": sep} if (sep := options["delimiter"]) else {}
    )
    named = ", ".join(f"{key} = getvariable('{key}')" for key in given)
    query = f"FROM read_csv(getvariable('path'), {_AS_TEXT}, {named})"
    with place.failing_as(DataError, "read"), duckdb.connect(config=settings) as connection:
        if place.remote:
            connection.register_filesystem(place.fs)
        try:
            # As variables, since a query with parameters is not streamed.
            for key, value in {"path": glob.escape(file.path), **given}.items():
                connection.execute(f"SET VARIABLE {key} = ?", [value])
            batches: Any = connection.sql(query).to_arrow_reader(batch_rows(2))
            yield iter(batches)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            cause = " ".join(str(error).split("Possible")[0].split("The search space")[0].split())
            raise DataError(
                f"Cannot read {file.path} as CSV: {cause:.300} If it is not UTF-8, or has an "
                "unusual separator, set input.csv.encoding or input.csv.delimiter. Its lines must "
                "all end alike."
            ) from None
        if place.remote and place.version() != file.entry.version:
            raise file.changed()
        file.check_unchanged()


def _header(top: pa.RecordBatch, wanted: Sequence[str]) -> tuple[int, list[str]]:
    """The first row that names the most of the wanted columns or, failing that, the fullest."""
    rows = [
        [(cell or "").strip() for cell in row]
        for row in zip(
            *(column[:_HEADER_WITHIN].to_pylist() for column in top.columns), strict=True
        )
    ]
    folded = {name.casefold() for name in wanted}

    def merit(row: list[str]) -> tuple[int, int]:
        named = len(folded & {cell.casefold() for cell in row})
        return named, 0 if named else min(sum(map(bool, row)), max(len(row) - 1, 2))

    best = max(rows, key=merit)
    return rows.index(best), best


def _below(batches: Iterator[pa.RecordBatch], header: int) -> Iterator[pa.RecordBatch]:
    return (batch[header + 1 :] if k == 0 else batch for k, batch in enumerate(batches))


def list_columns(file: DataFile) -> dict[str, pa.DataType]:
    """Judged by the first rows."""
    with _cells(file, Csv().model_dump()) as batches:
        if (top := next(batches, None)) is None:
            return {}
    header, names = _header(top, ())
    found = {
        name: Evidence().seen(tidy(c[header + 1 :]), 0)
        for name, c in zip(names, top.columns, strict=True)
        if name
    }
    return {name: own.type_with("." if own.fits(".") else ",") for name, own in found.items()}


def inspect(file: DataFile, wanted: Wanted) -> Partition:
    """Reads the whole file, for its rows and for how its numbers and dates are written."""
    source, rows = wanted.source, 0
    totals: list[int] = []
    details = source.csv.model_dump()
    with _cells(file, details) as batches:
        if (top := next(batches, None)) is None:
            raise DataError(f"{file.path} is empty. Write it again, or move it out of the input.")
        header, names = _header(top, wanted.names)
        columns = Columns.matching(
            wanted.names, [((n,), pa.string()) for n in names], file, details
        )
        places = {name: names.index(path[0]) for name, path in columns.fields.items()}
        # A column that must be numbers needs no other type ruled out.
        evidence = {
            n: Evidence(whole=n not in wanted.numbers, padded=n in wanted.numbers) for n in places
        }
        unnamed = range(max((k + 1 for k, name in enumerate(names) if name), default=0), len(names))
        for batch in _below(itertools.chain([top], batches), header):
            for name, place in places.items():
                evidence[name].seen(tidy(batch.column(place)), rows)
            for place in unnamed if places else ():
                if (row := pc.index(tidy(batch.column(place)).is_valid(), True).as_py()) >= 0:
                    raise DataError(
                        f"{file.path}, row {rows + row + 1:,} has more cells than the header. "
                        "Quote values that hold the separator, or set input.csv.delimiter."
                    )
            sums = pc.match_substring_regex(batch.column(0), _TOTAL)
            totals += [rows + row for row in pc.indices_nonzero(sums)[:2].to_pylist()]
            rows += len(batch)
    if totals == [rows - 1] and not wanted.conditions:
        raise DataError(
            f"{file.path} ends with a row of totals, which would count as data. Delete it, or "
            "leave it out with input.filter."
        )
    numbers = {name: evidence[name] for name in wanted.numbers if name in evidence}
    mark = source.csv.decimal or decimal_mark(numbers, file.path)
    for name, own in numbers.items() if source.on_invalid == "error" else ():
        if strange := own.misfits.get(mark):
            raise DataError(
                f"{file.path}, row {strange[0] + 1:,}: {name!r} = {strange[1]!r:.60} is not a "
                "number. To leave such rows out, set on_invalid: drop."
            )
    types = {
        n: pa.float64() if n in numbers else own.type_with(mark) for n, own in evidence.items()
    }
    orders = {name: own.day_first for name, own in evidence.items()}
    details |= {"header": header, "places": places, "decimal": mark, "day_first": orders}
    return Partition(file, replace(columns, types={**columns.types, **types}), (rows,))


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    details = partition.columns.details
    with _cells(partition.file, details) as batches:
        for batch in _below(batches, details["header"]):
            texts = {name: tidy(batch.column(details["places"][name])) for name in names}
            yield (
                len(batch),
                {
                    n: converted(own, partition.types[n], details["decimal"])
                    for n, own in texts.items()
                },
            )
