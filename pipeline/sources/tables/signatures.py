"""Recognise by its first bytes a file that was given as a table but is something else."""

import re

from pipeline.errors import DataError
from pipeline.sources.tables.files import DataFile

_CONVERT = "Convert it to Parquet"
_CONVERT_MAP = "Convert it to GeoParquet, as with `ogr2ogr points.parquet FILE`"
_KINDS = {
    rb"SQLite format 3\0.{52}GP": ("a GeoPackage", _CONVERT_MAP),
    rb"SQLite format 3\0": ("a SQLite database", _CONVERT),
    rb".{8}DUCK": ("a DuckDB database", "Export the table: COPY name TO 'name.parquet'"),
    rb'\W*\{.*"(FeatureCollection|Feature)"': ("GeoJSON", _CONVERT_MAP),
    rb"\0\0\x27\x0a": ("a shapefile", _CONVERT_MAP),
    rb"fgb\x03": ("FlatGeobuf", _CONVERT_MAP),
    rb"ARROW1": ("an Arrow IPC or Feather file", _CONVERT),
    rb"ORC[\x00-\x1f]": ("an ORC file", _CONVERT),
    rb"Obj\x01": ("an Avro file", _CONVERT),
    rb"PK\x03\x04": ("a zip archive or a spreadsheet", "Unpack it, or save it as CSV"),
    rb"\x1f\x8b": ("compressed with gzip", "Unpack it or, if it is CSV, name it *.csv.gz"),
    rb"\x28\xb5\x2f\xfd": ("compressed with zstd", "Unpack it or, if it is CSV, name it *.csv.zst"),
    rb"(?i:\s*<(!doctype html|html))": ("a web page", "Give the address of the file itself"),
}


def refuse_other_formats(file: DataFile) -> None:
    """Raise an error that says what the file is, if it is of a well-known kind."""
    with file.place.failing_as(DataError, "read"):
        start = file.place.read(0, min(file.entry.size, 1024) or None)[:1024]
    for signature, (kind, remedy) in _KINDS.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{file.path} is {kind}, not Parquet or CSV. {remedy}.")
