"""Treat whatever data files lie under a path, a glob or a URL as a table."""

import itertools
import os

from pipeline.sources.tables.files import CSV_SUFFIXES, PARQUET_NAME, DataFile, Table
from pipeline.sources.tables.signatures import refuse_other_formats
from pipeline.sources.tables.walking import walk_disk, walk_store
from pipeline.storage import Place
from pipeline.storage.parallel import for_each


def open_directory(place: Place, output: str) -> Table:
    """Return its Parquet files or, if it has none, its CSV files."""
    files = list((walk_store if place.remote else walk_disk)(place, output))
    unnamed = [file for file in files if not os.path.splitext(file.path)[1]]
    marked = set(itertools.compress(unnamed, for_each(place, _starts_as_parquet, unnamed)))
    data = [f for f in files if f.path == place.url or PARQUET_NAME.search(f.path) or f in marked]
    data = data or [file for file in files if file.path.lower().endswith(CSV_SUFFIXES)]
    if files and not data:
        refuse_other_formats(files[0])
    return Table(data, sorted({file.path for file in files} - {file.path for file in data}))


def _starts_as_parquet(file: DataFile) -> bool:
    """Tell Parquet by its first bytes, as Hive and Athena write no suffix."""
    return file.entry.size >= 4 and file.place.read(0, 4) == b"PAR1"
