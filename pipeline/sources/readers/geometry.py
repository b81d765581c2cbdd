"""Point columns: their coordinates, and the reference system that their file declares."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import read_only
from pipeline.sources.database import connect
from pipeline.sources.rows import as_floats

_LONGITUDE_LATITUDE, _UNDEFINED = "OGC:CRS84", ""
_SHAPES_AT_A_TIME = 300  # More would wake the garbage collector, which takes most of the time.


def declared_crs(parquet: pq.ParquetFile, column: str) -> str | None:
    """From GeoParquet's metadata or Parquet's own types; None if neither calls it a geometry."""
    notes = parquet.metadata.metadata or {}
    try:
        described = json.loads(notes.get(b"geo", "{}")).get("columns", {}).get(column)
    except (ValueError, AttributeError):
        described = None
    if described is None:
        types = (own.logical_type.to_json() for own in parquet.schema if own.path == column)
        described = json.loads(next(types, "{}"))
        if described.get("Type") not in ("Geometry", "Geography"):
            return None
    crs = described.get("crs", _LONGITUDE_LATITUDE)
    if not isinstance(crs, str):
        return _UNDEFINED if crs is None else json.dumps(crs)
    if crs.startswith("projjson:"):
        return str(notes.get(crs.removeprefix("projjson:").encode(), crs.encode()).decode())
    return _UNDEFINED if crs == "srid:0" else crs.replace("srid:", "EPSG:") or _LONGITUDE_LATITUDE


def coordinates_of(column: pa.Array) -> tuple[list[Floats], dict[int, str]]:
    """x and y, NaN for a null or empty geometry. One that is no point is infinite, and the first
    of those is named by its row."""
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_struct(column.type) and {"x", "y"} <= set(column.type.names):
        return [as_floats(column.flatten()[column.type.get_field_index(k)]) for k in "xy"], {}
    if _is_list(column.type) and pa.types.is_struct(column.type.value_type):
        return _single_points(column)
    if pa.types.is_nested(column.type) or pa.types.is_primitive(column.type):
        nowhere = np.where(np.asarray(column.is_null()), np.nan, np.inf)
        return [read_only(nowhere)] * 2, {0: f"of type {column.type}"}
    is_text = column.type in (pa.string(), pa.large_string(), pa.string_view())
    places = np.full((2, len(column)), np.nan) if is_text else _points_of_wkb(column)
    unplaced = np.flatnonzero(np.isnan(places[0]) & np.asarray(column.is_valid()))
    first: dict[int, str] = {}
    encoded = column.to_numpy(zero_copy_only=False) if len(unplaced) else np.empty(0)
    for start in range(0, len(unplaced), _SHAPES_AT_A_TIME):
        rows = unplaced[start : start + _SHAPES_AT_A_TIME]
        places[:, rows], kinds = _described(encoded[rows], is_text)
        first = first or {int(rows[k]): kind for k, kind in kinds.items()}
    return list(map(read_only, places)), first


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))


def _single_points(lists: pa.Array) -> tuple[list[Floats], dict[int, str]]:
    """As `coordinates_of`, for GeoParquet's native MultiPoints."""
    lengths = np.asarray(pc.list_value_length(lists).fill_null(0))
    places = np.tile(np.where(lengths > 1, np.inf, np.nan), (2, 1))
    places[:, lengths == 1], others = coordinates_of(lists.filter(lengths == 1).flatten())
    several = dict.fromkeys(np.flatnonzero(lengths > 1)[:1].tolist(), "several points")
    return list(map(read_only, places)), others or several


def _points_of_wkb(column: pa.Array) -> Floats:
    """NaN for all else. DuckDB makes no object of each, but it is too lax to be given WKT."""
    with connect() as connection:
        shapes = connection.from_arrow(pa.table({"wkb": column}))
        shapes = shapes.project("try(ST_GeomFromWKB(wkb)) AS shape")
        found = shapes.project("vertex_extract(shape, 'x'), vertex_extract(shape, 'y')")
        return np.array([own.to_numpy() for own in found.to_arrow_table().columns])


def _described(encoded: Any, is_text: bool) -> tuple[Floats, dict[int, str]]:
    """As `coordinates_of`, by Shapely, which can say what a shape is."""
    import shapely

    with np.errstate(invalid="ignore"):
        shapes = (shapely.from_wkt if is_text else shapely.from_wkb)(encoded, on_invalid="ignore")
        kinds = shapely.get_type_id(shapes)
        # Shapefiles and some databases store every point as a MultiPoint of one.
        single = (kinds == shapely.GeometryType.MULTIPOINT) & (
            shapely.get_num_geometries(shapes) <= 1
        )
        others = (kinds != shapely.GeometryType.POINT) & ~single
        places = np.where(others, np.inf, shapely.bounds(shapes).T[:2])
    return places, {
        row: "not WKB or WKT" if shapes[row] is None else f"a {shapes[row].geom_type}"
        for row in np.flatnonzero(others)[:1].tolist()
    }
