"""The seam between the maths and whatever holds the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from pipeline.kde.arrays import Ints
from pipeline.kde.points import Points

State = TypeVar("State")


class Reduction(Protocol[State]):
    """Folds batches of rows into a state that does not grow with them.

    It may also have `close(state)`, which gives the state to merge once a task's rows are added,
    a `cost`: about how many nanoseconds all the rows will take, if that may be long, and
    `long_batches`: true if it has much to do for each batch, however short.
    """

    @property
    def size(self) -> int:
        """Roughly how many numbers a state holds; large states call for fewer, longer tasks."""

    def start(self) -> State: ...

    def add(self, state: State, points: Points) -> None: ...

    def merge(self, first: State, second: State) -> State:
        """Both together. Neither is changed, since a task may run again after a worker dies."""


class Scanner(Protocol):
    """Runs reductions over all rows, and other work beside them."""

    @property
    def group_rows(self) -> Ints:
        """Each group's rows before any are dropped."""

    def scan(self, label: str, reduction: Reduction[State]) -> State: ...

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        """Each in tasks of its own, all at once."""

    def run(self, label: str, jobs: Sequence[Callable[[], None]]) -> None:
        """Run jobs that share this process's memory, in any order. With no label, they are not
        reported."""


class Together:
    """Several reductions in one scan; the state is the list of theirs."""

    def __init__(self, *parts: Reduction[Any]) -> None:
        self.parts = parts
        self.cost = float(sum(getattr(part, "cost", 0.0) for part in parts))
        self.long_batches = any(getattr(part, "long_batches", False) for part in parts)

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    def start(self) -> list[Any]:
        return [part.start() for part in self.parts]

    def add(self, state: list[Any], points: Points) -> None:
        for part, own in zip(self.parts, state, strict=True):
            part.add(own, points)

    def merge(self, first: list[Any], second: list[Any]) -> list[Any]:
        return [part.merge(a, b) for part, a, b in zip(self.parts, first, second, strict=True)]


class Viewed(Together):
    """Reductions that see each batch through a change of columns or groups."""

    def __init__(self, view: Callable[[Points], Points], *parts: Reduction[Any]) -> None:
        super().__init__(*parts)
        self.view = view

    def add(self, state: list[Any], points: Points) -> None:
        super().add(state, self.view(points))


def spare_tasks(rows: int) -> int:
    """Among how many tasks to share heavy work, where the rows alone make too few for the cores."""
    return 8 // (rows // (1 << 20) + 1)


@dataclass(frozen=True)
class ViewedScanner:
    """Another scanner's rows, through a change of columns."""

    source: Scanner
    view: Callable[[Points], Points]

    @property
    def group_rows(self) -> Ints:
        return self.source.group_rows

    def scan(self, label: str, reduction: Reduction[State]) -> State:
        return self.scan_each(label, [reduction])[0]

    def scan_each(self, label: str, reductions: Sequence[Reduction[State]]) -> list[State]:
        views = [Viewed(self.view, reduction) for reduction in reductions]
        return [state for (state,) in self.source.scan_each(label, views)]

    def run(self, label: str, jobs: Sequence[Callable[[], None]]) -> None:
        self.source.run(label, jobs)


@dataclass(frozen=True)
class PooledScanner(ViewedScanner):
    """All rows of another scanner as one group."""

    view: Callable[[Points], Points] = Points.pooled

    @property
    def group_rows(self) -> Ints:
        return self.source.group_rows.sum(keepdims=True)
