"""Say where a grid lies on the Earth, and what units its values have."""

import math
from typing import Any

import numpy as np

from pipeline.config import Config
from pipeline.config.reference_systems import parsed_crs
from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.space import Bounds
from pipeline.sources.crs import WGS84, transformer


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


def _are_places(lon: Floats, lat: Floats) -> Flags:
    """Flag the real places. A longitude may run past a map's edge, but not round and round."""
    return (np.abs(lon) <= 720) & (np.abs(lat) <= 90)


def box_in_degrees(bounds: Bounds, to_plane: Any) -> Bounds:
    """Return the bounds in degrees of a box in a projection. The east may lie past 180."""
    low, high = np.array(bounds).T
    lines = np.linspace(low, high, 65).T
    places = np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, 2)
    lon, lat = to_plane.transform(*places.T, direction="INVERSE")
    if not _are_places(lon, lat).all():  # Some of the box lies off a world map.
        return (-180.0, 180.0), (-90.0, 90.0)
    west, south, east, north = to_plane.transform_bounds(*low, *high, direction="INVERSE")
    south, north = max(min(south, lat.min()), -90.0), min(max(north, lat.max()), 90.0)
    east += 360 if east <= west else 0
    south = min(south, north - 1e-9)  # Far enough out, a whole box may be one pole.
    if east - west >= 360 or ((lon - west + 1e-3) % 360 > east - west + 1).any():
        return (-180.0, 180.0), (south, north)
    turns = 360 * math.floor((west + 180) / 360)
    return (west - turns, east - turns), (south, north)


def onto_the_earth(points: Floats, to_degrees: Any) -> Floats:
    """Return the longitudes and latitudes of points in a projection.

    A grid's margins may lie off a world map. Such points are moved to its outline, towards the
    middle of the others.
    """
    degrees = np.column_stack(to_degrees.transform(*points.T))
    if (off := ~_are_places(*degrees.T)).any():
        outer, inner = points[off], points[~off]
        if not len(inner):
            return np.zeros_like(points)
        inner = inner[np.linalg.norm(inner - inner.mean(axis=0), axis=1).argmin()]
        for _ in range(40):
            middle = (inner + outer) / 2
            on_map = _are_places(*to_degrees.transform(*middle.T))[:, None]
            inner, outer = np.where(on_map, middle, inner), np.where(on_map, outer, middle)
        degrees[off] = np.column_stack(to_degrees.transform(*inner.T))
    return degrees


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
