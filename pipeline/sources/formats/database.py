"""Connections to DuckDB, which decodes CSV and geometries."""

import os
from functools import cache
from typing import Any


def connect(threads: int = 1, private: bool = False) -> Any:
    """Opening a database takes longer than a small job, so all but `private` ones share it."""
    return _open(threads) if private else _shared(threads, os.getpid()).cursor()


def _open(threads: int) -> Any:
    import duckdb

    # It must never fetch an extension, nor spill into the working directory.
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": threads}
    )


@cache
def _shared(threads: int, process: int) -> Any:
    """A forked process would lack its threads."""
    return _open(threads)
