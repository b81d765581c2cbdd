"""The methods that were chosen for an estimate, as one reduction."""

from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Combined, JobRunner
from pipeline.kde.summation.costs import LEAST_LATTICE_COST, scan_cost
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.far_rows import spills, within_margin
from pipeline.kde.summation.shared.method import Method


class Plan(Combined):
    """Methods that between them cover every group."""

    def __init__(self, problem: Problem, reason: str, cost: float, *parts: Method) -> None:
        """`cost` includes filling the grid, which the reduction's own leaves out."""
        super().__init__(*parts)
        self.methods = parts
        self.whole_cost, self.cost = cost, 0.0
        if cost > LEAST_LATTICE_COST:
            self.cost = sum(scan_cost(part, problem) for part in parts)
        self.spilling = (
            problem if any(part.near_only for part in parts) and spills(problem) else None
        )
        self.reason, self.images = reason, problem.images
        self.transform = None if problem.rows_are_transformed else problem.transform

    def add(self, state: list[Any], points: Points) -> None:
        points = self.transform(points) if self.transform else points
        self._add(state, points)
        for image, _ in self.images.of(points) if self.images else ():
            self._add(state, image)

    def _add(self, state: list[Any], points: Points) -> None:
        near = points
        if self.spilling and not (within := within_margin(points, self.spilling)).all():
            near = points.take(np.flatnonzero(within))
        for part, own in zip(self.methods, state, strict=True):
            if near is not points or not part.far_only:
                part.add(own, near if part.near_only else points)

    def serves(self, problem: Problem) -> bool:
        return all(part.serves(problem) for part in self.methods)

    def finish(self, state: list[Any], problem: Problem, runner: JobRunner) -> Floats:
        """The weighted kernel sums, per group and cell."""
        values = np.zeros((len(problem.rows), *problem.grid.size))
        for part, own in zip(self.methods, state, strict=True):
            runner.run("Filling the grid", list(part.jobs(own, problem, values)))
        if not problem.cell_means:
            problem.coordinates.apply_slopes(values)
        return values
