"""A data file, and what its name says about it."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from pipeline.errors import DataError
from pipeline.storage import Entry, Place, place_at

# Writers put the codec on either side of the suffix: `.snappy.parquet`, or `.parquet.snappy`.
PARQUET_NAME = re.compile(
    r"\.(parquet|parq|pq|pqt|geoparquet)(\.(snappy|gzip|gz|zstd|zst|lz4|br|brotli))?$",
    re.IGNORECASE,
)
CSV_SUFFIXES = tuple(kind + packing for kind in (".csv", ".tsv") for packing in ("", ".gz", ".zst"))

_LEFTOVER_SUFFIXES = (".tmp", ".crc", ".part", ".inprogress", "$folder$", "._copying_", "~")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class DataFile:
    path: str
    entry: Entry
    options: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def place(self) -> Place:
        return place_at(self.path, self.options)

    @property
    def is_csv(self) -> bool:
        return self.path.lower().endswith((*CSV_SUFFIXES, ".txt"))

    @cached_property
    def folder_keys(self) -> dict[str, str | None]:
        """The columns that `key=value` folders above the file give it."""
        pairs = (part.split("=", 1) for part in self.path.split("/")[:-1] if "=" in part)
        return {unquote(k): None if v == _HIVE_NULL else unquote(v) for k, v in pairs}

    def fingerprint(self) -> dict[str, object]:
        return {"path": self.path, **self.entry._asdict()}

    @contextlib.contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Yield its bytes, and make sure afterwards that they were those of the listed file."""
        place: Any = self.place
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

    def check_unchanged(self) -> None:
        """A local file's own version is not compared: a new link or owner changes it too."""
        place: Any = self.place
        if place.remote:
            now = place.entry()  # Its time is given more finely by a listing than on request.
            unchanged = now and (now.size, now.version) == (self.entry.size, self.entry.version)
        else:
            unchanged = Entry.of(os.stat(self.path))[:2] == self.entry[:2]
        if not unchanged:
            raise DataError(f"{self.path} changed during the run. Run again once it is written.")


def is_hidden(name: str) -> bool:
    """A marker, or something that a writer has not finished."""
    marker = name.startswith(".") or (name.startswith("_") and "=" not in name)
    return marker or ("=" not in name and name.lower().endswith(_LEFTOVER_SUFFIXES))


def dead_files(folder: str, kind: str) -> DataError:
    """Table formats keep deleted rows in their Parquet files, so the folder would count them."""
    return DataError(
        f"{folder} is part of {kind} table, whose folders keep the files of deleted rows. "
        "Export the table as plain Parquet, or list its live files in input.path."
    )
