"""Connect to DuckDB, which works out derived columns and decodes geometries and formatted times."""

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

    # It runs users' expressions, so it can reach no file, extension, network or Python object.
    config: Any = {"threads": 1}
    for setting in ("autoinstall_known_extensions", "autoload_known_extensions"):
        config[setting] = False
    database = duckdb.connect(config=config | {"python_enable_replacements": False})
    database.execute(
        "SET temp_directory = ''; SET enable_external_access = false; "
        "SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true"
    )
    return database


def brief(error: Exception) -> str:
    """Return the first line of an error, without the query that DuckDB quotes after it."""
    return f"{str(error).partition(chr(10))[0].rstrip('.'):.300}"
