"""Write density.tif, a Cloud Optimized GeoTIFF, or with groups a folder of them."""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.windows import Window

from pipeline.kde.fields.field import Field
from pipeline.outputs.finished import FinishedRun
from pipeline.outputs.geo.georeference import geotransform, reference_system, units_of
from pipeline.outputs.runs.layout import GROUP_RASTERS, RASTER
from pipeline.outputs.text.labels import file_stem, keys_of

# Deflate is what every reader has. Averages keep a small town in sight from afar.
COG = {"compress": "deflate", "level": 1, "predictor": "yes", "overview_resampling": "average"}
_ON_DISK = {"driver": "GTiff", "tiled": True, "blockxsize": 512, "blockysize": 512}
_ON_DISK |= {"sparse_ok": True, "compress": "zstd", "zstd_level": 1, "bigtiff": "yes"}


def write(run: FinishedRun, field: Field, folder: Path) -> None:
    config, grid, (width, height) = run.config, field.grid, field.grid.size
    profile: dict[str, Any] = {
        **{"width": width, "height": height, "count": 1, "dtype": "float64"},
        **({"driver": "MEM"} if field.in_memory else _ON_DISK),
        "nodata": np.nan if field.region else None,
        "crs": rasterio.CRS.from_user_input(reference_system(config)),
        "transform": rasterio.Affine.from_gdal(*geotransform(grid, north_up=True)),
    }
    options = {"bigtiff": "if_safer", "sparse_ok": not field.in_memory, "num_threads": "all_cpus"}
    if run.keys:
        (folder / GROUP_RASTERS).mkdir(exist_ok=True)
    gdal_settings = rasterio.Env(GDAL_CACHEMAX=2**28)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch, gdal_settings:
        for number, surface in enumerate(field.surfaces(), start=1):
            name = f"{GROUP_RASTERS}/{file_stem(run, surface.estimate, number)}.tif"
            with rasterio.open(Path(scratch, "plain.tif"), "w+", **profile) as raster:
                for (columns, rows), values in surface.windows_inside(np.nan):
                    window = Window(columns.start, height - rows.stop, *values.shape)
                    raster.write(np.ascontiguousarray(values.T[::-1]), 1, window=window)
                raster.descriptions, raster.units = [config.estimate.quantity], [units_of(config)]
                raster.update_tags(cell_value="mean" if field.cell_means else "center")
                if run.keys:
                    raster.update_tags(group=json.dumps(keys_of(run, surface.estimate)))
                path = folder / (name if run.keys else RASTER)
                rasterio.shutil.copy(raster, path, driver="COG", **COG, **options)
