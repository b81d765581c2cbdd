"""Match the cache to this run's window and groups."""

from base64 import b64decode
from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pipeline.engine.incremental.file_cache import FileCache, in_tasks
from pipeline.engine.incremental.index import Index, packed
from pipeline.engine.opening import no_rows_selected
from pipeline.engine.task_runner import TaskRunner
from pipeline.kde.compiled.arrays import Ints
from pipeline.sources.dataset import Dataset, pieces_of
from pipeline.sources.groups import MAX_GROUPS, Groups, KeyColumn, merge_counts
from pipeline.sources.partition import Partition
from pipeline.sources.read_ahead import read_ahead
from pipeline.sources.reader import Reader, byte_ranges
from pipeline.sources.time.clock import Window


def open_cache(index: Index, dataset: Dataset, runner: TaskRunner) -> FileCache:
    """Return the cache for this run, and find the dataset's groups."""
    reader, filled = dataset.reader, [p for p in dataset.partitions if p.rows]
    for partition in dataset.partitions:
        record = index.files[partition.file.path]
        span = _span_within(partition, reader.selection.window)
        if record.get("part") != span or not partition.rows:
            record.pop("counts", None)
            record.update(part=span, blobs={})
    if not reader.key_types:
        return FileCache(index, filled, reader, runner, np.zeros(1, np.int64))
    cache_ids, read = _number_groups(index, filled, reader, runner)
    return FileCache(index, filled, reader, runner, cache_ids, read=read)


def _span_within(partition: Partition, window: Window | None) -> list[int] | None:
    """Return the file's time span in the window (None for all), which its blobs are valid for."""
    spans = list(filter(None, partition.spans))
    if window is None:
        return None
    if not spans:
        return [window.start, window.end]
    first, last = min(span[0] for span in spans), max(span[1] for span in spans) + 1
    if window.start <= first and last <= window.end:
        return None
    return [max(first, window.start), min(last, window.end)]


def _stored_keys(index: Index, reader: Reader) -> pa.Table:
    schema = pa.schema([(str(k), kind) for k, kind in enumerate(reader.key_types)])
    if index.keys:
        keys = pa.ipc.open_stream(b64decode(index.keys)).read_all()
        if keys.schema == schema and len(keys) < 4 * MAX_GROUPS:
            return keys
    index.reductions.clear()
    for record in index.files.values():
        record.pop("counts", None)
        record["blobs"] = {}
    return schema.empty_table()


def _numbers(groups: Groups, keys: pa.Table) -> Ints:
    codes = np.arange(len(keys))
    return groups.number([KeyColumn(column.combine_chunks(), codes) for column in keys.columns])


def _count_groups(reader: Reader, partitions: Sequence[Partition]) -> list[pa.Table]:
    by_file, names = (pieces_of([p]) for p in partitions), reader.selection.selecting
    ahead = read_ahead(by_file, lambda pieces: byte_ranges(pieces, names))
    return [reader.count_groups(pieces) for pieces in ahead]


def _number_groups(
    index: Index, partitions: Sequence[Partition], reader: Reader, runner: TaskRunner
) -> tuple[Ints, set[str]]:
    """Find the groups, and return their numbers in the cache and the paths that were read."""
    keys = _stored_keys(index, reader)
    new = [p for p in partitions if "counts" not in index.files[p.file.path]]
    runs, starts = in_tasks(new)
    work, chunks = partial(_count_groups, reader), [new[run] for run in runs]
    new_counts = runner.fold("Listing groups", work, chunks, list.__add__, starts) if new else []
    rows = np.zeros(len(keys), np.int64)
    for partition in partitions:
        if counts := index.files[partition.file.path].get("counts"):
            numbers, file_rows = np.frombuffer(b64decode(counts), np.int64).reshape(2, -1)
            rows[numbers] += file_rows
    counted = merge_counts(keys.append_column("rows", pa.array(rows)).filter(rows > 0), *new_counts)
    if not len(counted):
        raise no_rows_selected(reader.selection)
    reader.groups = groups = Groups(counted)

    cache_ids, known = np.full(len(counted), -1), _numbers(groups, keys)
    cache_ids[known[known >= 0]] = np.flatnonzero(known >= 0)
    (unseen,) = (cache_ids < 0).nonzero()
    cache_ids[unseen] = len(keys) + np.arange(len(unseen))
    new_keys = pa.table([column.take(unseen) for column in groups.keys], schema=keys.schema)
    keys = pa.concat_tables([keys, new_keys])
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), keys.schema) as stream:
        stream.write_table(keys.combine_chunks())
    index.keys = packed(sink.getvalue())
    for partition, table in zip(new, new_counts, strict=True):
        numbers = cache_ids[_numbers(groups, table.drop_columns("rows"))]
        present = np.packbits(np.bincount(numbers, minlength=1) > 0, bitorder="little")
        index.files[partition.file.path].update(
            counts=packed(np.array([numbers, table["rows"].to_numpy()])),
            groups=f"{int.from_bytes(present.tobytes(), 'little'):x}",
        )
    return cache_ids, {p.file.path for p in new}
