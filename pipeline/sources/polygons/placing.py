"""Check polygons, and move them into the coordinates that the rows have."""

from typing import Any

import numpy as np
import shapely

from pipeline.config.reference_systems import parsed_crs
from pipeline.errors import DataError
from pipeline.kde.spaces.region.polygon import Region
from pipeline.kde.spaces.sphere import SPHERE
from pipeline.sources.crs import WGS84, transformer
from pipeline.sources.polygons import world
from pipeline.sources.polygons.files import Polygons

MAX_POINTS = 1 << 22  # Of a region.
_PIECES = 1000  # An edge is cut this finely, against its polygon's size, before it is reprojected.
# An edge over 180° long is taken the short way round if that way is no longer than the first of
# these. So it is, up to the second, if its ring would otherwise run backwards.
_SURELY_SHORT, _LIKELY_SHORT = 10.0, 60.0


def placed(polygons: Polygons, sphere: bool, flat_crs: str | None) -> Any:
    """Return a valid shape for each feature. On the sphere, they are cut at 180°."""
    target = WGS84 if sphere else flat_crs
    if target is None:
        return _checked(polygons, polygons.shapes)
    source = polygons.crs or target
    if (system := parsed_crs(source)) is None:
        raise DataError(
            f"{polygons.origin} names a reference system that is unknown: {source:.80}."
        )
    shapes = _across_180(polygons) if system.is_geographic else polygons.shapes
    shapes = _checked(polygons, shapes)
    if not system.equals(target, ignore_axis_order=True):
        sizes = np.ptp(shapely.bounds(shapes).reshape(-1, 2, 2), axis=1).max(axis=1)
        if sphere:
            to_degrees = transformer(source, WGS84, unwrapped=True)
            moved = [
                world.unprojected(world.only_polygons(shape), to_degrees, size / _PIECES)
                for shape, size in zip(shapes, sizes, strict=True)
            ]
            return np.array([shapely.multipolygons(parts) for parts in moved], object)
        shapes = _projected(polygons, shapely.segmentize(shapes, sizes / _PIECES), source, target)
    for k in np.flatnonzero((np.abs(shapely.bounds(shapes)) > 180).any(axis=1)) if sphere else ():
        shapes[k] = shapely.multipolygons(world.cut_at_180(world.only_polygons(shapes[k])))
    return shapes


def region_of(polygons: Polygons, sphere: bool, flat_crs: str | None) -> Region:
    """Return the region that all the features cover together."""
    if (count := shapely.get_num_coordinates(polygons.shapes).sum()) > MAX_POINTS:
        raise DataError(
            f"{polygons.origin} has {count:,} vertices; the limit is {MAX_POINTS:,}. Simplify it."
        )
    shapes = placed(polygons, sphere, flat_crs)
    parts = world.only_polygons(shapes[0] if len(shapes) == 1 else shapely.union_all(shapes))
    if not len(parts):
        raise DataError(f"{polygons.origin} is empty: in the rows' coordinates it has no area.")
    if sphere:  # The parts are brought together, by way of 180° if that is the shorter.
        boxes = shapely.bounds(parts)
        turns = np.round((SPHERE.aligned(boxes[:, :2], boxes[:, 2:])[0] - boxes[:, :2])[:, 0] / 360)
        if turns.any() and np.ptp(boxes[:, ::2] + 360 * turns[:, None]) < 359:
            parts[turns > 0] = shapely.transform(
                parts[turns > 0], lambda xy: xy + np.array([360, 0])
            )
            parts = world.joined(parts)
    return Region(*world.rings_of(parts), sphere)


def shape_of(region: Region) -> Any:
    """Return a region as one Shapely geometry. On the sphere, it is cut at 180°."""
    owners = np.arange(len(region.starts) - 1).repeat(np.diff(region.starts))
    rings = shapely.linearrings(region.points, indices=owners)
    parts = shapely.polygons(rings, indices=shapely.is_ccw(rings).cumsum() - 1)
    return shapely.multipolygons(world.cut_at_180(parts) if region.geographic else parts)


def _checked(polygons: Polygons, shapes: Any) -> Any:
    if not (valid := shapely.is_valid(shapes)).all():
        number, reason = (
            polygons.numbers[valid.argmin()],
            shapely.is_valid_reason(shapes[~valid][0]),
        )
        raise DataError(
            f"{polygons.origin}: feature {number:,} is not a valid polygon: {reason}. Mend it, for "
            "example with ogr2ogr -makevalid."
        )
    return shapes.copy()


def _projected(polygons: Polygons, shapes: Any, source: str, target: str) -> Any:
    move = transformer(source, target).transform
    points = np.column_stack(move(*shapely.get_coordinates(shapes).T))
    if not np.isfinite(points).all():
        raise DataError(
            f"{polygons.origin} reaches beyond what the rows' reference system can show. Cut it "
            "down to the part near the rows."
        )
    # Rounding may have made neighbouring edges cross.
    moved = shapely.set_coordinates(shapes.copy(), points)
    broken = ~shapely.is_valid(moved)
    moved[broken] = shapely.make_valid(moved[broken], method="structure", keep_collapsed=False)
    return moved


def _across_180(polygons: Polygons) -> Any:
    """Return shapes in degrees, with any that jumps from 180° to -180° cut in two there."""
    shapes = polygons.shapes.copy()
    west, south, east, north = shapely.bounds(shapes).T
    if max(-south.min(), north.max()) > 90 + 1e-6 or max(-west.min(), east.max()) > 540:
        raise DataError(
            f"{polygons.origin} is taken to be in degrees, but it spans x from {west.min():g} to "
            f"{east.max():g} and y from {south.min():g} to {north.max():g}. Put the longitude "
            "first, or save it with its reference system; GeoJSON with none means degrees."
        )
    for k in np.flatnonzero(east - west > 180).tolist():
        parts = shapely.get_parts(shapes[k])
        if any(jumping := [_jumps(polygons, k, part) for part in parts]):
            pieces = [
                world.enclosed_by(shapely.get_rings(part)) if jumps else part
                for part, jumps in zip(parts, jumping, strict=True)
            ]
            shapes[k] = shapely.multipolygons(world.joined(world.only_polygons(pieces)))
    return shapes


def _jumps(polygons: Polygons, feature: int, part: Any) -> bool:
    """Return whether a polygon's longest edges mean the short way round the Earth."""
    if not isinstance(part, shapely.Polygon):
        return False
    lon, lat = shapely.get_coordinates(part.exterior).T
    steps, on_pole = np.abs(np.diff(lon)), np.abs(lat[1:] + lat[:-1]) > 179.999
    short_ways = 360 - steps[(steps > 180) & (steps < 360 - 1e-6) & ~on_pole]
    if not len(short_ways):
        return False
    limit = _SURELY_SHORT if part.exterior.is_ccw else _LIKELY_SHORT
    if short_ways.max() <= limit or not part.is_valid:
        return True
    raise DataError(
        f"{polygons.origin}: feature {polygons.numbers[feature]:,} has an edge that spans "
        f"{steps.max():g}° of longitude, and may mean either way round the Earth. To cross 180°, "
        "write longitudes that run on, such as 170 to 190. Otherwise add a vertex halfway along."
    )
