"""Reading Parquet: what a file holds, and its needed columns in batches."""

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.errors import DataError, PipelineError, TransientError, is_passing_fault
from pipeline.kde.points import BATCH_ROWS, batch_rows
from pipeline.sources.listing import DataFile

FieldPath = tuple[str, ...]


@dataclass(frozen=True)
class Partition:
    """A file's footer. `fields` and `constants` are keyed by the names that the config uses."""

    file: DataFile
    row_groups: tuple[int, ...]  # Rows in each.
    fields: Mapping[str, FieldPath]
    constants: Mapping[str, str | None]  # From `key=value` folders.
    types: Mapping[str, pa.DataType]
    available: tuple[str, ...]  # Every column there is; kept only if a wanted one is missing.

    @property
    def rows(self) -> int:
        return sum(self.row_groups)


@contextlib.contextmanager
def _opened(file: DataFile, as_dictionary: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
    try:
        with pa.OSFile(file.path) as handle:
            _check_unchanged(file, handle.fileno())
            # A small buffer streams the pages, so a huge row group is never held whole.
            yield pq.ParquetFile(
                handle,
                buffer_size=1 << 16,
                pre_buffer=False,
                page_checksum_verification=True,
                read_dictionary=as_dictionary,
            )
            _check_unchanged(file, handle.fileno())
    except (PipelineError, MemoryError):
        raise
    except (OSError, pa.ArrowException) as error:
        code = getattr(error, "errno", None)
        if is_passing_fault(error):
            raise TransientError(f"Reading {file.path} failed: {error}") from error
        if code:
            raise DataError(f"Cannot read {file.path}: {os.strerror(code)}.") from None
        raise DataError(
            f"Cannot read {file.path}: it is truncated, damaged or not Parquet. Write it again, or "
            f"move it out of the input. ({str(error).strip()})"
        ) from None


def _check_unchanged(file: DataFile, descriptor: int) -> None:
    status = os.fstat(descriptor)
    if (status.st_size, status.st_mtime_ns) != (file.size, file.modified_ns):
        raise DataError(f"{file.path} changed during the run. Run again once it is written.")


def _leaves(
    fields: Sequence[pa.Field], above: FieldPath = ()
) -> Iterator[tuple[FieldPath, pa.DataType]]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _leaves(list(field.type), (*above, field.name))
        else:
            yield (*above, field.name), field.type


def _match(wanted: str, names: Sequence[str], file: DataFile) -> int | None:
    """The column of that name or, as in SQL, the one that differs only in letter case."""
    matches = [i for i, name in enumerate(names) if name == wanted] or [
        i for i, name in enumerate(names) if name.casefold() == wanted.casefold()
    ]
    if len(matches) > 1:
        spellings = ", ".join(repr(names[i]) for i in matches)
        raise DataError(f"{file.path} has several columns that {wanted!r} could mean: {spellings}.")
    return matches[0] if matches else None


def read_footer(file: DataFile, wanted: Sequence[str]) -> Partition:
    """Each file is read by its own schema, so no file's types are forced on another."""
    with _opened(file) as parquet:
        metadata = parquet.metadata
        rows = tuple(metadata.row_group(k).num_rows for k in range(metadata.num_row_groups))
        leaves = list(_leaves(list(parquet.schema_arrow)))
    names, folders = [".".join(path) for path, _ in leaves], file.folder_keys
    fields, constants, types = {}, {}, {}
    for name in wanted:
        if (index := _match(name, names, file)) is not None:
            fields[name], kind = leaves[index]
            types[name] = kind.value_type if pa.types.is_dictionary(kind) else kind
        elif (index := _match(name, list(folders), file)) is not None:
            constants[name], types[name] = list(folders.values())[index], pa.string()
    available = () if set(types) == set(wanted) else (*names, *folders)
    return Partition(file, rows, fields, constants, types, available)


def read_batches(
    partition: Partition, row_groups: Sequence[int], names: Sequence[str]
) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    """Each batch's length, and those of the named columns that the file itself holds."""
    paths = {name: partition.fields[name] for name in names if name in partition.fields}
    if not paths:
        for index in row_groups:
            rows = partition.row_groups[index]
            yield from ((min(BATCH_ROWS, rows - done), {}) for done in range(0, rows, BATCH_ROWS))
        return
    dotted = {name: ".".join(path) for name, path in paths.items()}
    texts = [dotted[n] for n in paths if partition.types[n] in (pa.string(), pa.large_string())]
    with _opened(partition.file, texts) as parquet:
        columns = list(dict.fromkeys(dotted.values()))
        for batch in parquet.iter_batches(
            batch_rows(len(columns)), row_groups, columns, use_threads=False
        ):
            yield len(batch), {name: _descend(batch, path) for name, path in paths.items()}


def _descend(batch: pa.RecordBatch, path: FieldPath) -> pa.Array:
    column = batch.column(path[0])
    for name in path[1:]:
        column = column.flatten()[column.type.get_field_index(name)]
    return column
