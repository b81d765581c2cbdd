"""Load a format's writer when it is used, and check beforehand that it will work."""

import importlib
import importlib.util
import threading
from collections.abc import Iterable
from types import ModuleType

from pipeline.config.formats import FORMATS
from pipeline.errors import ConfigError
from pipeline.kde.spaces.grid import Grid

MAX_RASTER_CELLS = 1 << 34  # Its overviews cost every cell, empty or not.

# `catch_warnings` is not thread-safe: two jobs at once could leave each other's filters in place.
WARNING_FILTERS = threading.Lock()


def module_of(name: str) -> ModuleType:
    """Return a format's module.

    It has `write(run, field, folder)`, and if it suits `each`, `write_each(config, runs, folder)`.
    """
    return importlib.import_module(f"pipeline.outputs.formats.{name}")


def check_installed(names: Iterable[str]) -> None:
    for name in names:
        if (library := FORMATS[name].library) and importlib.util.find_spec(library) is None:
            raise ConfigError(
                f"output.formats: {name} needs {library}, which is not installed. Install the "
                f'{name} extra: pip install ".[{name}]"'
            )


def check_raster_size(names: Iterable[str], grid: Grid | None) -> None:
    if "cog" in names and grid and grid.cells > MAX_RASTER_CELLS:
        raise ConfigError(
            f"The GeoTIFF would have {grid.cells:,} cells; the limit is {MAX_RASTER_CELLS:,}. Use "
            "a larger grid.cell or narrower grid.bounds, or zarr in place of cog."
        )
