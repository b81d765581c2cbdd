"""Connect to DuckDB, which decodes geometries and formatted times."""

import os
from functools import cache
from typing import Any


def connect() -> Any:
    """Return a connection to one shared database, as opening one takes longer than a small job."""
    return _shared(os.getpid()).cursor()


@cache
def _shared(process: int) -> Any:
    """Open a database for this process. An inherited one would lack its threads after a fork."""
    import duckdb

    # It must never fetch an extension, nor spill into the working directory.
    config: Any = {"autoinstall_known_extensions": False, "temp_directory": "", "threads": 1}
    return duckdb.connect(config=config)
