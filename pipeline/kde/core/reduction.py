"""Define the interface between the maths and whatever holds the rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points, View

State = TypeVar("State")
Job = Callable[[], None]


class Reduction(ABC, Generic[State]):
    """A reduction folds batches of rows into a state that does not grow with them.

    Each task starts a state, adds its batches and closes it. The tasks' states are then merged.
    """

    size: int = 0  # About how many numbers a state holds. Large states call for fewer tasks.
    cost: float = 0.0  # About how many nanoseconds all rows will take, if that may be long.
    batches_joined: int = 1  # More, if it has much to do for each batch, however short.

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
    """Run several reductions in one scan. The state lists theirs, with None for a None."""

    def __init__(self, *reductions: Reduction[Any] | None, view: View | None = None) -> None:
        self._members, self.view = reductions, view
        given = [member for member in reductions if member]
        self.size = sum(member.size for member in given)
        self.cost = float(sum(member.cost for member in given))
        self.batches_joined = max((member.batches_joined for member in given), default=1)

    def start(self) -> list[Any]:
        return [member and member.start() for member in self._members]

    def add(self, state: list[Any], points: Points) -> None:
        points = self.view(points) if self.view else points
        for member, member_state in zip(self._members, state, strict=True):
            if member:
                member.add(member_state, points)

    def close(self, state: list[Any]) -> list[Any]:
        return [member and member.close(s) for member, s in zip(self._members, state, strict=True)]

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        triples = zip(self._members, first, second, strict=True)
        return [member and member.merge(a, b) for member, a, b in triples]


class JobRunner(Protocol):
    """A job runner does work that needs no scan of the rows."""

    def run(self, label: str, jobs: Sequence[Job]) -> None:
        """Run jobs that share this process's memory, in any order. The label may be empty."""


class SerialRunner(JobRunner):
    """Run jobs one after another, for work that is already one task's share."""

    def run(self, label: str, jobs: Sequence[Job]) -> None:
        for job in jobs:
            job()


class Pilot(NamedTuple):
    """A pilot holds a few stretches of the rows, read before any scan."""

    stretches: list[Points]
    share: float  # Of all rows.
    low: Floats  # Per column: no row is expected below this, or above `high`.
    high: Floats


class Scanner(JobRunner, Protocol):
    """A scanner runs reductions over all rows. The user sees the labels as progress."""

    @property
    def group_rows(self) -> Ints:
        """This counts the rows of each group, before any are dropped."""

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        """Run each reduction in tasks of its own, all at once."""

    def scan(self, label: str, reduction: Reduction[State]) -> State:
        return self.scan_each(label, [reduction])[0]

    def pilot(self) -> Pilot | None:
        """Return a pilot, if a scan is dear enough for one to pay."""
        return None


def spare_tasks(rows: int) -> int:
    """Return how many tasks may share heavy work, where the rows alone make too few."""
    return 8 // (rows // (1 << 20) + 1)


@dataclass(frozen=True)
class ViewedScanner(Scanner):
    """Show another scanner's rows through a view."""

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
    """Show all rows of another scanner as one group."""

    view: View = Points.pooled

    @property
    def group_rows(self) -> Ints:
        return self.source.group_rows.sum(keepdims=True)
