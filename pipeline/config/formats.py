"""List the formats of a grid. Each has a module of its name in `outputs/formats`."""

from typing import NamedTuple


class Format(NamedTuple):
    """A format says what its writer needs, so that a config is checked without loading it."""

    library: str | None = None  # It comes with the extra of the format's own name.
    reads_blocks: bool = False  # Whether the workers must keep a tiled grid's blocks for it.
    for_maps: bool = False
    # A format that shares out the mass writes these columns, so no group key may be so named.
    mass_columns: tuple[str, ...] = ()


# They are written in this order. The report is last, since it shows the others' warnings.
FORMATS = {
    "cog": Format("rasterio", reads_blocks=True, for_maps=True),
    "contours": Format(
        reads_blocks=True,
        mass_columns=("level", "mass", "threshold", "area_km2", "status"),
    ),
    "h3": Format("h3", reads_blocks=True, for_maps=True, mass_columns=("h3", "mass")),
    "parquet": Format(),
    "png": Format(),
    "zarr": Format("zarr"),
    "report": Format(reads_blocks=True),
}
