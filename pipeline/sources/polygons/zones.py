"""Turn a file's features into zones: one for each key, with its rings and its area."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import shapely

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.fields.regions.integrals import Rings, areas_km2
from pipeline.kde.spaces.region.polygon import Region
from pipeline.sources.crs import WGS84, onto_the_earth, transformer
from pipeline.sources.polygons import world
from pipeline.sources.polygons.files import Polygons
from pipeline.sources.polygons.placing import placed, shape_of

_LONGEST_DEGREES = 0.05  # Integrals take an edge to be straight in the sine of the latitude.
_PIECES = 100  # An edge is cut this finely, against its zone's size, to measure the zone.


class Zones(NamedTuple):
    """Zones come in the order in which their keys first appear."""

    keys: pa.Array
    areas: Floats  # In km², or NaN without a reference system.
    rings: Rings  # Of the parts that lie in the region, if there is one.
    owners: Ints  # The zone of each ring.


def zones_of(
    polygons: Polygons, sphere: bool, flat_crs: str | None, region: Region | None
) -> Zones:
    """Return the zones in the rows' coordinates. Features that share a key are one zone."""
    keys, shapes = _merged(polygons, placed(polygons, sphere, flat_crs))
    areas = np.full(len(keys), np.nan)
    if sphere:
        shapes = shapely.segmentize(shapes, _LONGEST_DEGREES)
    if sphere or flat_crs:
        areas = _areas(shapes, None if sphere else flat_crs)
    if region:
        shapely.prepare(outline := shape_of(region))
        crossing = ~shapely.contains_properly(outline, shapes)
        shapes[crossing] = shapely.intersection(shapes[crossing], outline)
        shapes = shapely.segmentize(shapes, _LONGEST_DEGREES) if sphere else shapes
    return Zones(keys, areas, *_rings(shapes))


def _merged(polygons: Polygons, shapes: Any) -> tuple[pa.Array, Any]:
    try:
        encoded = polygons.keys.dictionary_encode("encode")
    except pa.ArrowNotImplementedError:
        kind = polygons.keys.type
        raise DataError(f"{polygons.origin}: a column of type {kind} cannot be the key.") from None
    numbers = encoded.indices.to_numpy()
    used, firsts, counts = np.unique(numbers, return_index=True, return_counts=True)
    merged, in_order = shapes[firsts], shapes[numbers.argsort(kind="stable")]
    for zone, end in zip(np.flatnonzero(counts > 1), counts.cumsum()[counts > 1], strict=True):
        merged[zone] = shapely.union_all(in_order[end - counts[zone] : end])
    return encoded.dictionary.take(used), merged


def _rings(shapes: Any) -> tuple[Rings, Ints]:
    members, of_member = shapely.get_parts(shapes, return_index=True)
    parts, of_part = shapely.get_parts(members, return_index=True)
    filled = shapely.area(parts) > 0
    rings_in_part = shapely.get_num_interior_rings(parts[filled]) + 1
    return world.rings_of(parts[filled]), of_member[of_part[filled]].repeat(rings_in_part)


def _areas(shapes: Any, flat_crs: str | None) -> Floats:
    """Return the areas on the Earth, which a projection may well distort."""
    if flat_crs:
        shapes = shapely.segmentize(shapes, np.maximum(shapely.length(shapes) / 4 / _PIECES, 1e-9))
    rings, owners = _rings(shapes)
    if flat_crs:
        to_degrees = transformer(flat_crs, WGS84, unwrapped=True)
        rings = rings._replace(points=onto_the_earth(rings.points, to_degrees))
    return np.abs(np.bincount(owners, areas_km2(rings), len(shapes)))
