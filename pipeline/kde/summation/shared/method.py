"""Define a summation method: a reduction onto an array, and jobs that turn it into cell values."""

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
from pipeline.kde.summation.shared.far_rows import extra_reaches, within_margin
from pipeline.kde.summation.shared.patches import by_patch

_CELLS_PER_PATCH = 512
_CELLS_AT_A_TIME = 1 << 16


class Offer(NamedTuple):
    """An offer says what a method would cost to meet the tolerance, and how to build it."""

    cost: Floats  # Nanoseconds per group, and infinite where it cannot serve.
    methods: Callable[[Flags], list["Method"]]  # Makes them, for the groups that take the offer.


class Method(Reduction[Floats]):
    """A method sums the groups flagged in `chosen`. The planner tries those in its `METHODS`."""

    name: str
    chosen: Flags
    near_only = far_only = False  # Whether it takes only a heavy tail's near, or far, rows.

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
        """Return whether a state gathered for another problem is accurate enough for this one."""

    @abstractmethod
    def jobs(self, state: Floats, problem: Problem, values: Floats) -> Iterator[Job]:
        """Yield jobs that add the weighted kernel sums to `values`, each to different cells."""

    @abstractmethod
    def describe(self) -> dict[str, object]:
        """Return the method's entry in the manifest."""


class Stamp(Method):
    """A stamp adds each row's kernel straight to the cells that it reaches. It is the cheapest
    method where the kernel covers few cells or the rows are few."""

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
    def total_cost(cls, problem: Problem) -> Floats:
        return problem.rows * cls.row_cost(problem) + problem.grid.cells * PER_NUMBER_HELD

    def scan_cost(self, problem: Problem) -> Floats:
        if self.near_only or self.far_only:
            return np.asarray(problem.rows * (TIP if self.near_only else 0.0))
        return self.total_cost(problem)

    def add(self, state: Floats, points: Points) -> None:
        lows, highs = self.problem.coordinates.ends
        patches = self.problem.grid.cells // _CELLS_PER_PATCH
        self.stamp(state, by_patch(points, lows, highs, patches))

    def extra_reach(self, points: Points) -> Floats | None:
        extra_reach = extra_reaches(points, self.problem)
        if extra_reach is None or not self.far_only:
            return extra_reach
        return np.where(within_margin(points, self.problem), -1.0, extra_reach)

    def for_far_rows(self) -> Self:
        """Restrict the stamp to the rows that the `near_only` methods leave out."""
        self.name, self.far_only = "far stamp", True
        return self

    @abstractmethod
    def stamp(self, state: Floats, points: Points) -> None: ...

    def serves(self, problem: Problem) -> bool:
        return self.problem.has_same_stamps(problem)

    def jobs(self, state: Floats, problem: Problem, values: Floats) -> Iterator[Job]:
        """Yield a job that scales the state, which holds masses, or values of kernels of peak 1."""

        def add_all() -> None:
            masses = np.exp(problem.smoothing.log_mass).reshape(-1, *[1] * len(problem.grid.size))
            sums, at_a_time = self.shaped(state), _CELLS_AT_A_TIME // problem.grid.cells + 1
            for first in range(0, len(self.groups), at_a_time):
                groups = self.groups[first : first + at_a_time]
                # A list of groups makes a copy, which for one group is worth avoiding.
                index = groups if len(groups) > 1 else slice(groups[0], groups[0] + 1)
                divisors = problem.grid.cell_volumes() if problem.cell_means else masses[index]
                values[index] += sums[first : first + at_a_time] / divisors

        yield add_all

    def shaped(self, state: Floats) -> Floats:
        """Return a view of the state by chosen group, and then by the grid's axes."""
        *outer, last = self.problem.grid.size
        return state.reshape(len(self.groups), *outer, -1)[..., :last]

    def describe(self) -> dict[str, object]:
        return {"name": self.name, "groups": len(self.groups)}
