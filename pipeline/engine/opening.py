"""Looking into a table's files and finding its groups, on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from pipeline.config import Config
from pipeline.engine.scanner import rows_per_task
from pipeline.engine.task_runner import TaskRunner
from pipeline.errors import DataError
from pipeline.sources.crs import check_crs, space_of
from pipeline.sources.dataset import REMEMBERED_BYTES, Dataset, check_partitions
from pipeline.sources.groups import Groups, merge_counts, with_text_alike
from pipeline.sources.partition import Partition
from pipeline.sources.reader import Reader
from pipeline.sources.readers.dispatch import inspect
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile, Table

_FOOTERS_PER_TASK = 256


def _inspect_all(wanted: Selection, lot: Sequence[tuple[DataFile, float]]) -> list[Partition]:
    return [inspect(file, wanted, room) for file, room in lot]


def _with_room(files: Sequence[DataFile], runner: TaskRunner) -> list[tuple[DataFile, float]]:
    """Share out this process's memory by the files' sizes. Workers keep nothing."""
    room = REMEMBERED_BYTES if runner.workers is runner.local else 0
    whole = sum(file.entry.size for file in files) or 1
    return [(file, room * file.entry.size / whole) for file in files]


def inspect_files(
    files: Sequence[DataFile],
    wanted: Selection,
    runner: TaskRunner,
    known: Mapping[str, Partition] = {},
) -> list[Partition]:
    """Checked to hold the wanted columns. Those that are `known`, by path, are not opened."""
    new = [file for file in files if file.path not in known]
    slow = any(file.is_csv or "://" in file.path for file in new)
    each = min(len(new) // 64 + 1, _FOOTERS_PER_TASK) if slow else _FOOTERS_PER_TASK
    allowed = _with_room(new, runner)
    lots = [allowed[k : k + each] for k in range(0, len(new), each)]
    found = runner.each("Reading footers", partial(_inspect_all, wanted), lots)
    by_path = {**known, **{partition.file.path: partition for partition in found}}
    return [by_path[file.path] for file in files]


def open_dataset(
    table: Table, partitions: Sequence[Partition], config: Config, wanted: Selection
) -> tuple[Dataset, Config]:
    """The rows in the window, and the config with a geometry's space resolved."""
    source, whole = config.input, sum(sum(partition.row_groups) for partition in partitions)
    partitions = with_text_alike(list(map(wanted.within_window, partitions)), wanted.keys)
    check_partitions(partitions, wanted)
    if not (rows := sum(partition.rows for partition in partitions)):
        if whole or not partitions:
            raise no_rows_selected(wanted)
        raise DataError(f"The input has no rows: its {len(partitions)} file(s) are empty.")
    if source.crs:
        check_crs(source.crs)
    if source.geometry:
        config = config.in_space(*space_of(partitions, source.geometry, source.crs))
        wanted = replace(wanted, source=config.input)
    reader = Reader(partitions, wanted, config.estimate)
    return Dataset(table, partitions, reader, rows_per_task(rows)), config


def no_rows_selected(wanted: Selection) -> DataError:
    causes = ["pass input.filter"] * bool(wanted.conditions)
    if wanted.window:
        causes.append(
            "lie in the window from {start} to {as_of}".format(
                **wanted.window.describe(wanted.zone)
            )
        )
    return DataError(f"No rows are left: none {' and '.join(causes) or 'have the needed columns'}.")


def find_groups(dataset: Dataset, runner: TaskRunner) -> None:
    reader = dataset.reader
    if reader.key_types:
        counts = runner.fold("Table groups", reader.count_groups, dataset.blocks, merge_counts)
        if not len(counts):
            raise no_rows_selected(reader.wanted)
        reader.groups = Groups(counts)
