"""Finding the data files that paths, folders, globs and URLs stand for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.errors import DataError
from pipeline.sources.tables.files import CSV_SUFFIXES, PARQUET_NAME, DataFile
from pipeline.sources.tables.signatures import refuse_other_formats
from pipeline.sources.tables.walking import Found, walk_disk, walk_store
from pipeline.storage import place_at


@dataclass(frozen=True)
class Listing:
    files: list[DataFile]
    ignored: list[str]  # Files in the folders that are neither data nor a writer's leftovers.


def list_files(
    paths: Sequence[str],
    output: str,
    options: Mapping[str, Any] | None = None,
    key: str = "input.path",
) -> Listing:
    """Every file once, in a fixed order. A path gives its CSV files only if it has no Parquet."""
    routes: dict[str, list[DataFile]] = {}
    ignored: set[str] = set()
    for path in paths:
        place = place_at(path, options)
        with place.failing_as(DataError, "list"):
            found = list((walk_store if place.remote else walk_disk)(place, output))
            data = [each for each in found if each.file.path == path or _is_parquet(each)]
        data = data or [each for each in found if each.file.path.lower().endswith(CSV_SUFFIXES)]
        ignored |= {each.file.path for each in found}
        if not data:
            if found:
                refuse_other_formats(found[0].file)
            others = f" Other files are there, such as {found[0].file.path}." if found else ""
            raise DataError(f"No Parquet or CSV file found at {path}.{others} Check {key}.")
        for each in data:
            routes.setdefault(each.identity, []).append(each.file)
    ignored -= {file.path for files in routes.values() for file in files}
    files = [file for each in routes.values() for file in (_distinct(each) if each[1:] else each)]
    return Listing(sorted(files, key=lambda file: file.path), sorted(ignored))


def _distinct(routes: Sequence[DataFile]) -> list[DataFile]:
    """A second way to a folder, such as a `current` link, must not double its rows. A way through
    other `key=value` folders is a partition of its own, as is a link to the file itself."""
    most = max(len(file.folder_keys) for file in routes)
    by_keys = {tuple(file.folder_keys.items()): file for file in reversed(routes)}
    return [file for keys, file in by_keys.items() if len(keys) == most]


def _is_parquet(found: Found) -> bool:
    """Hive and Athena give their files no suffix, so those are told by their first bytes."""
    file = found.file
    if os.path.splitext(file.path)[1]:
        return bool(PARQUET_NAME.search(file.path))
    return file.entry.size >= 4 and file.place.read(0, 4) == b"PAR1"
