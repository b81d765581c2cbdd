"""A data file, and what its name says about it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from pipeline.errors import DataError
from pipeline.storage import Entry, Place, place_at

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq", ".pqt", ".geoparquet")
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

    def check_unchanged(self, now: Entry | None = None) -> None:
        """A local file's own version is not compared: a new link or owner changes it too."""
        remote = "://" in self.path
        if now is None and remote:
            return
        now = now or Entry.of(os.stat(self.path))
        if now.version != self.entry.version if remote else now[:2] != self.entry[:2]:
            raise self.changed()

    def changed(self) -> DataError:
        return DataError(f"{self.path} changed during the run. Run again once it is written.")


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
