"""Read polygons from GeoParquet, from a file that GDAL knows, or from objects in memory."""

import hashlib
import json
import os
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shapely

from pipeline.config.paths import resolved_path
from pipeline.config.values import suggest
from pipeline.errors import ConfigError, DataError
from pipeline.sources.readers.geometry import declared_crs
from pipeline.storage import Place, place_at

MAX_BYTES = 1 << 30


class Polygons(NamedTuple):
    """These are a file's features as they were written, less those with no geometry."""

    origin: str  # Names them in a message.
    shapes: Any  # An array of Shapely geometries.
    numbers: Any  # Of each feature in the file, from 1.
    crs: str | None
    keys: pa.Array  # Of each feature: its value in a given column, or else its index.
    checksum: str = ""


def read_polygons(
    setting: str, path: str, options: Mapping[str, Any], key: str | None = None
) -> Polygons:
    """Read the file that a config's `setting` names, with the values of its column `key`."""
    place, origin = place_at(path, options), f"{setting} ({path})"
    with place.failing_as(DataError, f"read {setting},"):
        is_folder = not place.remote and os.path.isdir(place.url)
        with open(os.devnull, "rb") if is_folder else place.open() as file:
            content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise DataError(f"{origin} is larger than the limit of {MAX_BYTES >> 30} GiB.")
    try:
        is_parquet = content.startswith(b"PAR1")
        table, column, crs = _geoparquet(content) if is_parquet else _by_gdal(place, content)
        shapes = shapely.from_wkb(table[column].to_numpy(zero_copy_only=False))
    except (RuntimeError, pa.ArrowException, shapely.errors.ShapelyError, DataError) as error:
        raise DataError(f"Cannot read polygons from {origin}: {error}") from None
    names = [name for name in table.column_names if name != column]
    if key and key not in names:
        advice = suggest(key, names) if names else "It has none but the geometry."
        raise DataError(f"{origin} has no column {key!r}. {advice}")
    polygons = _polygons_among(origin, shapes, crs, table[key].combine_chunks() if key else None)
    # A shapefile keeps its reference system and its columns in other files.
    digest = hashlib.sha256(content + repr((crs, polygons.keys.to_pylist())).encode())
    digest.update(b"".join(shapely.to_wkb(polygons.shapes)) if is_folder else b"")
    return polygons._replace(checksum=f"sha256:{digest.hexdigest()}")


def as_polygons(name: str, given: Any, key: str | None = None) -> Polygons:
    """Take a path, a Shapely geometry or several, a GeoJSON geometry, or a GeoPandas object."""
    if isinstance(given, str | os.PathLike):
        return read_polygons(name, resolved_path(given), {}, key)
    try:
        shapes = shapely.geometry.shape(given) if isinstance(given, dict) else given
        shapes = np.atleast_1d(np.asarray(getattr(shapes, "geometry", shapes), object))
        crs = getattr(given, "crs", None)
        keys = pa.array(given[key]) if key else None
        return _polygons_among(name, shapes, None if crs is None else str(crs), keys)
    except (TypeError, AttributeError, KeyError, shapely.errors.ShapelyError):
        raise ConfigError(
            f"{name} must be the path of a polygon file, Shapely polygons, a GeoJSON geometry or a "
            "GeoPandas object" + (f", with a column {key!r}." if key else ".")
        ) from None


def _polygons_among(origin: str, shapes: Any, crs: str | None, keys: pa.Array | None) -> Polygons:
    (numbers,) = (~(shapely.is_missing(shapes) | shapely.is_empty(shapes))).nonzero()
    if not len(numbers):
        raise DataError(f"{origin} is empty: it holds no polygon.")
    shapes = shapely.force_2d(shapes[numbers])
    if (flat := shapely.get_dimensions(shapes) < 2).any():
        number, kind = numbers[flat.argmax()] + 1, shapes[flat.argmax()].geom_type
        raise DataError(f"{origin}: feature {number:,} is a {kind}, and not a polygon.")
    keys = pa.array(numbers) if keys is None else keys.take(numbers)
    return Polygons(origin, shapes, numbers + 1, crs, keys)


def _geoparquet(content: bytes) -> tuple[pa.Table, str, str | None]:
    """Return the table, the name of its column of WKB, and the reference system."""
    with pq.ParquetFile(pa.py_buffer(content)) as file:
        systems = {name: declared_crs(file, name) for name in file.schema_arrow.names}
        if not (names := [name for name, crs in systems.items() if crs is not None]):
            raise DataError("none of its columns is marked as a geometry.")
        described = json.loads((file.metadata.metadata or {}).get(b"geo", "{}"))
        primary = str(described.get("primary_column"))
        name, table = primary if primary in names else names[0], file.read()
    if pa.types.is_nested(table[name].type):
        raise DataError(f"its column {name!r} is not WKB. Write it with that encoding.")
    return table, name, systems[name] or None


def _by_gdal(place: Place, content: bytes) -> tuple[pa.Table, str, str | None]:
    """Return what `_geoparquet` does."""
    try:
        import pyogrio
    except ImportError:
        raise ConfigError(
            f"Reading {place} needs pyogrio, which is not installed. Install the polygons extra: "
            'pip install ".[polygons]"'
        ) from None

    if place.remote and place.url.lower().endswith(".shp"):
        raise DataError("a shapefile in a store must be zipped, with the files that belong to it.")
    with warnings.catch_warnings():  # What matters among GDAL's remarks becomes an error later.
        warnings.simplefilter("ignore", RuntimeWarning)
        warnings.filterwarnings("error", "More than one layer")
        try:
            described, table = pyogrio.read_arrow(content if place.remote else place.url)
        except UserWarning:
            raise DataError("it has several layers. Save the one that you mean alone.") from None
    if not described["geometry_type"]:
        raise DataError("it has no geometry.")
    return table, described["geometry_name"] or "wkb_geometry", described["crs"]
