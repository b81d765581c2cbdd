"""A CSV file's cells, all as text. DuckDB works out the dialect and splits them."""

import contextlib
import glob
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import pyarrow as pa

from pipeline.config.schema import Csv
from pipeline.errors import DataError
from pipeline.kde.points import batch_rows
from pipeline.sources.files import DataFile
from pipeline.sources.formats.database import connect

Dialect = dict[str, Any]  # Options of `read_csv`.
Value = TypeVar("Value")

_BATCH_ROWS = batch_rows(2)
_FEW_ROWS, MANY_ROWS = 2048, 20_480

_AS_TEXT = {
    "header": False,
    "all_varchar": True,
    "null_padding": True,
    "comment": "",
    "hive_partitioning": False,
    "buffer_size": 1 << 23,
}
_TOP_ONLY = {"buffer_size": 1 << 21, "parallel": False}
_NONE = "(empty)"


def _faults() -> tuple[type[Exception], ...]:
    import duckdb

    return duckdb.Error, pa.ArrowException, OSError


def _evened(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Threads cut batches at places of their own, and sums would round differently."""
    waiting: list[pa.RecordBatch] = []
    for batch in batches:
        while len(batch) >= (room := _BATCH_ROWS - sum(map(len, waiting))):
            yield pa.concat_batches([*waiting, batch[:room]]) if waiting else batch[:room]
            waiting, batch = [], batch[room:]
        waiting += [batch] if len(batch) else []
    if waiting:
        yield pa.concat_batches(waiting)


@dataclass(frozen=True)
class Cells:
    connection: Any
    file: DataFile
    threads: int

    def dialect(self, given: Csv, rows: int, unseen_quote: str = '"') -> Dialect:
        """By so many of the first rows, which may have no quotes though later ones do."""
        options = {"encoding": given.encoding} | ({"sep": sep} if (sep := given.delimiter) else {})
        sniffed = self._select(
            "Delimiter, Quote, Escape, SkipRows, len(Columns)",
            "sniff_csv",
            options | _TOP_ONLY | {"sample_size": rows},
        )
        ((sep, quote, escape, skip, width),) = sniffed.fetchall()
        quote = unseen_quote if quote == _NONE else quote
        return options | {
            "sep": sep,
            "quote": quote,
            "escape": quote if escape == _NONE else escape,
            "skip": skip,
            "auto_detect": False,
            "columns": {f"c{k}": "VARCHAR" for k in range(width)},
            "parallel": False,
        }

    def read_whole(self, given: Csv, read: Callable[[Dialect], Value]) -> Value:
        """In the first dialect that holds to the end. Threads cannot share a file whose cells have
        line breaks, and a late quote may be part of its cell's text."""
        likely = self.dialect(given, _FEW_ROWS)
        for parallel in (True, False) if self.threads > 1 else (False,):
            with contextlib.suppress(*_faults()):
                return read(likely | {"parallel": parallel})
        return read(self.dialect(given, MANY_ROWS, unseen_quote=""))

    def top(self, dialect: Dialect, rows: int) -> pa.Table:
        return self._select("*", "read_csv", dialect | _TOP_ONLY).limit(rows).to_arrow_table()

    def below(
        self, dialect: Dialect, header: int, places: Iterable[int]
    ) -> Iterator[dict[int, pa.Array]]:
        """Batches of the rows under the header, with the columns at these places."""
        places = sorted(set(places))
        rows = self._select(", ".join(f"c{k}" for k in places), "read_csv", dialect)
        for number, batch in enumerate(_evened(rows.to_arrow_reader(_BATCH_ROWS))):
            yield dict(zip(places, batch[0 if number else header + 1 :].columns, strict=True))

    def _select(self, columns: str, function: str, options: Dialect) -> Any:
        """DuckDB quotes the values, since a query with parameters is not streamed."""
        from duckdb import ConstantExpression as Quoted

        named = ", ".join(f"{key} = {Quoted(value)}" for key, value in (_AS_TEXT | options).items())
        path = Quoted(glob.escape(self.file.path))
        return self.connection.sql(f"SELECT {columns} FROM {function}({path}, {named})")


@contextlib.contextmanager
def cells_of(file: DataFile, threads: int = 1) -> Iterator[Cells]:
    place: Any = file.place
    # A store's credentials must not outlast their job.
    with place.failing_as(DataError, "read"), connect(threads, private=place.remote) as connection:
        if place.remote:
            connection.register_filesystem(place.fs)
        try:
            yield Cells(connection, file, threads)
        except _faults() as error:
            cause = " ".join(str(error).split("Possible")[0].split("The search space")[0].split())
            raise DataError(
                f"Cannot read {file.path} as CSV: {cause:.300} If it is not UTF-8, or has an "
                "unusual separator, set input.csv.encoding or input.csv.delimiter. Its lines must "
                "all end alike."
            ) from None
        if place.remote and place.version() != file.entry.version:
            raise file.changed()
        file.check_unchanged()
