"""Find the data files that paths, folders, globs and URLs stand for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from pipeline.errors import DataError
from pipeline.sources.tables.directory import open_directory
from pipeline.sources.tables.files import DataFile, Table
from pipeline.storage import Place, place_at

# Each takes a place and the job's output path, whose files are no input. It returns the table that
# is there, or None if the place is not of its format. The first to answer is taken.
TABLE_FORMATS: list[Callable[[Place, str], Table | None]] = [open_directory]


def list_files(
    paths: Sequence[str],
    output: str,
    options: Mapping[str, Any] | None = None,
    key: str = "input.path",
) -> Table:
    """Return the tables at these paths as one, with every file once and in a fixed order."""
    routes: dict[str, list[DataFile]] = {}
    ignored: set[str] = set()
    for path in paths:
        place = place_at(path, options)
        with place.failing_as(DataError, "list"):
            table = next(filter(None, (open_table(place, output) for open_table in TABLE_FORMATS)))
        if not table.files:
            others = f" Other files are there, such as {table.ignored[0]}." if table.ignored else ""
            raise DataError(f"No Parquet or CSV file found at {path}.{others} Check {key}.")
        ignored.update(table.ignored)
        for file in table.files:
            routes.setdefault(file.real_path, []).append(file)
    ignored -= {file.path for files in routes.values() for file in files}
    files = [file for same in routes.values() for file in (_distinct(same) if same[1:] else same)]
    return Table(sorted(files, key=lambda file: file.path), sorted(ignored))


def _distinct(routes: Sequence[DataFile]) -> list[DataFile]:
    """Drop second routes to a file's folder, such as a `current` link, which would double rows.

    A route through other `key=value` folders is a partition of its own, as is a link to the file.
    """
    most = max(len(file.partition_values) for file in routes)
    by_keys = {tuple(file.partition_values.items()): file for file in reversed(routes)}
    return [file for keys, file in by_keys.items() if len(keys) == most]
