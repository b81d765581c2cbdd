"""The seam between the maths and whatever holds the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.points import Points, View

State = TypeVar("State")
Job = Callable[[], None]


class Reduction(ABC, Generic[State]):
    """Folds batches of rows into a state that does not grow with them.

    Each task starts a state, adds its batches and closes it. The tasks' states are then merged.
    """

    size: int = 0  # About how many numbers a state holds. Large states call for fewer tasks.
    cost: float = 0.0  # About how many nanoseconds all rows will take, if that may be long.
    long_batches: bool = False  # Whether it has much to do for each batch, however short.

    @abstractmethod
    def start(self) -> State: ...

    @abstractmethod
    def add(self, state: State, points: Points) -> None: ...

    def close(self, state: State) -> State:
        return state

    @abstractmethod
    def merge(self, first: State, second: State) -> State:
        """Return a new state. Neither may change, since a task runs again if its worker dies."""


class Combined(Reduction[list[Any]]):
    """Several reductions in one scan. Its state is the list of theirs, with None for a None."""

    def __init__(self, *parts: Reduction[Any] | None, view: View | None = None) -> None:
        """With a `view`, the parts see each batch through it."""
        self.parts, self.view = parts, view
        given = [part for part in parts if part]
        self.size = sum(part.size for part in given)
        self.cost = float(sum(part.cost for part in given))
        self.long_batches = any(part.long_batches for part in given)

    def start(self) -> list[Any]:
        return [part and part.start() for part in self.parts]

    def add(self, state: list[Any], points: Points) -> None:
        points = self.view(points) if self.view else points
        for part, part_state in zip(self.parts, state, strict=True):
            if part:
                part.add(part_state, points)

    def close(self, state: list[Any]) -> list[Any]:
        return [part and part.close(s) for part, s in zip(self.parts, state, strict=True)]

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        triples = zip(self.parts, first, second, strict=True)
        return [part and part.merge(a, b) for part, a, b in triples]


class JobRunner(Protocol):
    def run(self, label: str, jobs: Sequence[Job]) -> None:
        """Run jobs that share this process's memory, in any order. The label may be empty."""


class InTurn(JobRunner):
    """Runs jobs one after another, for work that is already one task's share."""

    def run(self, label: str, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job()


class Scanner(JobRunner, Protocol):
    """Runs reductions over all rows. Labels are what the user sees as progress."""

    @property
    def group_rows(self) -> Ints:
        """The rows of each group, before any are dropped."""

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        """Run each reduction in tasks of its own, all at once."""

    def scan(self, label: str, reduction: Reduction[State]) -> State:
        return self.scan_each(label, [reduction])[0]


def spare_tasks(rows: int) -> int:
    """Return how many tasks may share heavy work, where the rows alone make too few."""
    return 8 // (rows // (1 << 20) + 1)


@dataclass(frozen=True)
class ViewedScanner(Scanner):
    """Shows another scanner's rows through a view."""

    source: Scanner
    view: View | None

    @property
    def group_rows(self) -> Ints:
        return self.source.group_rows

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        viewed = [Combined(reduction, view=self.view) for reduction in reductions]
        return [state for (state,) in self.source.scan_each(label, viewed)]

    def run(self, label: str, jobs: Sequence[Job]) -> None:
        self.source.run(label, jobs)


@dataclass(frozen=True)
class PooledScanner(ViewedScanner):
    """Shows all rows of another scanner as one group."""

    view: View = Points.pooled

    @property
    def group_rows(self) -> Ints:
        return self.source.group_rows.sum(keepdims=True)
