"""Find the data files that paths, folders, globs, URLs and catalogs stand for."""

import contextlib
import glob
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pipeline.config.source import CatalogTable, Input
from pipeline.errors import ConfigError, DataError, NoRowsError
from pipeline.sources.tables.directory import open_directory
from pipeline.sources.tables.files import CSV_SUFFIXES, PARQUET_NAME, DataFile, Table
from pipeline.sources.tables.logs import reading_log
from pipeline.sources.tables.request import TableRequest, library
from pipeline.storage import Place, place_at
from pipeline.storage.parallel import for_each


class TableFormat(NamedTuple):
    """A table of this format has a folder of this name, with a file that ends in the suffix."""

    folder: str
    suffix: str
    open: Callable[[Place, TableRequest], Table]


def _open_delta(place: Place, request: TableRequest) -> Table:
    from pipeline.sources.tables.delta import open_delta

    return open_delta(place, request)


def _open_iceberg(place: Place, request: TableRequest) -> Table:
    what = f"the Iceberg table {place}"
    library("pyiceberg", "iceberg", f"Reading {what}")
    from pipeline.sources.tables.iceberg import loading, snapshot

    with reading_log(what, place):
        return snapshot.list_snapshot(loading.table_at(place), request, place.options, place.url)


_ICEBERG = TableFormat("metadata", ".metadata.json", _open_iceberg)
# The first that is there is taken. With none, the place is a plain directory.
TABLE_FORMATS = [TableFormat("_delta_log", "", _open_delta), _ICEBERG]


def list_input(source: Input, request: TableRequest) -> Table:
    if source.table:
        return _list_catalog_table(source.table, request, source.storage_options)
    return list_files(source.path or (), request, source.storage_options)


def _list_catalog_table(
    named: CatalogTable, request: TableRequest, options: Mapping[str, Any]
) -> Table:
    what = f"the Iceberg table {named.name} of the catalog {named.catalog}"
    library("pyiceberg", "iceberg", "input.table")
    from pipeline.sources.tables.iceberg import loading, snapshot

    with reading_log(what, Place("", options)):
        table, options = loading.table_in(named.catalog, named.name, options)
    with reading_log(what, Place("", options)):
        return _in_order(snapshot.list_snapshot(table, request, options, named.name))


def list_files(
    paths: Sequence[str],
    request: TableRequest,
    options: Mapping[str, Any] | None = None,
    key: str = "input.path",
) -> Table:
    """Return the tables at these paths as one, with every file once and in a fixed order."""
    routes: dict[str, list[DataFile]] = {}
    ignored: set[str] = set()
    for path in paths:
        place = place_at(path, options)
        with place.failing_as(DataError, "list"):
            if table_format := _format_of(place):
                if len(paths) > 1:
                    raise ConfigError(
                        f"{path} is a table with a log, which must stand alone in {key}."
                    )
                return _in_order(table_format.open(place, request))
            if request.version is not None:
                raise ConfigError(
                    f"input.version is for a Delta or Iceberg table, and {path} is neither."
                )
            table = open_directory(place, request.output)
        if not table.files:
            others = f" Other files are there, such as {table.ignored[0]}." if table.ignored else ""
            kind = DataError if others or len(paths) > 1 else NoRowsError
            raise kind(f"No Parquet or CSV file found at {path}.{others} Check {key}.")
        ignored.update(table.ignored)
        for file in table.files:
            routes.setdefault(file.real_path, []).append(file)
    ignored -= {file.path for files in routes.values() for file in files}
    files = [file for same in routes.values() for file in (_distinct(same) if same[1:] else same)]
    return _in_order(Table(files, sorted(ignored)))


def _format_of(place: Place) -> TableFormat | None:
    if place.url.endswith(_ICEBERG.suffix):
        return _ICEBERG
    is_file = PARQUET_NAME.search(place.url) or place.url.lower().endswith(CSV_SUFFIXES)
    if place.remote and (is_file or glob.has_magic(place.url) or place.url.startswith("http")):
        return None  # Asking would only cost requests.

    def is_there(table_format: TableFormat) -> bool:
        with contextlib.suppress(PermissionError):  # A role may read files, but list nothing.
            names = (place / table_format.folder).names()
            return any(name.endswith(table_format.suffix) for name in names)
        return False

    verdicts = zip(TABLE_FORMATS, for_each(place, is_there, TABLE_FORMATS), strict=True)
    return next((table_format for table_format, there in verdicts if there), None)


def _in_order(table: Table) -> Table:
    return table.keeping(sorted(range(len(table.files)), key=lambda k: table.files[k].path))


def _distinct(routes: Sequence[DataFile]) -> list[DataFile]:
    """Drop second routes to a file's folder, such as a `current` link, which would double rows.

    A route through other `key=value` folders is a partition of its own, as is a link to the file.
    """
    most = max(len(file.partition_values) for file in routes)
    by_keys = {tuple(file.partition_values.items()): file for file in reversed(routes)}
    return [file for keys, file in by_keys.items() if len(keys) == most]
