"""Choose the cheapest method for each group, and run the chosen methods as one reduction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Combined, JobRunner
from pipeline.kde.spaces.region.coverage import ROW_COST
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.costs import LEAST_LATTICE_COST
from pipeline.kde.summation.shared.far_rows import has_far_rows, within_margin
from pipeline.kde.summation.shared.method import Method, Offer
from pipeline.kde.summation.stamps import stamping_offer

# It takes a problem and the least cost so far, as `Method.offers` does.
OfferSource = Callable[[Problem, Floats], Iterator[Offer]]


class Plan(Combined):
    """A plan holds summation methods that between them cover every group."""

    def __init__(
        self, problem: Problem, methods: Sequence[Method], reason: str, cost: float
    ) -> None:
        """Combine the methods. `cost` includes filling the grid, which `self.cost` leaves out."""
        super().__init__(*methods)
        self.methods, self.reason, self.total_cost = methods, reason, cost
        self.cost = sum(float(method.scan_cost(problem)[method.chosen].sum()) for method in methods)
        self.cost += ROW_COST * float(problem.rows.sum()) if problem.coverage else 0.0
        near_only = any(method.near_only for method in methods)
        self.far_row_problem = problem if near_only and has_far_rows(problem) else None
        self.images, self.coverage = problem.images, problem.coverage
        self.smoothing = problem.smoothing
        self.transform = None if problem.rows_are_transformed else problem.transform

    def add(self, state: list[Any], points: Points) -> None:
        points = self.transform(points) if self.transform else points
        points = self.coverage.corrected(points, self.smoothing) if self.coverage else points
        self._add(state, points)
        for image, _ in self.images.of(points) if self.images else ():
            self._add(state, image)

    def _add(self, state: list[Any], points: Points) -> None:
        near, problem = points, self.far_row_problem
        if problem and not (within := within_margin(points, problem)).all():
            near = points.take(np.flatnonzero(within))
        for method, sums in zip(self.methods, state, strict=True):
            if near is not points or not method.far_only:
                method.add(sums, near if method.near_only else points)

    def serves(self, problem: Problem) -> bool:
        return all(method.serves(problem) for method in self.methods)

    def finish(
        self, state: list[Any], problem: Problem, runner: JobRunner, values: Floats | None = None
    ) -> Floats:
        """Return the weighted kernel sums, per group and cell, added to any earlier `values`."""
        values = np.zeros((len(problem.rows), *problem.grid.size)) if values is None else values
        for method, sums in zip(self.methods, state, strict=True):
            runner.run("Filling the grid", list(method.jobs(sums, problem, values)))
        if not problem.cell_means:
            problem.coordinates.apply_slopes(values)
        return values


def cheapest_plan(problem: Problem, sources: Iterable[OfferSource]) -> Plan:
    """Give each group to its cheapest offer. All meet the tolerance, and stamps win a tie."""
    offers, present = [stamping_offer(problem)], problem.rows > 0
    stamping = float(offers[0].cost.sum())
    if problem.tolerance < FINEST_LATTICE:
        reason = f"A tolerance below {FINEST_LATTICE:g} takes direct sums."
    elif stamping < LEAST_LATTICE_COST:  # As in most of a sparse map's many tiles.
        reason = "The rows are so few that stamping them takes less time than laying out a lattice."
    else:
        reason = (
            "A lattice this fine would cost more time than stamping the rows, or too much memory."
        )
        if not problem.kernel.is_gaussian:
            name = problem.kernel.profile.name
            reason = f"The {name} kernel has a corner, and here stamps cost the least."
        for source in sources:
            offers += source(problem, np.min([offer.cost for offer in offers], axis=0))
    costs = np.array([offer.cost for offer in offers])
    cheapest, cost = costs.argmin(axis=0), float(costs.min(axis=0)[present].sum())
    if cheapest[present].any():
        reason = (
            f"The cheapest way to meet the tolerance: an estimated {cost / 1e9:.2g} core-seconds, "
            f"against {stamping / 1e9:.2g} to stamp every row."
        )
    taken = np.unique(cheapest[present])[::-1]
    methods = [method for k in taken for method in offers[k].methods(present & (cheapest == k))]
    return Plan(problem, methods, reason, cost)
