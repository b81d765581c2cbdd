"""Say where a grid lies on the Earth, and what units its values have."""

import math
from typing import Any

import numpy as np

from pipeline.config import Config
from pipeline.config.reference_systems import parsed_crs
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import Bounds
from pipeline.sources.crs import WGS84, are_places, transformer


def reference_system(config: Config) -> Any:
    """Return the columns' pyproj CRS, or None if they are not places."""
    text = WGS84 if config.input.sphere else config.input.flat_crs
    return parsed_crs(text) if text else None


def projection_of(config: Config, inverse: bool = False) -> Any:
    """Return the transformer from longitude and latitude to flat columns that have a CRS."""
    if config.input.sphere or not config.input.flat_crs:
        return None
    ends = (config.input.flat_crs, WGS84) if inverse else (WGS84, config.input.flat_crs)
    return transformer(*ends, unwrapped=True)


def box_in_degrees(bounds: Bounds, to_plane: Any) -> Bounds:
    """Return the bounds in degrees of a box in a projection. The east may lie past 180."""
    low, high = np.array(bounds).T
    lines = np.linspace(low, high, 65).T
    places = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, 2)
    lon, lat = to_plane.transform(*places.T, direction="INVERSE")
    if not are_places(lon, lat).all():  # Some of the box lies off a world map.
        return (-180.0, 180.0), (-90.0, 90.0)
    west, south, east, north = to_plane.transform_bounds(*low, *high, direction="INVERSE")
    south, north = max(min(south, lat.min()), -90.0), min(max(north, lat.max()), 90.0)
    east += 360 if east <= west else 0
    south = min(south, north - 1e-9)  # Far enough out, a whole box may be one pole.
    if east - west >= 360 or ((lon - west + 1e-3) % 360 > east - west + 1).any():
        return (-180.0, 180.0), (south, north)
    turns = 360 * math.floor((west + 180) / 360)
    return (west - turns, east - turns), (south, north)


def units_of(config: Config) -> str:
    """Return the units, as UDUNITS spells them if known. An intensity counts rows or weight."""
    if config.input.sphere:
        return "km-2"
    if crs := reference_system(config):
        unit = crs.axis_info[0].unit_name
        return f"{'m' if unit == 'metre' else unit.replace(' ', '_')}-2"
    return f"per unit of {' and '.join(config.axis_names)}"


def geotransform(grid: Grid, north_up: bool) -> tuple[float, ...]:
    """Return the grid's affine transform, in GDAL's order."""
    ((west, _), (south, north)), (width, height) = grid.bounds, grid.cell.tolist()
    origin, step = (north, -height) if north_up else (south, height)
    return float(west), width, 0.0, float(origin), 0.0, step
