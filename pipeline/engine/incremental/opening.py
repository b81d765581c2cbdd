"""Matching the cache to this run's window and groups."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from pipeline.engine.incremental.file_cache import FileCache
from pipeline.engine.incremental.index import Index, packed, unpacked
from pipeline.engine.opening import no_rows_selected
from pipeline.engine.task_runner import TaskRunner
from pipeline.kde.compiled.arrays import Ints
from pipeline.sources.dataset import Dataset, pieces_of
from pipeline.sources.groups import MAX_GROUPS, Groups, KeyColumn, merge_counts
from pipeline.sources.partition import Partition
from pipeline.sources.reader import Reader
from pipeline.sources.time.clock import Window


def open_cache(index: Index, dataset: Dataset, runner: TaskRunner) -> FileCache:
    """Also finds the dataset's groups."""
    reader, filled = dataset.reader, [each for each in dataset.partitions if each.rows]
    for partition in dataset.partitions:
        record = index.files[partition.file.path]
        part = _part_within(partition, reader.wanted.window)
        if record.get("part") != part or not partition.rows:
            record.pop("counts", None)
            record.update(part=part, blobs={})
    if not reader.key_types:
        return FileCache(index, filled, reader, runner, np.zeros(1, np.int64))
    lasting, read = _number_groups(index, filled, reader, runner)
    return FileCache(index, filled, reader, runner, lasting, read=read)


def _part_within(partition: Partition, window: Window | None) -> list[int] | None:
    """What was kept of a file holds while this stays the same. None is the whole file."""
    spans = list(filter(None, partition.spans))
    if window is None:
        return None
    if not spans:
        return [window.start, window.end]
    first, last = min(span[0] for span in spans), max(span[1] for span in spans) + 1
    return (
        None
        if window.start <= first and last <= window.end
        else [max(first, window.start), min(last, window.end)]
    )


def _count_each(reader: Reader, partitions: Sequence[Partition]) -> list[pa.Table]:
    return [reader.count_groups(pieces_of([partition])) for partition in partitions]


def _stored_keys(index: Index, reader: Reader) -> pa.Table:
    schema = pa.schema([(str(k), kind) for k, kind in enumerate(reader.key_types)])
    if index.keys:
        keys = pa.ipc.open_stream(unpacked(index.keys)).read_all()
        if keys.schema == schema and len(keys) < 4 * MAX_GROUPS:
            return keys
    index.reductions.clear()
    for record in index.files.values():
        record.pop("counts", None)
        record["blobs"] = {}
    return schema.empty_table()


def _numbers(groups: Groups, keys: pa.Table) -> Ints:
    return groups.number(
        [KeyColumn(own.combine_chunks(), np.arange(len(keys))) for own in keys.columns]
    )


def _number_groups(
    index: Index, partitions: Sequence[Partition], reader: Reader, runner: TaskRunner
) -> tuple[Ints, set[str]]:
    keys = _stored_keys(index, reader)
    new = [each for each in partitions if "counts" not in index.files[each.file.path]]
    lots = [new[k : k + 16] for k in range(0, len(new), 16)]
    found = runner.each("Table groups", partial(_count_each, reader), lots)
    rows = np.zeros(len(keys), np.int64)
    for partition in partitions:
        if counts := index.files[partition.file.path].get("counts"):
            numbers, own = np.frombuffer(unpacked(counts), np.int64).reshape(2, -1)
            rows[numbers] += own
    counted = merge_counts(keys.append_column("rows", pa.array(rows)).filter(rows > 0), *found)
    if not len(counted):
        raise no_rows_selected(reader.wanted)
    reader.groups = groups = Groups(counted)

    lasting, known = np.full(len(counted), -1), _numbers(groups, keys)
    lasting[known[known >= 0]] = np.flatnonzero(known >= 0)
    (unseen,) = (lasting < 0).nonzero()
    lasting[unseen] = len(keys) + np.arange(len(unseen))
    keys = pa.concat_tables(
        [keys, pa.table([own.take(unseen) for own in groups.keys], schema=keys.schema)]
    )
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), keys.schema) as stream:
        stream.write_table(keys.combine_chunks())
    index.keys = packed(sink.getvalue())
    for partition, table in zip(new, found, strict=True):
        numbers = lasting[_numbers(groups, table.drop_columns("rows"))]
        held = np.packbits(np.bincount(numbers, minlength=1) > 0, bitorder="little")
        index.files[partition.file.path].update(
            counts=packed(np.array([numbers, table["rows"].to_numpy()])),
            groups=f"{int.from_bytes(held.tobytes(), 'little'):x}",
        )
    return lasting, {each.file.path for each in new}
