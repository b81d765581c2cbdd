"""Where a grid lies on the Earth, and what its values are counted in."""

from typing import Any

from pipeline.config import Config
from pipeline.kde.grid import Bounds, Grid
from pipeline.sources.formats.geometry import parsed_crs


def reference_system(config: Config) -> Any:
    """pyproj's, or None if the columns are not places."""
    text = "EPSG:4326" if config.input.sphere else config.input.flat_crs
    return parsed_crs(text) if text else None


def projection_of(config: Config, inverse: bool = False) -> Any:
    """From longitude and latitude to the flat columns, if they have a CRS."""
    if config.input.sphere or not config.input.flat_crs:
        return None
    from pyproj import Transformer

    ends = "EPSG:4326", reference_system(config)
    return Transformer.from_crs(ends[inverse], ends[not inverse], always_xy=True)


def box_in_degrees(bounds: Bounds, to_plane: Any) -> Bounds:
    """Round a box in a projection. Its east may lie past 180."""
    low, high = zip(*bounds, strict=True)
    west, south, east, north = to_plane.transform_bounds(*low, *high, direction="INVERSE")
    return (west, east + 360 * (east <= west)), (south, north)


def units_of(config: Config) -> str:
    """In UDUNITS' spelling where the columns' own are known. An intensity is of rows or weight."""
    if config.input.sphere:
        return "km-2"
    if crs := reference_system(config):
        unit = crs.axis_info[0].unit_name
        return f"{'m' if unit == 'metre' else unit.replace(' ', '_')}-2"
    return f"per unit of {' and '.join(config.axis_names)}"


def geotransform(grid: Grid, north_up: bool) -> tuple[float, ...]:
    """In GDAL's order."""
    ((west, _), (south, north)), (width, height) = grid.bounds, grid.cell.tolist()
    return (
        float(west),
        width,
        0.0,
        float(north if north_up else south),
        0.0,
        -height if north_up else height,
    )
