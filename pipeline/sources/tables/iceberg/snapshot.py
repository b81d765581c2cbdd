"""Turn a snapshot of an Iceberg table into a list of files."""

import contextlib
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.manifest import FileFormat
from pyiceberg.transforms import IdentityTransform
from pyiceberg.types import StructType

from pipeline.errors import DataError
from pipeline.sources.tables.deletions import DeleteFiles
from pipeline.sources.tables.files import DataFile, Table, Version
from pipeline.sources.tables.iceberg.pushdown import row_filter
from pipeline.sources.tables.logs import in_our_terms
from pipeline.sources.tables.request import TableRequest, file_version
from pipeline.sources.tables.schema import FieldPath, TableColumn, TableSchema, as_text
from pipeline.storage import Entry, place_at


def list_snapshot(
    table: Any, request: TableRequest, options: Mapping[str, Any], what: str
) -> Table:
    current = table.metadata.current_snapshot_id
    number = current if request.version is None else request.version
    if number is not None and table.snapshot_by_id(number) is None:
        raise DataError(f"{what} has no snapshot {number}. It may have expired.")
    fields, schema = _schema(table, number, request, what)
    version = Version("iceberg", number, schema)
    if number is None:
        return Table([], [], version)
    # The library binds a filter by today's names, which an older schema may not have.
    is_current = fields.schema_id == table.metadata.current_schema_id
    wanted = row_filter(request.selection if is_current else None, schema)
    tasks = list(table.scan(wanted, snapshot_id=number).plan_files())
    stamp = file_version(str(table.metadata.table_uuid), schema)
    keys = _partition_values(table, tasks, schema)
    files = [
        _file(task, values, schema, stamp, options)
        for task, values in zip(tasks, keys, strict=True)
    ]
    selecting = {name: schema.columns[name] for name in request.selecting if name in schema.columns}
    bounds = {name: _bounds(tasks, column, fields) for name, column in selecting.items()}
    return Table(files, [], version, {name: ends for name, ends in bounds.items() if ends})


def _schema(
    table: Any, snapshot: int | None, request: TableRequest, what: str
) -> tuple[Any, TableSchema]:
    """Return today's schema or, for an older snapshot, the first from its own on with the names.

    A run may have used a column that was added or renamed after its snapshot was made.
    """
    candidates = [table.schema()]
    if snapshot != table.metadata.current_snapshot_id:
        first = table.snapshot_by_id(snapshot).schema_id or 0
        candidates = [fields for k, fields in sorted(table.schemas().items()) if k >= first]
    mapping = list(table.name_mapping() or ())
    schemas = [
        (fields, TableSchema.of(list(_columns(fields.fields, mapping)), request.names, what))
        for fields in candidates
    ]
    return max(schemas, key=lambda pair: len(pair[1].columns))


def _columns(
    fields: Sequence[Any],
    mapping: Sequence[Any],
    prefix: str = "",
    above: Sequence[FieldPath] = ((),),
) -> Iterator[TableColumn]:
    """Yield the columns. The `mapping` has their names in files that were added without ids."""
    for field in fields:
        mapped = [entry for entry in mapping if entry.field_id == field.field_id]
        paths = tuple((*path, name) for path in above for entry in mapped for name in entry.names)
        kind = schema_to_pyarrow(field.field_type, include_field_ids=False)
        kind = pa.string() if kind == pa.large_string() else kind
        default = None
        if field.initial_default is not None:
            (default,) = as_text(pa.array([field.initial_default], kind))
        yield TableColumn(name := prefix + field.name, kind, paths, field.field_id, default)
        if isinstance(field.field_type, StructType):
            inner = [child for entry in mapped for child in entry.fields]
            yield from _columns(field.field_type.fields, inner, f"{name}.", paths)


def _partition_values(
    table: Any, tasks: Sequence[Any], schema: TableSchema
) -> list[dict[str, str | None]]:
    """Return each file's values of the job's columns that it is partitioned by as they are."""
    values: list[dict[str, str | None]] = [{} for _ in tasks]
    by_id = {column.field_id: column for column in schema.columns.values()}
    for spec_id, spec in table.specs().items():
        files = [k for k, task in enumerate(tasks) if task.file.spec_id == spec_id]
        for place, field in enumerate(spec.fields):
            if isinstance(field.transform, IdentityTransform) and (
                column := by_id.get(field.source_id)
            ):
                with contextlib.suppress(pa.ArrowException):  # Then the files' own column serves.
                    texts = as_text(
                        pa.array([tasks[k].file.partition[place] for k in files], column.kind)
                    )
                    for k, text in zip(files, texts, strict=True):
                        values[k][column.name] = text
    return values


def _file(
    task: Any,
    keys: dict[str, str | None],
    schema: TableSchema,
    version: str,
    options: Mapping[str, Any],
) -> DataFile:
    file, deletes = task.file, sorted(task.delete_files, key=lambda file: file.file_path)
    for listed in (file, *deletes):
        if listed.key_metadata:
            raise DataError(f"{listed.file_path} is encrypted, which cannot be read here.")
        if listed.file_format not in (FileFormat.PARQUET, FileFormat.PUFFIN):
            raise DataError(
                f"{listed.file_path} is {listed.file_format.value}. Only Parquet is read."
            )
    # A deletion vector replaces any position deletes.
    deletes = [file for file in deletes if file.file_format == FileFormat.PUFFIN] or deletes
    places = tuple(
        (place_at(in_our_terms(file.file_path), options), file.file_format == FileFormat.PUFFIN)
        for file in deletes
    )
    path, deleted = (
        in_our_terms(file.file_path),
        DeleteFiles(places, file.file_path) if places else None,
    )
    return DataFile(
        path, Entry(file.file_size_in_bytes, 0, version), keys, path, options, deleted, schema
    )


def _bounds(
    tasks: Sequence[Any], column: TableColumn, fields: Any
) -> tuple[pa.Array, pa.Array] | None:
    kind = fields.find_type(column.field_id)

    def decoded(which: str) -> pa.Array:
        stored = ((getattr(task.file, which) or {}).get(column.field_id) for task in tasks)
        return pa.array(
            [None if end is None else from_bytes(kind, end) for end in stored], column.kind
        )

    with contextlib.suppress(ValueError, TypeError, struct.error, pa.ArrowException):
        return decoded("lower_bounds"), decoded("upper_bounds")
    return None
