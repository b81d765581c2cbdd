"""Each format's writer, and the extra that it needs. A writer's module is loaded when it is
used."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import ConfigError
from pipeline.kde.fit import GridValues
from pipeline.outputs.finished import FinishedRun

Writer = Callable[[FinishedRun, GridValues, Path], None]


class Format(NamedTuple):
    module: str
    function: str
    library: str | None = None  # Which comes with the extra of the format's own name.


FORMATS = {
    "parquet": Format("tables", "write_density"),
    "png": Format("pictures", "write_pictures"),
    "zarr": Format("zarr_store", "write_zarr", "zarr"),
}


def writer_of(name: str) -> Writer:
    module, function, _ = FORMATS[name]
    writer: Writer = getattr(importlib.import_module(f"pipeline.outputs.{module}"), function)
    return writer


def check_installed(names: Iterable[str]) -> None:
    for name in names:
        if (library := FORMATS[name].library) and importlib.util.find_spec(library) is None:
            raise ConfigError(
                f"output.formats: {name} needs {library}, which is not installed. Install the "
                f'{name} extra: pip install ".[{name}]"'
            )
