"""Read the coordinates of a point column, and the reference system that its file declares."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.database import connect
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import read_only
from pipeline.sources.rows import TEXT_TYPES, as_floats

_LONGITUDE_LATITUDE, _UNDEFINED = "OGC:CRS84", ""
_SHAPES_AT_A_TIME = 300  # More would wake the garbage collector, which takes most of the time.


def declared_crs(parquet: pq.ParquetFile, column: str) -> str | None:
    """Return the system in GeoParquet's metadata or Parquet's types, or None for no geometry."""
    metadata = parquet.metadata.metadata or {}
    try:
        described = json.loads(metadata.get(b"geo", "{}")).get("columns", {}).get(column)
    except (ValueError, AttributeError):
        described = None
    if described is None:
        types = (leaf.logical_type.to_json() for leaf in parquet.schema if leaf.path == column)
        described = json.loads(next(types, "{}"))
        if described.get("Type") not in ("Geometry", "Geography"):
            return None
    crs = described.get("crs", _LONGITUDE_LATITUDE)
    if not isinstance(crs, str):
        return _UNDEFINED if crs is None else json.dumps(crs)
    if crs.startswith("projjson:"):
        return str(metadata.get(crs.removeprefix("projjson:").encode(), crs.encode()).decode())
    return _UNDEFINED if crs == "srid:0" else crs.replace("srid:", "EPSG:") or _LONGITUDE_LATITUDE


def coordinates_of(column: pa.Array) -> tuple[list[Floats], dict[int, str]]:
    """Return x and y, and a description of the first geometry that is no point, by its row.

    A null or empty geometry gives NaN, and one that is no point gives infinity.
    """
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_struct(column.type) and {"x", "y"} <= set(column.type.names):
        return [as_floats(column.flatten()[column.type.get_field_index(k)]) for k in "xy"], {}
    is_list = pa.types.is_list(column.type) or pa.types.is_large_list(column.type)
    if is_list and pa.types.is_struct(column.type.value_type):
        return _single_points(column)
    if pa.types.is_nested(column.type) or pa.types.is_primitive(column.type):
        nowhere = np.where(np.asarray(column.is_null()), np.nan, np.inf)
        return [read_only(nowhere)] * 2, {0: f"of type {column.type}"}
    is_text = column.type in TEXT_TYPES
    xy = np.full((2, len(column)), np.nan) if is_text else _points_of_wkb(column)
    undecoded = np.flatnonzero(np.isnan(xy[0]) & np.asarray(column.is_valid()))
    first: dict[int, str] = {}
    encoded = column.to_numpy(zero_copy_only=False) if len(undecoded) else np.empty(0)
    for start in range(0, len(undecoded), _SHAPES_AT_A_TIME):
        rows = undecoded[start : start + _SHAPES_AT_A_TIME]
        xy[:, rows], kinds = _decode_with_shapely(encoded[rows], is_text)
        first = first or {int(rows[k]): kind for k, kind in kinds.items()}
    return list(map(read_only, xy)), first


def _single_points(lists: pa.Array) -> tuple[list[Floats], dict[int, str]]:
    """Do what `coordinates_of` does, for GeoParquet's native MultiPoints."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    xy = np.tile(np.where(lengths > 1, np.inf, np.nan), (2, 1))
    xy[:, lengths == 1], others = coordinates_of(lists.filter(lengths == 1).flatten())
    several = dict.fromkeys(np.flatnonzero(lengths > 1)[:1].tolist(), "several points")
    return list(map(read_only, xy)), others or several


def _points_of_wkb(column: pa.Array) -> Floats:
    """Decode points, with NaN for all else. DuckDB makes no objects, but is too lax for WKT."""
    with connect() as connection:
        shapes = connection.from_arrow(pa.table({"wkb": column}))
        shapes = shapes.project("try(ST_GeomFromWKB(wkb)) AS shape")
        vertices = shapes.project("vertex_extract(shape, 'x'), vertex_extract(shape, 'y')")
        return np.array([axis.to_numpy() for axis in vertices.to_arrow_table().columns])


def _decode_with_shapely(encoded: Any, is_text: bool) -> tuple[Floats, dict[int, str]]:
    """Do what `coordinates_of` does, with Shapely, which can say what a shape is."""
    import shapely

    with np.errstate(invalid="ignore"):
        shapes = (shapely.from_wkt if is_text else shapely.from_wkb)(encoded, on_invalid="ignore")
        kinds = shapely.get_type_id(shapes)
        # Shapefiles and some databases store every point as a MultiPoint of one.
        single = kinds == shapely.GeometryType.MULTIPOINT
        single &= shapely.get_num_geometries(shapes) <= 1
        others = (kinds != shapely.GeometryType.POINT) & ~single
        xy = np.where(others, np.inf, shapely.bounds(shapes).T[:2])
    return xy, {
        row: "not WKB or WKT" if shapes[row] is None else f"a {shapes[row].geom_type}"
        for row in np.flatnonzero(others)[:1].tolist()
    }
