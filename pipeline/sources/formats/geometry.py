"""Point columns: their coordinates, and the reference system that says which space they are in."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import ConfigError, DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.points import read_only
from pipeline.sources.formats.database import connect
from pipeline.sources.partition import Partition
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


def parsed_crs(text: str) -> Any:
    import pyproj

    try:
        return pyproj.CRS(text)
    except pyproj.exceptions.CRSError:
        return None


def check_crs(text: str) -> None:
    if parsed_crs(text) is None:
        raise ConfigError(f"input.crs: {text!r} is not a reference system, such as EPSG:32615.")


def space_of(
    partitions: Sequence[Partition], name: str, given: str | None
) -> tuple[bool, str | None]:
    """Whether the points are on the sphere and, if they are not, their reference system."""
    holders = [p for p in reversed(partitions) if name in p.types]
    declared = {p.columns.details.get("crs"): p.file.path for p in holders}
    if None in declared and not given:
        raise DataError(
            f"Column {name!r} in {declared[None]} is not marked as a geometry, so its reference "
            "system is unknown. If it holds points, set input.crs; EPSG:4326 means degrees."
        )
    named = {text: path for text, path in declared.items() if text or not given}
    systems = [
        (parsed_crs(text) if text else None, text, where)
        for text, where in (named | ({given: "input.crs"} if given else {})).items()
    ]
    first = systems[0][0]
    for crs, text, where in systems:
        if text and crs is None:
            raise DataError(f"{where} names a reference system that is unknown: {text:.80}.")
        if (crs and first and not crs.equals(first, ignore_axis_order=True)) or (not crs) != (
            not first
        ):
            raise DataError(
                f"Column {name!r} is in {first.name if first else 'no system'} by {systems[0][2]}, "
                f"but in {crs.name if crs else 'no system'} by {where}. Reproject one of them."
            )
    if first and first.is_geographic and not first.axis_info[0].unit_name.startswith("degree"):
        raise DataError(f"Column {name!r} is in {first.name}, not in degrees. Reproject it.")
    sphere = bool(first and first.is_geographic)
    return sphere, first.to_string() if first and not sphere else None


def coordinates_of(column: pa.Array) -> tuple[list[Floats], dict[int, str]]:
    """x and y, NaN for a null or empty geometry. One that is no point is infinite, and the first
    of those is named by its row."""
    column = column.storage if isinstance(column, pa.ExtensionArray) else column
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_struct(column.type) and {"x", "y"} <= set(column.type.names):
        return [as_floats(column.flatten()[column.type.get_field_index(k)]) for k in "xy"], {}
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
        others = shapely.get_type_id(shapes) != 0
        places = np.where(others, np.inf, shapely.bounds(shapes).T[:2])
    return places, {
        row: "not WKB or WKT" if shapes[row] is None else f"a {shapes[row].geom_type}"
        for row in np.flatnonzero(others)[:1].tolist()
    }
