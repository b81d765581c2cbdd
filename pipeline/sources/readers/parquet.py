"""Read the footers and the row groups of Parquet files."""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.config.source import Csv
from pipeline.errors import DataError, PipelineError
from pipeline.kde.compiled.arrays import Flags
from pipeline.kde.core.points import batch_rows
from pipeline.sources.partition import Batch, Columns, Partition
from pipeline.sources.read_ahead import LONGEST_REQUEST, ByteRange, read_ahead
from pipeline.sources.readers.geometry import declared_crs
from pipeline.sources.selection.conditions import Condition
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile
from pipeline.sources.tables.schema import FieldPath
from pipeline.sources.tables.signatures import refuse_other_formats
from pipeline.sources.time.clock import instants

GEOMETRY = pa.sparse_union([])  # No Parquet column can have this type.


FOOTER_GUESS = 1 << 16  # Arrow reads so much of a file's end first.


@contextlib.contextmanager
def _opened(
    file: DataFile,
    as_dictionary: Sequence[str] = (),
    footer: bytes | None = None,
    streamed: bool = True,
) -> Iterator[pq.ParquetFile]:
    # A buffer streams the pages, so a huge row group is never held whole.
    buffer_size = LONGEST_REQUEST // (1 if file.spool else 4) if "://" in file.path else 1 << 16
    with file.opened() as handle:
        try:
            yield pq.ParquetFile(
                handle,
                metadata=footer and pq.read_metadata(pa.BufferReader(footer)),
                buffer_size=buffer_size if streamed else 0,
                pre_buffer=False,
                page_checksum_verification=True,
                read_dictionary=as_dictionary,
                coerce_int96_timestamp_unit="us",  # In nanoseconds, the year 9999 would be 1816.
            )
        except (PipelineError, MemoryError):
            raise
        except (OSError, pa.ArrowException, UnicodeDecodeError) as error:
            if getattr(error, "errno", None) or type(error) in OSError.__subclasses__():
                raise
            refuse_other_formats(file)
            raise DataError(
                f"Cannot read {file.path}: it is truncated, damaged or not Parquet. Write it "
                f"again, or move it out of the input. ({str(error).strip()})"
            ) from None


def _leaves(fields: Iterable[pa.Field], whole: str = "") -> Iterator[tuple[FieldPath, pa.DataType]]:
    """Yield the path and type of each leaf field. The struct named `whole` counts as one too."""
    for path, field in _fields(fields):
        if not pa.types.is_struct(field.type) or ".".join(path).casefold() == whole.casefold():
            yield path, field.type


def _fields(
    fields: Iterable[pa.Field], above: FieldPath = ()
) -> Iterator[tuple[FieldPath, pa.Field]]:
    """Yield every field with its path, and after a struct its own fields."""
    for field in fields:
        yield (path := (*above, field.name)), field
        yield from _fields(field.type if pa.types.is_struct(field.type) else (), path)


def names_in(file: DataFile, selection: Selection) -> list[str]:
    with _opened(file) as parquet:
        return [".".join(path) for path, _ in _leaves(list(parquet.schema_arrow))]


def list_columns(file: DataFile, options: Csv) -> dict[str, pa.DataType]:
    """Return each column's type, with `GEOMETRY` for a geometry."""
    with _opened(file) as parquet:
        shapes = [n for n in parquet.schema_arrow.names if declared_crs(parquet, n) is not None]
        leaves = _leaves([field for field in parquet.schema_arrow if field.name not in shapes])
        return {".".join(path): kind for path, kind in leaves} | dict.fromkeys(shapes, GEOMETRY)


