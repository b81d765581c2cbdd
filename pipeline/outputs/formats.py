"""Each format's writer, and the extra that it needs. A writer's module is loaded when it is
used."""

import importlib
import importlib.util
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import ConfigError
from pipeline.kde.fit import GridValues
from pipeline.kde.grid import Grid
from pipeline.outputs.finished import FinishedRun

MAX_RASTER_CELLS = 1 << 34  # Its overviews cost every cell, empty or not.

Writer = Callable[[FinishedRun, GridValues, Path], None]


class Format(NamedTuple):
    module: str
    function: str
    library: str | None = None  # Which comes with the extra of the format's own name.
    reads_tiles: bool = False  # If the grid is tiled, the workers keep the tiles for it.


# In the order of writing. The report comes last, to have the others' warnings.
FORMATS = {
    "parquet": Format("tables", "write_density"),
    "png": Format("pictures", "write_pictures"),
    "zarr": Format("zarr_store", "write_zarr", "zarr"),
    "cog": Format("geotiff", "write_rasters", "rasterio", reads_tiles=True),
    "contours": Format("contours", "write_contours", reads_tiles=True),
    "h3": Format("h3_table", "write_hexagons", "h3", reads_tiles=True),
    "report": Format("report.page", "write_report", reads_tiles=True),
}


def writer_of(name: str) -> Writer:
    module, function, *_ = FORMATS[name]
    writer: Writer = getattr(importlib.import_module(f"pipeline.outputs.{module}"), function)
    return writer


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
