"""Scans as Dask graphs: a task for each stretch of row groups, merged pairwise."""

import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import Task, TaskRef

from pipeline.config import Input
from pipeline.engine.executors import Executor
from pipeline.errors import DataError
from pipeline.kde.arrays import Ints
from pipeline.kde.reduction import Reduction, State
from pipeline.progress import Progress
from pipeline.sources.dataset import Piece, Reader, check_partitions, number_columns, split
from pipeline.sources.groups import Groups, merge_counts
from pipeline.sources.listing import DataFile, Listing
from pipeline.sources.parquet import Partition, read_footer
from pipeline.sources.reading import Reading

Value = TypeVar("Value")

# The split depends on the input alone, never on the workers, so sums always add in one order.
_TASKS = 64  # Enough to keep a large machine busy, unless that makes tasks too short or too long.
_LEAST_ROWS, _MOST_ROWS = 1 << 20, 1 << 25
_ROWS_PER_NUMBER_HELD = (
    6  # Clearing and merging a task's state should cost far less than filling it.
)
_FOOTERS_PER_TASK = 64


def _scan_task(
    reader: Reader, reduction: Reduction[State], pieces: Sequence[Piece]
) -> tuple[State, Counter[str]]:
    state, dropped = reduction.start(), Counter[str]()
    for points in reader.points(pieces, dropped):
        reduction.add(state, points)
    return state, dropped


def _merge_scans(
    reduction: Reduction[State],
    first: tuple[State, Counter[str]],
    second: tuple[State, Counter[str]],
) -> tuple[State, Counter[str]]:
    return reduction.merge(first[0], second[0]), first[1] + second[1]


def _read_footers(wanted: Sequence[str], files: Sequence[DataFile]) -> list[Partition]:
    return [read_footer(file, wanted) for file in files]


def _run_all(jobs: Sequence[Callable[[], None]]) -> list[None]:
    return [job() for job in jobs]


class DaskScanner:
    """Reads the footers and finds the groups when made."""

    def __init__(
        self,
        listing: Listing,
        source: Input,
        executors: tuple[Executor, Executor],
        progress: Progress,
    ) -> None:
        self._workers, self._local = executors
        self._progress = progress
        self._ignored, files = listing.ignored, listing.files
        self.scans = 0
        self.dropped: Counter[str] = Counter()

        read = partial(_read_footers, number_columns(source) + source.group_by)
        lots = [files[k : k + _FOOTERS_PER_TASK] for k in range(0, len(files), _FOOTERS_PER_TASK)]
        self.partitions = self._fold(self._workers, "Reading footers", read, lots, list.__add__)
        check_partitions(self.partitions, source)
        self.rows = sum(sum(partition.row_groups) for partition in self.partitions)
        self._reader = reader = Reader(self.partitions, source)
        if source.group_by:
            counts = self._fold(
                self._workers, "Listing groups", reader.count_groups, self._tasks(0), merge_counts
            )
            if not len(counts):
                raise DataError("No rows are left: no file has all of the needed columns.")
            reader.groups = Groups(counts)

    def reading(self) -> Reading:
        keys = self._reader.groups.keys if self._reader.groups else []
        return Reading(self.partitions, self._ignored, keys, self.rows, +self.dropped, self.scans)

    @property
    def group_rows(self) -> Ints:
        return self._reader.groups.rows if self._reader.groups else np.array([self.rows])

    def scan(self, label: str, reduction: Reduction[State]) -> State:
        task, merge = partial(_scan_task, self._reader, reduction), partial(_merge_scans, reduction)
        state: State
        state, self.dropped = self._fold(
            self._workers, label, task, self._tasks(reduction.size), merge
        )
        self.scans += 1
        if self.dropped.total() == self.rows:
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in (+self.dropped).items())
            raise DataError(f"No rows are left: all {self.rows:,} were dropped ({reasons}).")
        return state

    def run(self, label: str, jobs: Sequence[Callable[[], None]]) -> None:
        if lots := [jobs[k::_TASKS] for k in range(min(_TASKS, len(jobs)))]:
            self._fold(self._local, label, _run_all, lots, list.__add__)

    def _tasks(self, numbers_held: int) -> list[list[Piece]]:
        rows = min(max(self.rows // _TASKS, _LEAST_ROWS), _MOST_ROWS)
        rows = max(rows, min(_ROWS_PER_NUMBER_HELD * numbers_held, self.rows // 2))
        return split(self.partitions, rows)

    def _fold(
        self,
        executor: Executor,
        label: str,
        work: Callable[[Any], Value],
        lots: Sequence[Any],
        merge: Callable[[Value, Value], Value],
    ) -> Value:
        """Merging in a fixed tree of pairs holds only a few states at a time."""
        token = uuid.uuid4().hex
        level = leaves = [f"chunk-{token}-{k:08d}" for k in range(len(lots))]
        graph = {key: Task(key, work, lot) for key, lot in zip(leaves, lots, strict=True)}
        while len(level) > 1:
            merged = []
            for first, second in zip(level[::2], level[1::2], strict=False):
                key = f"merge-{token}-{len(graph):08d}"
                graph[key] = Task(key, merge, TaskRef(first), TaskRef(second))
                merged.append(key)
            level = merged + level[2 * len(merged) :]
        with self._progress.step(label, len(leaves)) as advance:
            result: Value = executor.compute(graph, level[0], leaves, advance)
        return result