def inspect(file: DataFile, selection: Selection, budget: float) -> Partition:
    source = selection.source
    details: dict[str, Any] = {}
    with _opened(file) as parquet:
        metadata = parquet.metadata
        leaves = _leaves(list(parquet.schema_arrow), source.geometry or "")
        groups = [metadata.row_group(k) for k in range(metadata.num_row_groups)]
        if file.schema:
            columns = Columns.by_schema(
                file.schema, dict(_fields(parquet.schema_arrow)), file, details
            )
        else:
            columns = Columns.matching(selection.stored_names, list(leaves), file, details)
        if source.geometry and source.geometry in columns.fields:
            details["crs"] = declared_crs(parquet, ".".join(columns.fields[source.geometry]))
    partition = Partition(file, columns, tuple(group.num_rows for group in groups))
    paths = [metadata.schema.column(k).path for k in range(metadata.num_columns)]
    stored = {name: ".".join(columns.fields.get(name, ())) for name in selection.numbers}
    ends = {n: _extremes(groups, paths.index(path)) for n, path in stored.items() if path in paths}
    partition = replace(partition, extremes=ends)
    if file.spool:
        size, footer_size = file.entry.size, metadata.serialized_size + 8
        fits = footer_size <= budget
        footer = bytes(file.spool.read(file, size - footer_size, size)) if fits else None
        extents = {name: _extents(groups, paths, path) for name, path in columns.fields.items()}
        partition = replace(partition, footer=footer, extents=extents)
    if not (selection.conditions or source.time or source.derive):
        return partition
    indices = {
        name: paths.index(path)
        for name in selection.stored(selection.needed)
        if (path := ".".join(columns.fields.get(name, ()))) in paths
    }
    # INT96 timestamps name no zone. Spark, which reads and writes the most of them, means UTC.
    in_utc = [n for n, k in indices.items() if metadata.schema.column(k).physical_type == "INT96"]
    details["in_utc"] = in_utc

    def extremes(group: Any, name: str) -> pa.Array | None:
        usable = name in indices and name not in in_utc
        statistics = group.column(indices[name]).statistics if usable else None
        with contextlib.suppress(pa.ArrowException, ValueError, OverflowError):
            if statistics is not None and statistics.has_min_max:
                if pa.types.is_timestamp(kind := columns.types[name]):  # Python has no nanoseconds.
                    return pa.array([statistics.min, statistics.max], pa.timestamp("us", kind.tz))
                return pa.array([statistics.min, statistics.max], kind)
        return None

    def may_hold(condition: Condition) -> Flags:
        name = condition.term.column
        ends = [extremes(group, name) for group in groups]
        if not (known := [pair for pair in ends if pair is not None]):
            return np.ones(len(groups), bool)
        pairs = pa.concat_arrays(
            [pa.nulls(2, known[0].type) if pair is None else pair for pair in ends]
        )
        return condition.may_hold(pairs[::2], pairs[1::2])

    def span(group: Any) -> tuple[int, int] | None:
        ends = extremes(group, source.time.column) if source.time else None
        if ends is None or not (pa.types.is_timestamp(ends.type) or pa.types.is_date(ends.type)):
            return None
        first, last = instants(ends, selection.zone).to_pylist()
        return first, last

    possible = [np.all([*map(may_hold, terms)], axis=0) for terms in selection.conditions]
    skipped = frozenset(np.flatnonzero(~np.any(possible, axis=0)).tolist() if possible else ())
    return replace(partition, skipped=skipped, spans=tuple(map(span, groups)))


def _extremes(groups: Sequence[Any], column: int) -> tuple[float, float]:
    """Return a numeric column's least and greatest value, or NaN if the footer does not say."""
    with contextlib.suppress(AttributeError, TypeError, ValueError, pa.ArrowException):
        stated = [group.column(column).statistics for group in groups if group.num_rows]
        return min(float(s.min) for s in stated), max(float(s.max) for s in stated)
    return math.nan, math.nan


def _extents(groups: Sequence[Any], paths: Sequence[str], field: FieldPath) -> list[ByteRange]:
    """Return where a field's bytes lie in each row group. A struct's leaves lie together."""
    leaves = [k for k, path in enumerate(paths) if f"{path}.".startswith(".".join(field) + ".")]

    def start_of(chunk: Any) -> int:
        return int(min(chunk.dictionary_page_offset or 1 << 62, chunk.data_page_offset or 1 << 62))

    ends = ((group.column(leaves[0]), group.column(leaves[-1])) for group in groups)
    return [(start_of(first), start_of(last) + last.total_compressed_size) for first, last in ends]


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[Batch]:
    paths = {name: partition.columns.fields[name] for name in names}
    dotted = {name: ".".join(path) for name, path in paths.items()}
    texts = [dotted[n] for n in paths if partition.types[n] in (pa.string(), pa.large_string())]
    in_utc = [name for name in partition.columns.details.get("in_utc", ()) if name in paths]
    ahead = read_ahead(row_groups, lambda group: partition.byte_ranges([group], names))
    rows_left = partition.row_groups[next(ahead)]  # Of the row group that is being read.
    chunks = (column[group] for column in partition.extents.values() for group in row_groups)
    # Chunks that the spool holds whole are decoded in place.
    streamed = not partition.extents or any(b - a > LONGEST_REQUEST for a, b in chunks)
    with _opened(partition.file, texts, partition.footer, streamed) as parquet:
        columns = list(dict.fromkeys(dotted.values()))
        rows = batch_rows(len(columns))
        for batch in parquet.iter_batches(rows, row_groups, columns, use_threads=False):
            arrays = {name: _descend(batch, path) for name, path in paths.items()}
            for column in arrays.values():
                if pa.types.is_dictionary(column.type):  # Damage may leave a code with no value.
                    column.validate(full=True)
            arrays |= {name: arrays[name].cast(pa.timestamp("us", "UTC")) for name in in_utc}
            if partition.file.schema:
                arrays = {
                    name: _widened(column, partition.types[name]) for name, column in arrays.items()
                }
            yield len(batch), arrays
            rows_left -= len(batch)
            while rows_left <= 0 and (group := next(ahead, None)) is not None:
                rows_left += partition.row_groups[group]


def _widened(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column if pa.types.is_dictionary(column.type) else column.cast(kind, safe=False)


def _descend(batch: pa.RecordBatch, path: FieldPath) -> pa.Array:
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column
