"""Run scans on Dask, with a task for each range of rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pipeline.engine.task_runner import TaskRunner
from pipeline.errors import DataError, NoRowsError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.points import BATCH_ROWS, Points, in_long_batches
from pipeline.kde.core.reduction import Pilot, Reduction, Scanner, State, spare_tasks
from pipeline.sources.dataset import PilotPlan
from pipeline.sources.rows import OUTSIDE_REGION
from pipeline.thread_pool import stop_if_abandoned

# The split depends on the input alone, never on the workers, so sums always add in one order.
_TASKS = 64  # Enough to keep a large machine busy, unless that makes tasks too short or too long.
_LEAST_ROWS, _MOST_ROWS = 1 << 20, 1 << 25
# Clearing and merging a state should cost far less than filling it, and so should sending it to
# another worker. Each has the fewest tasks that it may leave.
_ROWS_PER_NUMBER_HELD = ((6, 2), (64, 32))
# What heavy work must cost, in nanoseconds, to be worth another task; and to be worth reading
# again.
_LEAST_COST, _PER_NUMBER_MERGED, _PER_ROW_REREAD = 2e6, 10, 20
_MOST_NUMBERS = 1 << 25  # In all of those tasks' states.

# This yields one range's rows, and counts those that it drops by reason.
ReadRange = Callable[[Any, Counter[str]], Iterator[Points]]


class Rows(Protocol):
    """The rows come from files, or from arrays in memory."""

    @property
    def rows(self) -> int: ...

    @property
    def group_rows(self) -> Ints: ...

    @property
    def read(self) -> ReadRange: ...

    @property
    def pilot(self) -> PilotPlan | None: ...

    def split(self, rows_per_task: int) -> Sequence[Any]: ...

    def start_of(self, row_range: Any) -> float:
        """Return the share of the rows that come before a range."""


def rows_per_task(rows: int, numbers_held: int = 0) -> int:
    even = min(max(rows // _TASKS, _LEAST_ROWS), _MOST_ROWS)
    longer = (min(ratio * numbers_held, rows // tasks) for ratio, tasks in _ROWS_PER_NUMBER_HELD)
    return max(even, *longer)


# By each reduction's index in the list: the reduction, its state, and the rows dropped.
_Results = dict[int, tuple[Reduction[Any], Any, Counter[str]]]


def _merge_results(first: _Results, second: _Results) -> _Results:
    merged = first | second
    for index in first.keys() & second.keys():
        (reduction, state, dropped), (_, other_state, other_dropped) = first[index], second[index]
        merged[index] = reduction, reduction.merge(state, other_state), dropped + other_dropped
    return merged


@dataclass(frozen=True)
class _ScanTask:
    index: int
    reduction: Reduction[Any]
    row_range: Any
    # A range that cannot be split is read by several tasks, and each takes its share.
    share: int
    shares: int
    by_batch: bool

    def share_of(self, batches: Iterator[Points]) -> Iterator[Points]:
        for number, points in enumerate(batches):
            if not self.by_batch:
                cuts = (points.starts[-1] * (self.share + k) // self.shares for k in (0, 1))
                yield points.between(*map(int, cuts))
            elif number % self.shares == self.share:
                yield points


def tasks_for(reduction: Reduction[Any], rows: int) -> int:
    """Return how many tasks to use, since even a few rows can take long enough to share."""
    worthwhile = reduction.cost / (_LEAST_COST + _PER_NUMBER_MERGED * reduction.size)
    most = min(spare_tasks(rows), worthwhile, rows / 1000, _MOST_NUMBERS / (reduction.size + 1))
    return 1 << max(int(most), 1).bit_length() - 1


def _run_scan_task(read: ReadRange, task: _ScanTask) -> _Results:
    state, dropped = task.reduction.start(), Counter[str]()
    batches = task.share_of(read(task.row_range, dropped))
    for points in in_long_batches(batches, task.reduction.batches_joined):
        stop_if_abandoned()
        task.reduction.add(state, points)
    dropped = Counter() if task.share else dropped
    return {task.index: (task.reduction, task.reduction.close(state), dropped)}


def nothing_left(dropped: Counter[str]) -> DataError:
    reasons = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in (+dropped).items())
    advice = ""
    if dropped[OUTSIDE_REGION]:
        advice = (
            " The region holds no row. Check its reference system, and that the rows and the "
            "polygon both have x or the longitude first."
        )
    return NoRowsError(
        f"No rows are left: all {dropped.total():,} were dropped ({reasons}).{advice}"
    )


def _run_all(jobs: Sequence[Callable[[], None]]) -> list[None]:
    return [job() for job in jobs]


class DaskScanner(Scanner):
    """Run reductions over all rows as Dask tasks, and count the scans and the dropped rows."""

    def __init__(self, source: Rows, runner: TaskRunner) -> None:
        self.source, self.runner = source, runner
        self.scans = 0
        self.dropped: Counter[str] = Counter()

    @property
    def group_rows(self) -> Ints:
        return self.source.group_rows

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        source, rows = self.source, self.source.rows
        tasks = tasks_for(reductions[0], rows)
        ranges = source.split(min(rows_per_task(rows, reductions[0].size), -(-rows // tasks)))
        rereadings = reductions[0].cost / rows / _PER_ROW_REREAD
        shares = 1 << max(int(min(tasks / len(ranges), rereadings)), 1).bit_length() - 1
        by_batch = shares == 1 or rows / len(ranges) / shares > 0.9 * BATCH_ROWS
        scan_tasks = [
            _ScanTask(index, reduction, row_range, share, shares, by_batch)
            for index, reduction in enumerate(reductions)
            for row_range in ranges
            for share in range(shares)
        ]
        work = partial(_run_scan_task, source.read)
        starts = [source.start_of(task.row_range) for task in scan_tasks]
        results = self.runner.fold(label, work, scan_tasks, _merge_results, starts)
        self.scans, self.dropped = self.scans + len(reductions), results[0][2]
        if self.dropped.total() == source.rows:
            raise nothing_left(self.dropped)
        return [results[index][1] for index in range(len(reductions))]

    def pilot(self) -> Pilot | None:
        if (plan := self.source.pilot) is None:
            return None
        starts = [self.source.start_of([block]) for block in plan.blocks]
        stretches = self.runner.fold("Sampling rows", plan.read, plan.blocks, list.__add__, starts)
        return Pilot(stretches, plan.share, *plan.extremes(stretches)) if stretches else None

    def run(self, label: str, jobs: Sequence[Callable[[], None]]) -> None:
        if chunks := [jobs[k::_TASKS] for k in range(min(_TASKS, len(jobs)))]:
            self.runner.fold(label, _run_all, chunks, list.__add__, locally=True)
