"""Make polygons as RFC 7946 wants them: valid, in longitude and latitude, and cut at 180°."""

from typing import Any

import numpy as np
import shapely

from pipeline.kde.fields.regions.integrals import Rings, areas_km2
from pipeline.sources.crs import onto_the_earth

_DECIMALS = 9  # A tenth of a millimetre. It also makes the two sides of a seam agree.


def _mended(polygons: Any) -> Any:
    """Return valid polygons. A line exactly through a cell's centre may touch itself."""
    broken = ~shapely.is_valid(polygons)
    mended = shapely.make_valid(polygons[broken], method="structure", keep_collapsed=False)
    return only_polygons(np.concatenate([polygons[~broken], mended]))


def only_polygons(shapes: Any) -> Any:
    parts = shapely.get_parts(shapely.get_parts(shapes))  # A collection may hold multipolygons.
    return parts[shapely.area(parts) > 0]


def joined(polygons: Any) -> Any:
    return only_polygons(shapely.disjoint_subset_union_all(_mended(polygons)))


def _shifted(shapes: Any, degrees: float) -> Any:
    shift = np.array([degrees, 0])
    return shapely.transform(shapes, lambda points: (points + shift).round(_DECIMALS))


def cut_at_180(polygons: Any) -> Any:
    """Cut polygons whose longitudes run on past 180, and bring the pieces back into range."""
    polygons = _mended(_shifted(polygons, 0))
    west, _, east, _ = shapely.total_bounds(polygons) if len(polygons) else np.zeros(4)
    if west >= -180 and east <= 180:
        return polygons
    turns = range(int((west + 180) // 360), int((east + 180) // 360) + 1)
    world = shapely.box(-180, -90, 180, 90)
    strips = [shapely.intersection(_mended(_shifted(polygons, -360 * k)), world) for k in turns]
    return joined(only_polygons(np.concatenate(strips)))


def unprojected(polygons: Any, to_degrees: Any, longest_edge: float) -> Any:
    """Convert polygons from a projection to longitude and latitude."""
    flat = shapely.segmentize(polygons, longest_edge)
    polygons = shapely.transform(flat, lambda points: onto_the_earth(points, to_degrees))
    poles = {lat: to_degrees.transform(0, lat, direction="INVERSE") for lat in (90, -90)}
    west, _, east, _ = shapely.bounds(polygons).T
    wide = east - west >= 180
    pieces = list(polygons[~wide])
    for polygon, in_plane in zip(polygons[wide], flat[wide], strict=True):
        areas = shapely.polygons(shapely.get_rings(in_plane))
        held = [[lat for lat, at in poles.items() if shapely.contains_xy(a, *at)] for a in areas]
        pieces.extend(only_polygons(enclosed_by(shapely.get_rings(polygon), held)))
    cut = cut_at_180(np.array(pieces, object))
    return joined(cut) if wide.any() else cut  # Both ends of a world map may hold the same place.


def enclosed_by(rings: Any, poles: list[list[int]] | None = None) -> Any:
    """Return the inside of the first ring, less the others. Each may hold some of the `poles`."""
    outer, *holes = map(_enclosed, rings, poles or [[]] * len(rings))
    return outer.difference(shapely.union_all(holes)) if holes else outer


def _enclosed(ring: Any, poles: list[int]) -> Any:
    """Return the inside of a ring that may cross 180°, or circle a pole (first of `poles`)."""
    points = shapely.get_coordinates(ring)
    points[:, 0] = np.unwrap(points[:, 0], period=360)
    if abs(points[-1, 0] - points[0, 0]) > 180:
        pole = poles[0] if poles else np.copysign(90, points[:, 1].mean())
        nearest = (points[:, 1] * pole).argmax()
        turn = points[-1] - points[0]
        points = np.vstack([points[nearest:-1], points[: nearest + 1] + turn])
        points = np.vstack([points, [points[-1, 0], pole], [points[0, 0], pole]])
    return shapely.multipolygons(cut_at_180(np.array([shapely.Polygon(points)], object)))


def geometry_and_area(polygons: Any) -> tuple[Any, float]:
    """Return one geometry with its outer rings counterclockwise, and its area in km²."""
    # Long edges are divided, for readers that join points by great circles.
    whole = shapely.multipolygons(shapely.segmentize(shapely.orient_polygons(polygons), 2.0))
    return whole, float(areas_km2(rings_of(whole)).sum())


def rings_of(polygons: Any) -> Rings:
    """Return the rings of polygons in their order, each turned the way that `Rings` wants."""
    rings = shapely.get_rings(shapely.orient_polygons(shapely.get_parts(polygons)))
    starts = np.append(0, shapely.get_num_coordinates(rings).cumsum()).astype(np.int64)
    return Rings(shapely.get_coordinates(rings), starts)
