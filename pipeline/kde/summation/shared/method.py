"""What every method is: a reduction onto an array, and the jobs that turn it into cell values."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, aligned_zeros
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Job, Reduction
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import padded_line
from pipeline.kde.summation.shared.costs import PER_NUMBER_HELD, TIP
from pipeline.kde.summation.shared.far_rows import distances_to_grid, within_margin
from pipeline.kde.summation.shared.patches import by_patch

_CELLS_PER_PATCH = 512
_CELLS_AT_A_TIME = 1 << 16


class Offer(NamedTuple):
    """What a method would charge to meet the tolerance."""

    cost: Floats  # Nanoseconds per group, and infinite where it cannot serve.
    methods: Callable[[Flags], list["Method"]]  # Makes them, for the groups that take the offer.


class Method(Reduction[Floats]):
    """Sums the groups that `chosen` marks. The planner knows those listed in its `METHODS`."""

    name: str
    chosen: Flags
    size: int
    near_only = far_only = False  # Of a heavy tail's rows, by their distance from the grid.

    @classmethod
    def offers(cls, problem: Problem, to_beat: Floats) -> Iterator[Offer]:
        """Yield its offers, if it has any. It need not look far for one that costs more."""
        return iter(())

    @abstractmethod
    def scan_cost(self, problem: Problem) -> Floats:
        """Return, per group, the part of its cost that goes on adding the rows."""

    def start(self) -> Floats:
        return aligned_zeros(self.size)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    @abstractmethod
    def serves(self, problem: Problem) -> bool:
        """Whether the state, though gathered for another problem, meets this one's tolerance."""

    @abstractmethod
    def jobs(self, state: Floats, problem: Problem, values: Floats) -> Iterator[Job]:
        """Jobs that add the weighted kernel sums to `values`, each to cells of its own."""

    @abstractmethod
    def describe(self) -> dict[str, object]:
        """For the manifest."""


class Stamp(Method):
    """Adds each point's kernel straight to the cells it reaches. The cheapest method where the
    kernel covers few cells or the rows are few."""

    name = "stamp"
    padded = False  # Whether the state's lines have the length that `padded_line` gives.

    def __init__(self, problem: Problem, chosen: Flags) -> None:
        self.problem, self.chosen = problem, chosen
        self.slots, (self.groups,) = chosen.cumsum() * chosen - 1, chosen.nonzero()
        *outer, last = problem.grid.size
        line = padded_line(last) if self.padded else last
        self.size = len(self.groups) * math.prod(outer) * line

    @classmethod
    @abstractmethod
    def row_cost(cls, problem: Problem) -> Floats:
        """Return, per group, the cost of stamping one row."""

    @classmethod
    def whole_cost(cls, problem: Problem) -> Floats:
        return np.asarray(
            problem.rows * cls.row_cost(problem) + problem.grid.cells * PER_NUMBER_HELD
        )

    def scan_cost(self, problem: Problem) -> Floats:
        if self.near_only or self.far_only:
            return np.asarray(problem.rows * (TIP if self.near_only else 0.0))
        return self.whole_cost(problem)

    def add(self, state: Floats, points: Points) -> None:
        lows, highs = self.problem.coordinates.ends
        self.stamp(
            state, by_patch(points, lows, highs, self.problem.grid.cells // _CELLS_PER_PATCH)
        )

    def further(self, points: Points) -> Floats | None:
        further = distances_to_grid(points, self.problem)
        if further is None or not self.far_only:
            return further
        return np.where(within_margin(points, self.problem), -1.0, further)

    def for_far_rows(self) -> Self:
        """Those that the `near_only` methods leave."""
        self.name, self.far_only = "far stamp", True
        return self

    @abstractmethod
    def stamp(self, state: Floats, points: Points) -> None: ...

    def serves(self, problem: Problem) -> bool:
        return self.problem.stamps_alike(problem)

    def jobs(self, state: Floats, problem: Problem, values: Floats) -> Iterator[Job]:
        """The state holds each cell's mass, or centre values with the kernel's peak at 1."""

        def add_all() -> None:
            masses = np.exp(problem.smoothing.log_mass).reshape(-1, *[1] * len(problem.grid.size))
            sums, at_a_time = self.shaped(state), _CELLS_AT_A_TIME // problem.grid.cells + 1
            for first in range(0, len(self.groups), at_a_time):
                groups = self.groups[first : first + at_a_time]
                # A list of groups makes a copy, which for one group is worth avoiding.
                own = groups if len(groups) > 1 else slice(groups[0], groups[0] + 1)
                divisors = problem.grid.cell_volumes() if problem.cell_means else masses[own]
                values[own] += sums[first : first + at_a_time] / divisors

        yield add_all

    def shaped(self, state: Floats) -> Floats:
        """By chosen group, and then by the grid's axes."""
        *outer, last = self.problem.grid.size
        return state.reshape(len(self.groups), *outer, -1)[..., :last]

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "groups": len(self.groups)}
