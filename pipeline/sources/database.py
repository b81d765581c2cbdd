"""A connection to DuckDB, which decodes geometries and formatted times."""

import os
from functools import cache
from typing import Any


def connect() -> Any:
    """Opening a database takes longer than a small job, so all connections share one."""
    return _shared(os.getpid()).cursor()


@cache
def _shared(process: int) -> Any:
    """A forked process needs its own, since it would lack the threads."""
    import duckdb

    # It must never fetch an extension, nor spill into the working directory.
    return duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": "", "threads": 1}
    )
