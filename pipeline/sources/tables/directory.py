"""Treat whatever data files lie under a path, a glob or a URL as a table."""

import os

from pipeline.sources.tables.files import CSV_SUFFIXES, PARQUET_NAME, DataFile, Table
from pipeline.sources.tables.signatures import refuse_other_formats
from pipeline.sources.tables.walking import walk_disk, walk_store
from pipeline.storage import Place


def open_directory(place: Place, output: str) -> Table:
    """Return its Parquet files or, if it has none, its CSV files."""
    files = list((walk_store if place.remote else walk_disk)(place, output))
    data = [file for file in files if file.path == place.url or _is_parquet(file)]
    data = data or [file for file in files if file.path.lower().endswith(CSV_SUFFIXES)]
    if files and not data:
        refuse_other_formats(files[0])
    return Table(data, sorted({file.path for file in files} - {file.path for file in data}))


def _is_parquet(file: DataFile) -> bool:
    """Tell Parquet by its suffix or, as Hive and Athena write none, by its first bytes."""
    if os.path.splitext(file.path)[1]:
        return bool(PARQUET_NAME.search(file.path))
    return file.entry.size >= 4 and file.place.read(0, 4) == b"PAR1"
