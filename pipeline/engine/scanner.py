"""Scans on Dask: a task for each stretch of rows."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from pipeline.engine.task_runner import TaskRunner
from pipeline.engine.thread_pool import stop_if_abandoned
from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.points import BATCH_ROWS, Points, joined
from pipeline.kde.core.reduction import Reduction, Scanner, State, spare_tasks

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

# Yields one stretch's rows, and counts those that it drops by reason.
ReadStretch = Callable[[Any, Counter[str]], Iterator[Points]]


class Rows(Protocol):
    """Parquet files, or arrays in memory."""

    @property
    def rows(self) -> int: ...

    @property
    def group_rows(self) -> Ints: ...

    @property
    def read(self) -> ReadStretch: ...

    def split(self, rows_per_task: int) -> Sequence[Any]: ...


def rows_per_task(rows: int, numbers_held: int = 0) -> int:
    even = min(max(rows // _TASKS, _LEAST_ROWS), _MOST_ROWS)
    longer = (min(each * numbers_held, rows // tasks) for each, tasks in _ROWS_PER_NUMBER_HELD)
    return max(even, *longer)


@dataclass(frozen=True)
class _Scanned:
    """By each reduction's place in the list: the reduction, its state, and the rows dropped."""

    parts: dict[int, tuple[Reduction[Any], Any, Counter[str]]]

    def merge(self, other: "_Scanned") -> "_Scanned":
        parts = self.parts | other.parts
        for place in self.parts.keys() & other.parts.keys():
            (reduction, first, dropped), (_, second, more) = self.parts[place], other.parts[place]
            parts[place] = reduction, reduction.merge(first, second), dropped + more
        return _Scanned(parts)


@dataclass(frozen=True)
class _Lot:
    place: int
    reduction: Reduction[Any]
    stretch: Any
    # A stretch that cannot be split is read by several tasks, and each takes its share.
    share: int
    shares: int
    by_batch: bool

    def own(self, batches: Iterator[Points]) -> Iterator[Points]:
        for number, points in enumerate(batches):
            if not self.by_batch:
                cuts = (points.starts[-1] * (self.share + k) // self.shares for k in (0, 1))
                yield points.between(*map(int, cuts))
            elif number % self.shares == self.share:
                yield points


def tasks_for(reduction: Reduction[Any], rows: int) -> int:
    """Rows too few to fill the cores with tasks of their own can still take long."""
    worthwhile = reduction.cost / (_LEAST_COST + _PER_NUMBER_MERGED * reduction.size)
    most = min(spare_tasks(rows), worthwhile, rows / 1000, _MOST_NUMBERS / (reduction.size + 1))
    return 1 << max(int(most), 1).bit_length() - 1


def _scan_lot(read: ReadStretch, lot: _Lot) -> _Scanned:
    state, dropped = lot.reduction.start(), Counter[str]()
    batches = lot.own(read(lot.stretch, dropped))
    for points in joined(batches) if lot.reduction.long_batches else batches:
        stop_if_abandoned()
        lot.reduction.add(state, points)
    dropped = Counter() if lot.share else dropped
    return _Scanned({lot.place: (lot.reduction, lot.reduction.close(state), dropped)})


def nothing_left(dropped: Counter[str]) -> DataError:
    reasons = ", ".join(f"{count:,} {why.replace('_', ' ')}" for why, count in (+dropped).items())
    return DataError(f"No rows are left: all {dropped.total():,} were dropped ({reasons}).")


def _run_all(jobs: Sequence[Callable[[], None]]) -> list[None]:
    return [job() for job in jobs]


class DaskScanner(Scanner):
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
        stretches = source.split(min(rows_per_task(rows, reductions[0].size), -(-rows // tasks)))
        rereadings = reductions[0].cost / rows / _PER_ROW_REREAD
        shares = 1 << max(int(min(tasks / len(stretches), rereadings)), 1).bit_length() - 1
        by_batch = shares == 1 or rows / len(stretches) / shares > 0.9 * BATCH_ROWS
        lots = [
            _Lot(place, each, stretch, share, shares, by_batch)
            for place, each in enumerate(reductions)
            for stretch in stretches
            for share in range(shares)
        ]
        parts = self.runner.fold(label, partial(_scan_lot, source.read), lots, _Scanned.merge).parts
        self.scans, self.dropped = self.scans + len(reductions), parts[0][2]
        if self.dropped.total() == source.rows:
            raise nothing_left(self.dropped)
        return [parts[place][1] for place in range(len(reductions))]

    def run(self, label: str, jobs: Sequence[Callable[[], None]]) -> None:
        if lots := [jobs[k::_TASKS] for k in range(min(_TASKS, len(jobs)))]:
            self.runner.fold(label, _run_all, lots, list.__add__, locally=True)
