"""Define what an estimator must supply for its grid to be summed, whole or in tiles."""

from abc import abstractmethod
from typing import Any, Protocol

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import JobRunner, Reduction
from pipeline.kde.spaces.grid import Window


class GridSums(Reduction[Any]):
    """This reduction sums rows onto the cells of one window."""

    reason: str  # Why it sums in the way that it does.

    @abstractmethod
    def state_in(self, numbers: Floats) -> Any:
        """Return a state that lives in one flat array of `size` numbers."""

    @abstractmethod
    def finish(self, state: Any, runner: JobRunner) -> Floats:
        """Return the weight per unit of volume, by estimate and then by the grid's axes."""

    @abstractmethod
    def describe(self) -> list[dict[str, object]]:
        """Return the manifest's account of each method that it uses, with its `name`."""


class Summand(Protocol):
    """A summand is what each row adds to the grid: a kernel, or a count in one bin."""

    @property
    def reach_in_cells(self) -> Floats:
        """This is how far a row's contribution typically extends along each axis."""

    def spans(self, points: Points) -> list[tuple[Floats, Floats]]:
        """Return, per axis, the lowest and the highest place that each row adds anything to."""

    def sums(self, window: Window, groups: Ints, rows: Ints) -> GridSums:
        """Return the cheapest sums of some groups that have about so many rows each."""

    def direct_sums(self, window: Window) -> GridSums:
        """Return sums of all groups that take each row singly, to check others by."""
