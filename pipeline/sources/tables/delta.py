"""List one version of a Delta Lake table, through `deltalake`."""

import contextlib
import json
import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import DataError
from pipeline.sources.tables.deletions import Deletions, InlineVector, StoredVector, from_z85
from pipeline.sources.tables.files import DataFile, Table, Version
from pipeline.sources.tables.logs import in_our_terms, reading_log
from pipeline.sources.tables.request import TableRequest, file_version, library
from pipeline.sources.tables.schema import FieldPath, TableColumn, TableSchema, as_text
from pipeline.storage import Entry, Place, place_at

LOG = "_delta_log"
# A table may ask its readers for features. These are honoured, or change nothing that a job reads.
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),
}
_WHOLE_TEXT = 32  # Writers cut longer text short in their statistics.
_S3_OPTIONS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
    "profile": "aws_profile",
    "anon": "aws_skip_signature",
    "requester_pays": "aws_request_payer",
    "endpoint_url": "aws_endpoint_url",
    "region_name": "aws_region",
}


def open_delta(place: Place, request: TableRequest) -> Table:
    deltalake = library("deltalake", "delta", f"The Delta table {place}")
    which = "" if request.version is None else f"version {request.version} of "
    with reading_log(f"{which}the Delta table {place}", place):
        table = deltalake.DeltaTable(place.url, request.version, _options_for(place))
        protocol, metadata = table.protocol(), table.metadata()
        unknown = sorted(set(protocol.reader_features or ()) - _FEATURES)
        if unknown or protocol.min_reader_version > 3:
            feature = ", ".join(unknown) or f"reader version {protocol.min_reader_version}"
            raise DataError(f"The Delta table {place} uses {feature}, which cannot be read here.")
        actions = pa.table(table.get_add_actions(flatten=False)).combine_chunks()
        described, kinds = (
            json.loads(table.schema().to_json()),
            pa.schema(table.schema().to_arrow()),
        )
    mode = metadata.configuration.get("delta.columnMapping.mode", "none")
    columns = [
        # Only the log has a partition column's values, even if a file has such a column too.
        column._replace(stored_as=(), field_id=None)
        if column.name in metadata.partition_columns
        else column
        for column in _columns(described["fields"], list(kinds), mode)
    ]
    schema = TableSchema.of(columns, request.names, place.url)
    version = Version("delta", table.version(), schema)
    if not len(actions):
        return Table([], [], version)
    if "deletion_vector" not in actions.column_names:
        if "deletionVectors" in (protocol.reader_features or ()):
            raise DataError(f"deltalake does not list the deletion vectors of {place}. Upgrade it.")
        actions = actions.append_column("deletion_vector", pa.nulls(len(actions)))
    files = list(_files(place, actions, schema, file_version(metadata.id, schema)))
    selecting = {name: schema.columns[name] for name in request.selecting if name in schema.columns}
    bounds = {
        name: ends for name, column in selecting.items() if (ends := _bounds(actions, column))
    }
    return Table(files, [], version, bounds)


def _options_for(place: Place) -> dict[str, str]:
    """Translate fsspec's options for the library's own client."""
    options = dict(place.options) | dict(place.options.get("client_kwargs") or {})
    if place.url.startswith(("s3://", "s3a://")):
        options = {_S3_OPTIONS.get(key, key): value for key, value in options.items()}
        endpoint = options.get("aws_endpoint_url") or os.environ.get("AWS_ENDPOINT_URL", "")
        options["aws_allow_http"] = endpoint.startswith("http://")
    plain = {key: value for key, value in options.items() if isinstance(value, str | bool)}
    return {
        key: value if isinstance(value, str) else json.dumps(value) for key, value in plain.items()
    }


def _columns(
    fields: Sequence[Mapping[str, Any]],
    kinds: Sequence[pa.Field],
    mode: str,
    prefix: str = "",
    above: FieldPath = (),
) -> Iterator[TableColumn]:
    for field, kind in zip(fields, kinds, strict=True):
        mapping = {} if mode == "none" else field.get("metadata") or {}
        path = (*above, mapping.get("delta.columnMapping.physicalName", field["name"]))
        field_id = mapping.get("delta.columnMapping.id") if mode == "id" else None
        yield TableColumn(name := prefix + field["name"], kind.type, (path,), field_id)
        if isinstance(field["type"], dict) and field["type"]["type"] == "struct":
            yield from _columns(field["type"]["fields"], list(kind.type), mode, f"{name}.", path)


def _files(
    place: Place, actions: pa.Table, schema: TableSchema, version: str
) -> Iterator[DataFile]:
    values = {
        column.name: as_text(_field(actions, "partition", column.name))
        for column in schema.columns.values()
        if not column.stored_as
    }
    listed = (actions[name].to_pylist() for name in ("path", "size_bytes", "modification_time"))
    vectors = actions["deletion_vector"].to_pylist()
    for k, (name, size, milliseconds, vector) in enumerate(zip(*listed, vectors, strict=True)):
        path, entry = _absolute(name, place), Entry(size, milliseconds * 1_000_000, version)
        keys = {key: column[k] for key, column in values.items()}
        deleted = vector and _deletions(vector, place)
        yield DataFile(path, entry, keys, path, place.options, deleted, schema)


def _absolute(uri: str, place: Place) -> str:
    """Return where a file lies. A shallow clone lists files outside its own folder."""
    path = unquote(uri)
    return in_our_terms(path) if ":/" in uri or uri.startswith("/") else f"{place.url}/{path}"


def _deletions(vector: Mapping[str, Any], place: Place) -> Deletions:
    kind, text, size = (vector[key] for key in ("storageType", "pathOrInlineDv", "sizeInBytes"))
    if kind == "i":
        return InlineVector(text, size)
    if kind == "u":  # It is a folder, if any, and then the 20 letters of a UUID.
        name = f"deletion_vector_{uuid.UUID(bytes=from_z85(text[-20:]))}.bin"
        text = "/".join(filter(None, [text[:-20], name]))
    return StoredVector(
        place_at(_absolute(text, place), place.options), vector["offset"] or 0, size
    )


def _field(actions: pa.Table, section: str, *path: str) -> pa.Array:
    return pc.struct_field(actions[section].chunk(0), list(path))


def _bounds(actions: pa.Table, column: TableColumn) -> tuple[pa.Array, pa.Array] | None:
    """Return the log's statistics, as far as they surely bound the values."""
    if pa.types.is_decimal(column.kind) or not column.stored_as:  # JSON has rounded decimals.
        return None
    with contextlib.suppress(KeyError, pa.ArrowException):
        low, high = (_field(actions, end, *column.stored_as[0]) for end in ("min", "max"))
        if pa.types.is_timestamp(high.type):  # They are cut to milliseconds.
            high = pc.add(high, pa.scalar(1, pa.duration("ms")))
        elif column.kind == pa.string():
            high = pc.if_else(pc.less(pc.binary_length(high), _WHOLE_TEXT), high, None)
        return low, high
    return None
