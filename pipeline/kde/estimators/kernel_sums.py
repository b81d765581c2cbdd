"""Sum kernels on a grid, for all the entries of `adjust` at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Combined, JobRunner
from pipeline.kde.fields.summand import GridSums
from pipeline.kde.spaces.grid import Window
from pipeline.kde.summation.plan import Plan
from pipeline.kde.summation.planner import direct_plan, make_plan, plan_for_range
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.far_rows import extra_reaches


class KernelSums(Combined, GridSums):
    """These sums follow a plan for each problem, or one plan that serves them all."""

    def __init__(self, plans: Sequence[Plan], problems: Sequence[Problem]) -> None:
        super().__init__(*plans)
        self.plans, self.problems, self.reason = plans, problems, plans[0].reason

    @classmethod
    def cheapest(cls, problems: Sequence[Problem]) -> "KernelSums":
        by_width = sorted(problems, key=lambda problem: problem.bandwidth[0, 0])
        shared = plan_for_range(by_width[0], by_width[-1]) if len(problems) > 1 else None
        return cls([shared] if shared else [*map(make_plan, problems)], problems)

    def restated(self, problems: Sequence[Problem]) -> "KernelSums | None":
        """Return sums that finish this one's state for other problems, if it is good enough."""
        plans = self.plans
        serve = all(plans[k % len(plans)].serves(problem) for k, problem in enumerate(problems))
        return KernelSums(plans, problems) if serve else None

    def state_in(self, numbers: Floats) -> list[Any]:
        sizes = [method.size for plan in self.plans for method in plan.methods]
        stretches = iter(np.split(numbers, np.cumsum(sizes)[:-1]))
        return [[next(stretches) for _ in plan.methods] for plan in self.plans]

    def finish(self, state: list[Any], runner: JobRunner) -> Floats:
        sums = [
            self.plans[k % len(state)].finish(state[k % len(state)], problem, runner)
            for k, problem in enumerate(self.problems)
        ]
        if len(sums) == 1:
            return sums[0]
        return np.stack(sums, axis=1).reshape(-1, *sums[0].shape[1:])

    def describe(self) -> list[dict[str, object]]:
        return [method.describe() for plan in self.plans for method in plan.methods]


@dataclass(frozen=True)
class KernelSummand:
    """Each row adds a kernel to the cells within its reach."""

    problems: Sequence[Problem]  # One for each `adjust`.

    @property
    def reach_in_cells(self) -> Floats:
        reaches = [(p.reach * p.bandwidth / p.typical_cell)[p.rows > 0] for p in self.problems]
        return np.asarray(np.max(reaches, axis=(0, 1)))

    def spans(self, points: Points) -> list[tuple[Floats, Floats]]:
        """Return each row's reach. Its mirror images are never nearer to a cell than it is."""
        problem = max(self.problems, key=lambda problem: problem.bandwidth[0, 0])
        transformed = problem.transform and problem.transform.transformed
        transform = problem.transform if transformed else None
        places = transform(points) if transform else points
        extra = extra_reaches(places, problem)
        reach = 1.001 * problem.reach + (0.0 if extra is None else np.maximum(extra, 0))
        radii = [reach * points.per_row(h) for h in problem.bandwidth.T]
        radii = problem.grid.space.reach_along_axes(radii, list(points.columns))
        spans = [(x - radius, x + radius) for x, radius in zip(places.columns, radii, strict=True)]
        if transform is None:
            return spans
        groups, ends = points.groups, zip(*spans, strict=True)
        low, high = (transform.inverse(np.column_stack(end), groups) for end in ends)
        return list(zip(low.T, high.T, strict=True))

    def sums(self, window: Window, groups: Ints, rows: Ints) -> KernelSums:
        grid = self.problems[0].grid.subgrid(window)
        problems = [replace(problem.of(groups), grid=grid, rows=rows) for problem in self.problems]
        return KernelSums.cheapest(problems)

    def direct_sums(self, window: Window) -> KernelSums:
        problems = [direct_problem(problem, window) for problem in self.problems]
        return KernelSums([*map(direct_plan, problems)], problems)


def direct_problem(problem: Problem, window: Window) -> Problem:
    """Return the problem on a window, with as fine a tolerance as direct sums can meet."""
    tolerance = max(problem.tolerance / 10, FINEST_LATTICE) if problem.cell_means else 0.0
    return replace(problem, grid=problem.grid.subgrid(window), tolerance=tolerance)
