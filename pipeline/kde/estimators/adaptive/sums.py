"""Sum each class of bandwidth by its own plan, and add the classes up."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pipeline.kde.bandwidth.local.classes import LocalBandwidths
from pipeline.kde.compiled.arrays import Floats, Ints, aligned_zeros
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import JobRunner
from pipeline.kde.estimators.kernel_sums import direct_problem
from pipeline.kde.fields.summand import GridSums
from pipeline.kde.spaces.grid import Window
from pipeline.kde.summation.plan import Plan
from pipeline.kde.summation.planner import direct_plan, make_plan
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.method import Stamp

_NUMBERS_IN_A_SCAN = 15_000_000  # That a task may hold, unless one plan alone takes more.
# Each class gets but a part of the batches that are joined, and splitting them takes copies.
_FEWEST_JOINED, _MOST_JOINED = 2, 16


def in_scans(sizes: Sequence[int]) -> Iterator[slice]:
    """Cut a list of reductions of these sizes into runs that can each share a scan."""
    first = held = 0
    for k, size in enumerate(sizes):
        if held and size and held + size > _NUMBERS_IN_A_SCAN:
            yield slice(first, k)
            first, held = k, 0
        held += size
    if sizes:
        yield slice(first, len(sizes))


def _stamp_alike(first: Plan, second: Plan) -> bool:
    """Return whether two plans only stamp, and lay their sums out in the same way."""
    (a, *others), (b, *more) = first.methods, second.methods
    if others or more or not (isinstance(a, Stamp) and isinstance(b, Stamp)):
        return False
    plain = type(a).jobs is Stamp.jobs and type(b).jobs is Stamp.jobs
    plain = plain and a.problem.cell_means == b.problem.cell_means
    return plain and (a.padded, a.size) == (b.padded, b.size) and bool((a.chosen == b.chosen).all())


class ClassSums(GridSums):
    """The classes follow each other. A run of them that only stamp adds to the first one's sums."""

    reason = "Each class of bandwidth takes its own cheapest method."

    def __init__(
        self, local: LocalBandwidths, problems: Mapping[int, Problem], plans: Mapping[int, Plan]
    ) -> None:
        self.local, self.problems, self.plans = local, problems, plans
        self.numbers = range(min(plans), max(plans) + 1)
        self.owners = {self.numbers[0]: self.numbers[0]}  # The class whose sums each one adds to.
        for before, number in itertools.pairwise(self.numbers):
            alike = _stamp_alike(plans[before], plans[number])
            self.owners[number] = self.owners[before] if alike else number
        self.sizes = [plans[k].size * (self.owners[k] == k) for k in self.numbers]
        self.size, self.cost = sum(self.sizes), sum(plan.cost for plan in plans.values())
        self.batches_joined = min(
            max(_FEWEST_JOINED, *(plan.batches_joined for plan in plans.values())), _MOST_JOINED
        )

    def in_scans(self) -> Iterator["ClassSums"]:
        for run in in_scans(self.sizes):
            yield ClassSums(
                self.local, self.problems, {k: self.plans[k] for k in self.numbers[run]}
            )

    def start(self) -> Floats:
        return aligned_zeros(self.size)

    def state_in(self, numbers: Floats) -> Floats:
        return numbers

    def _sums_of(self, number: int, state: Floats) -> list[Floats]:
        owner = self.owners[number]
        sizes = [method.size for method in self.plans[owner].methods]
        return np.split(state[sum(self.sizes[: owner - self.numbers[0]]) :], np.cumsum(sizes))[:-1]

    def add(self, state: Floats, points: Points) -> None:
        for number, rows in self.local.split(points, self.numbers):
            problem, owner = self.problems[number], self.problems[self.owners[number]]
            if owner is not problem and not problem.cell_means:  # Stamps have a peak of 1.
                factors = np.exp(owner.smoothing.log_mass - problem.smoothing.log_mass)
                rows = rows.with_weights(rows.weights * rows.per_row(factors))
            self.plans[number].add(self._sums_of(number, state), rows)

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    def finish(self, state: Floats, runner: JobRunner, values: Floats | None = None) -> Floats:
        """Return the sums, or add them to `values`."""
        for k in dict.fromkeys(self.owners.values()):
            values = self.plans[k].finish(self._sums_of(k, state), self.problems[k], runner, values)
        assert values is not None
        return values

    def describe(self) -> list[dict[str, object]]:
        names = Counter(method.name for plan in self.plans.values() for method in plan.methods)
        return [{"name": name, "classes": count} for name, count in names.items()]


@dataclass(frozen=True)
class AdaptiveSummand:
    """Each row adds the kernels of its two classes."""

    local: LocalBandwidths
    problems: Mapping[int, Problem]  # By class, from the widest.

    @property
    def _widest(self) -> Problem:
        return self.problems[min(self.problems)]

    @property
    def reach_in_cells(self) -> Floats:
        widest = self._widest
        return (widest.reach * self.local.smoothing.h / widest.grid.cell)[widest.rows > 0].max(
            axis=0
        )

    def spans(self, points: Points) -> list[tuple[Floats, Floats]]:
        reach = 1.001 * self._widest.reach * self.local.factors(self.local.classes(points)[0])
        radii = [reach * points.per_row(h) for h in self.local.smoothing.h.T]
        radii = self._widest.grid.space.reach_along_axes(radii, list(points.columns))
        return [(x - radius, x + radius) for x, radius in zip(points.columns, radii, strict=True)]

    def sums(self, window: Window, groups: Ints, rows: Ints) -> ClassSums:
        grid = self._widest.grid.subgrid(window)
        entries = np.sum([problem.rows[groups] for problem in self.problems.values()], axis=0)
        problems, per_entry = {}, 2 * rows / np.maximum(entries, 1)
        for number, problem in self.problems.items():
            in_class = np.ceil(problem.rows[groups] * per_entry).astype(np.int64)
            problems[number] = replace(problem.of(groups), grid=grid, rows=in_class)
        plans = {number: make_plan(problem) for number, problem in problems.items()}
        return ClassSums(self.local.of(groups), problems, plans)

    def direct_sums(self, window: Window) -> ClassSums:
        problems = {k: direct_problem(problem, window) for k, problem in self.problems.items()}
        return ClassSums(self.local, problems, {k: direct_plan(p) for k, p in problems.items()})
