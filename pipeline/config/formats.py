"""The formats that a grid can be written in."""

from typing import NamedTuple


class Format(NamedTuple):
    writer: str  # A module under `outputs`, and its function.
    library: str | None = None  # Which comes with the extra of the format's own name.
    reads_tiles: bool = False  # If the grid is tiled, the workers keep the tiles for it.
    for_maps: bool = False
    mass_columns: tuple[str, ...] = ()  # Of one that shares out the mass. No key may be so named.


_CONTOUR_COLUMNS = ("level", "mass", "threshold", "area_km2", "status")

# In the order of writing. The report comes last, to have the others' warnings.
FORMATS = {
    "parquet": Format("tables:write_density"),
    "png": Format("pictures:write_pictures"),
    "zarr": Format("zarr_store:write_zarr", "zarr"),
    "cog": Format("geotiff:write_rasters", "rasterio", reads_tiles=True, for_maps=True),
    "contours": Format(
        "contours:write_contours", reads_tiles=True, for_maps=True, mass_columns=_CONTOUR_COLUMNS
    ),
    "h3": Format(
        "h3_table:write_hexagons",
        "h3",
        reads_tiles=True,
        for_maps=True,
        mass_columns=("h3", "mass"),
    ),
    "report": Format("report.page:write_report", reads_tiles=True),
}
