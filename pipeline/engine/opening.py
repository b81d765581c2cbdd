"""Inspect a table's files and find its groups, on the workers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from pipeline.config import Config
from pipeline.config.reference_systems import checked_crs
from pipeline.engine.scanner import rows_per_task
from pipeline.engine.task_runner import TaskRunner, starts_of
from pipeline.errors import DataError, NoRowsError
from pipeline.sources.crs import space_of
from pipeline.sources.dataset import CACHED_BYTES, Dataset, check_partitions
from pipeline.sources.groups import Groups, merge_counts, with_text_alike
from pipeline.sources.partition import Partition
from pipeline.sources.polygons.job_polygons import JobPolygons
from pipeline.sources.reader import Reader
from pipeline.sources.readers.dispatch import inspect_all, with_derived
from pipeline.sources.selection.selection import Selection
from pipeline.sources.tables.files import DataFile, Table

_FOOTERS_PER_TASK = 256
_FOOTER_BYTES_SENT = 1 << 23  # Each scan's graph carries them.


def inspect_files(
    files: Sequence[DataFile],
    selection: Selection,
    runner: TaskRunner,
    known: Mapping[str, Partition] = {},
) -> list[Partition]:
    """Return a partition for each file. Those that are `known`, by path, are not opened."""
    new = [file for file in files if file.path not in known]
    spooled = any(file.spool for file in new)
    if any(file.is_csv or ("://" in file.path and not spooled) for file in new):
        per_task = min(len(new) // 64 + 1, _FOOTERS_PER_TASK)
    else:
        per_task = _FOOTERS_PER_TASK // 2 if spooled else _FOOTERS_PER_TASK
    # This process's memory is shared out by the files' sizes. Workers send back only footers.
    budget = CACHED_BYTES
    if runner.workers is not runner.local:
        budget = 0 if any(file.is_csv for file in new) else _FOOTER_BYTES_SENT
    work = partial(inspect_all, selection, budget / (sum(file.entry.size for file in new) or 1))
    chunks = [new[k : k + per_task] for k in range(0, len(new), per_task)]
    starts = starts_of([sum(file.entry.size for file in chunk) for chunk in chunks])
    inspected = runner.fold("Reading footers", work, chunks, list.__add__, starts) if new else []
    known = {path: with_derived(partition, selection) for path, partition in known.items()}
    by_path = {**known, **{partition.file.path: partition for partition in inspected}}
    return [by_path[file.path] for file in files]


def open_dataset(
    table: Table,
    partitions: Sequence[Partition],
    config: Config,
    selection: Selection,
    polygons: JobPolygons,
) -> tuple[Dataset, Config]:
    """Return the rows in the window, and the config with its space and its region resolved."""
    source, whole = config.input, sum(sum(partition.row_groups) for partition in partitions)
    partitions = with_text_alike(list(map(selection.within_window, partitions)), selection.keys)
    check_partitions(partitions, selection)
    if not (rows := sum(partition.rows for partition in partitions)):
        if not (partitions or selection.conditions or selection.window):
            raise NoRowsError("The table has no rows.")
        if whole or not partitions:
            raise no_rows_selected(selection)
        raise NoRowsError(f"The input has no rows: its {len(partitions)} file(s) are empty.")
    if source.crs:
        checked_crs(source.crs)
    if source.geometry:
        config = config.in_space(*space_of(partitions, source.geometry, source.crs))
    config = polygons.placed_in(config)
    selection = replace(selection, source=config.input)
    reader = Reader(partitions, selection, config.estimate)
    return Dataset(table, partitions, reader, rows_per_task(rows)), config


def no_rows_selected(selection: Selection) -> DataError:
    causes = ["pass input.filter"] if selection.conditions else []
    if selection.window:
        ends = selection.window.describe(selection.zone)
        causes.append(f"lie in the window from {ends['start']} to {ends['as_of']}")
    return NoRowsError(
        f"No rows are left: none {' and '.join(causes) or 'have the needed columns'}."
    )


def find_groups(dataset: Dataset, runner: TaskRunner) -> None:
    reader = dataset.reader
    if reader.key_types:
        blocks, starts = dataset.blocks, [dataset.start_of([block]) for block in dataset.blocks]
        counts = runner.fold("Listing groups", reader.count_groups, blocks, merge_counts, starts)
        if not len(counts):
            raise no_rows_selected(reader.selection)
        reader.groups = Groups(counts)
