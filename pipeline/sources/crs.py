"""Find a geometry's reference system, and convert its points to longitude and latitude.

The sphere always means WGS 84 (EPSG:4326). Any other geographic system is converted to it.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from pipeline.config.reference_systems import parsed_crs
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import read_only
from pipeline.sources.partition import Partition

WGS84 = "EPSG:4326"


def space_of(
    partitions: Sequence[Partition], name: str, given: str | None
) -> tuple[bool, str | None]:
    """Return whether the points are on the sphere, and their system unless it is WGS 84."""
    holders = [p for p in reversed(partitions) if name in p.types]
    declared = {p.columns.details.get("crs"): p.file.path for p in holders}
    if None in declared and not given:
        raise DataError(
            f"Column {name!r} in {declared[None]} is not marked as a geometry, so its reference "
            "system is unknown. If it holds points, set input.crs; EPSG:4326 means degrees."
        )
    if given:
        declared = {text: path for text, path in declared.items() if text} | {given: "input.crs"}
    systems = [(parsed_crs(text) if text else None, text, path) for text, path in declared.items()]
    first = systems[0][0]
    for crs, text, where in systems:
        if text and crs is None:
            raise DataError(f"{where} names a reference system that is unknown: {text:.80}.")
        agrees = crs.equals(first, ignore_axis_order=True) if crs and first else crs is first
        if not agrees:
            raise DataError(
                f"Column {name!r} is in {first.name if first else 'no system'} by {systems[0][2]}, "
                f"but in {crs.name if crs else 'no system'} by {where}. Reproject one of them."
            )
    if first is None:
        return False, None
    if first.equals(WGS84, ignore_axis_order=True):
        return True, None
    if first.is_geographic:
        transformer(first.to_string(), WGS84)  # So that a failure comes before the work.
    return first.is_geographic, first.to_string()


@cache
def transformer(source: str, target: str, unwrapped: bool = False) -> Any:
    """Return pyproj's transformer, with x or the longitude first on both sides.

    If `unwrapped`, longitudes may run on past the edge of a world map.
    """
    import pyproj

    try:
        return pyproj.Transformer.from_crs(source, target, always_xy=True, force_over=unwrapped)
    except pyproj.exceptions.ProjError:
        other = parsed_crs(target if source == WGS84 else source)
        raise DataError(
            f"The reference system {other.name!r} has no known place on the Earth, so it cannot "
            "give a map. Reproject the points, or give them as input.columns with no input.crs."
        ) from None


def in_wgs84(lon_lat: Sequence[Floats], crs: str) -> list[Floats]:
    """Convert longitudes and latitudes from another datum, meridian or unit. Nulls stay NaN."""
    moved = transformer(crs, WGS84).transform(*lon_lat)
    return [read_only(np.where(np.isfinite(a), b, a)) for a, b in zip(lon_lat, moved, strict=True)]


def are_places(lon: Floats, lat: Floats) -> Flags:
    """Flag the real places. A longitude may run past a map's edge, but not round and round."""
    return (np.abs(lon) <= 720) & (np.abs(lat) <= 90)


def onto_the_earth(points: Floats, to_degrees: Any) -> Floats:
    """Return the longitudes and latitudes of points in a projection.

    A grid's margins may lie off a world map. Such points are moved to its outline, towards the
    middle of the others.
    """
    degrees = np.column_stack(to_degrees.transform(*points.T))
    if (off := ~are_places(*degrees.T)).any():
        outer, inner = points[off], points[~off]
        if not len(inner):
            return np.zeros_like(points)
        inner = inner[np.linalg.norm(inner - inner.mean(axis=0), axis=1).argmin()]
        for _ in range(40):
            middle = (inner + outer) / 2
            on_map = are_places(*to_degrees.transform(*middle.T))[:, None]
            inner, outer = np.where(on_map, middle, inner), np.where(on_map, outer, middle)
        degrees[off] = np.column_stack(to_degrees.transform(*inner.T))
    return degrees
