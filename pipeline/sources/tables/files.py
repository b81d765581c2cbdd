"""Describe a table and its data files, whatever the format that lists them."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, NamedTuple, Protocol

import pyarrow as pa

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.sources.tables.schema import TableSchema
from pipeline.storage import Entry, Place, place_at
from pipeline.storage.faults import http_status
from pipeline.storage.spool import Spool

# Writers put the codec on either side of the suffix: `.snappy.parquet`, or `.parquet.snappy`.
PARQUET_NAME = re.compile(
    r"\.(parquet|parq|pq|pqt|geoparquet)(\.(snappy|gzip|gz|zstd|zst|lz4|br|brotli))?$",
    re.IGNORECASE,
)
CSV_SUFFIXES = tuple(kind + packing for kind in (".csv", ".tsv") for packing in ("", ".gz", ".zst"))
_LEFTOVER_SUFFIXES = (".tmp", ".crc", ".part", ".inprogress", "$folder$", "._copying_", "~")


class DeletedRows(Protocol):
    """These rows are still in a file, but its table no longer holds them."""

    @property
    def identity(self) -> str:
        """This text changes whenever the deleted rows do."""

    def among(self, first_row: int, rows: int) -> Ints:
        """Return the deleted rows in a range of the file, counted from the range's start."""


@dataclass(frozen=True)
class DataFile:
    path: str
    entry: Entry
    partition_values: Mapping[str, str | None] = field(compare=False)  # Columns that it lacks.
    real_path: str  # The same for every way to the file.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    deleted: DeletedRows | None = None
    # Of the table whose log lists it. Such a file never changes, and its entry comes from the log.
    schema: TableSchema | None = field(default=None, repr=False, compare=False)
    spool: Spool | None = field(default=None, repr=False, compare=False)  # On an object store.

    @property
    def place(self) -> Place:
        return place_at(self.path, self.options)

    @property
    def is_csv(self) -> bool:
        return not self.schema and self.path.lower().endswith((*CSV_SUFFIXES, ".txt"))

    def fingerprint(self) -> dict[str, object]:
        """Return all that tells this version of its rows from another, as plain JSON."""
        deleted = {"deleted": self.deleted.identity} if self.deleted else {}
        return {"path": self.path, **self.entry._asdict(), **deleted}

    @contextlib.contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Yield its bytes, and make sure afterwards that they were those of the listed file."""
        place: Any = self.place
        if self.spool:  # It has checked the version of each range.
            from pipeline.storage.remote import RangeReader

            yield RangeReader(self.path, self.entry.size, partial(self.spool.read, self))  # type: ignore[misc]
            return
        with place.failing_as(DataError, "read"):
            if not place.remote:  # There it would cost a request.
                self.check_unchanged()
            try:
                with place.open(self.entry.size) if place.remote else pa.OSFile(self.path) as file:
                    yield file
            except DataError:  # A file that is being replaced may well look damaged.
                self.check_unchanged()
                raise
            self.check_unchanged()

    def fetch(self, start: int, end: int) -> bytes:
        """Return a range of the listed version from its store, for the spool."""
        place: Any = self.place
        with place.failing_as(DataError, "read"):
            try:
                content, version = place.read_with_version(start, end)
            except OSError as error:
                if http_status(error) == 416:  # The range lies past its end.
                    raise self._changed() from None
                raise
        if version != self.entry.version and not self.schema:
            raise self._changed()
        # A server that knows no ranges sends it all.
        content = content[start:end] if len(content) == self.entry.size else content
        if len(content) != end - start:
            raise DataError(f"{self.path} changed during the run, or was cut short.")
        return bytes(content)

    def _changed(self) -> DataError:
        return DataError(f"{self.path} changed during the run. Run again once it is written.")

    def check_unchanged(self) -> None:
        """Raise an error if the file has changed since it was listed."""
        place: Any = self.place
        if self.schema:
            unchanged = place.remote or os.stat(self.path).st_size == self.entry.size
        elif place.remote:
            now = place.entry()  # Its time is given more finely by a listing than on request.
            unchanged = now and (now.size, now.version) == (self.entry.size, self.entry.version)
        else:  # The version is not compared, since a new link or owner changes it too.
            unchanged = Entry.of(os.stat(self.path))[:2] == self.entry[:2]
        if not unchanged:
            raise self._changed()


class Version(NamedTuple):
    """This says which state of a table with a log was read."""

    format: str
    number: int | None  # A Delta version or an Iceberg snapshot. A new Iceberg table has none.
    schema: TableSchema

    def describe(self) -> dict[str, object]:
        return {"format": self.format, "version": self.number}


@dataclass(frozen=True)
class Table:
    """A table lists the files that are live in one version."""

    files: list[DataFile]
    ignored: list[str]  # Files beside them that are neither data nor a writer's leftovers.
    version: Version | None = None  # If a log lists the files.
    # By the job's name for a column: each file's least and greatest value, or null if unknown.
    bounds: Mapping[str, tuple[pa.Array, pa.Array]] = field(default_factory=dict)

    def keeping(self, chosen: Sequence[int]) -> "Table":
        """Return the table with only these of its files, in this order."""
        rows = pa.array(chosen, pa.int64()) if self.bounds else None
        bounds = {
            name: (low.take(rows), high.take(rows)) for name, (low, high) in self.bounds.items()
        }
        return replace(self, files=[self.files[k] for k in chosen], bounds=bounds)

    def through(self, spool: Spool) -> "Table":
        """Return the table with its objects read through a spool. Web servers promise less."""
        files = [
            replace(file, spool=spool) if is_in_store(file.path) else file for file in self.files
        ]
        return replace(self, files=files)


def is_in_store(path: str) -> bool:
    return "://" in path and not path.startswith(("http://", "https://"))


def is_hidden(name: str) -> bool:
    """Return whether the name is that of a marker, or of something a writer has not finished."""
    marker = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return marker or ("=" not in name and name.lower().endswith(_LEFTOVER_SUFFIXES))
