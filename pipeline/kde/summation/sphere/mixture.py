"""Sum the exponential kernel on the sphere as a mixture of Gaussians, each with its own method.

`shared.tip` derives the mixture (Andrews and Mallows, 1974). Centre values leave its narrow end to
a stamp of the tip. Cell means hardly feel that end, so one Gaussian of the same mass replaces it.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import gauss_legendre
from pipeline.kde.core.reduction import Job
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.summation.plan import cheapest_plan
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared import tip
from pipeline.kde.summation.shared.costs import MAX_NODES
from pipeline.kde.summation.shared.far_rows import has_far_rows
from pipeline.kde.summation.shared.method import Method, Offer
from pipeline.kde.summation.sphere.gaussian_lattice import SphereLattice
from pipeline.kde.summation.sphere.strips import SphereStrips
from pipeline.kde.summation.stamps import stamp_for

_FINEST = 2 * FINEST_LATTICE  # Half of the tolerance goes to the Gaussians.
_WORTH_TRYING = 1e8  # Nanoseconds of stamping. Planning a mixture takes a tenth of that.


def softening_of(problem: Problem) -> float:
    """Return the deviation of the mixture's narrowest Gaussian, in bandwidths."""
    cell = problem.grid.cell[1] / problem.bandwidth[problem.rows > 0, 1].max()
    if problem.cell_means:  # Near a pole, a cell averages along one axis alone.
        return math.sqrt(3 * problem.tolerance * min(cell, 1.0))
    return float(np.clip(0.8 * cell, problem.tolerance, tip.WIDEST))


def _terms(softening: float, tolerance: float) -> tuple[Floats, Floats]:
    """Return the deviations and heights of the shortest rule that serves a ring of rows too."""
    r, widest = np.geomspace(softening / 10, 40, 200), math.sqrt(2 * math.log(100 / tolerance))
    exact = np.exp(-r) - tip.values_at(r, np.array(softening))
    length = math.log(widest / softening)
    for count in range(3, 100):
        places, shares = gauss_legendre(count)
        deviations = softening * np.exp(length * places)
        heights = length * shares * deviations * tip.PEAK * np.exp(-0.5 * deviations**2)
        estimate = np.exp(-0.5 * (r[:, None] / deviations) ** 2) @ heights
        if (np.abs(estimate - exact) * (1 + r * r / 2)).max() < tolerance / 6:
            break
    return deviations, heights


def gaussians(problem: Problem) -> Iterator[tuple[Problem, Floats]]:
    """Yield the problem of each Gaussian in the mixture, and its share of each group's mass."""
    softening, kernel = softening_of(problem), Kernel.named("gaussian", 2)
    deviations, heights = _terms(softening, problem.tolerance * (5 if problem.cell_means else 1))
    if problem.cell_means:
        deviations = np.append(0.75 * softening, deviations)
        heights = np.append(tip.PEAK * softening / 3 / 0.75**2, heights)
    for deviation, height in zip(deviations.tolist(), heights.tolist(), strict=True):
        bandwidth = problem.smoothing.bandwidth * deviation
        smoothing = replace(problem.smoothing, kernel=kernel, bandwidth=bandwidth)
        # One that adds little to both the peak and the mass may be less exact.
        minor = max(1 / (2 * len(heights) * height * max(deviation**2, 1)), 1)
        tolerance = min(problem.tolerance / 2 * minor, max(problem.tolerance / 2, 1e-3))
        share = height * np.exp(smoothing.log_mass - problem.smoothing.log_mass)
        yield replace(problem, smoothing=smoothing, tolerance=tolerance), share


class MixtureTerm(Method):
    """This wraps the method that sums one of the Gaussians, and weights its rows by their share."""

    near_only = True

    def __init__(self, method: Method, problem: Problem, share: Floats) -> None:
        self.method, self.problem, self.share = method, problem, share
        self.name, self.chosen, self.size = method.name, method.chosen, method.size

    @classmethod
    def offers(cls, problem: Problem, to_beat: Floats) -> Iterator[Offer]:
        """Offer to take all groups, or none."""
        exponential_map = problem.grid.space.geographic and problem.kernel.heavy_tailed
        if not exponential_map or to_beat.sum() < _WORTH_TRYING or problem.tolerance < _FINEST:
            return
        present, cost, methods = problem.rows > 0, 0.0, list[Method]()
        if has_far_rows(problem):
            methods.append(stamp_for(problem)(problem, present).for_far_rows())
        for gaussian, share in gaussians(problem):
            plan = cheapest_plan(gaussian, [SphereLattice.offers])
            methods += [cls(method, gaussian, share) for method in plan.methods]
            cost += plan.total_cost
        if not problem.cell_means:
            softening = np.full(len(present), softening_of(problem))
            methods.append(SphereStrips(problem, present, softening))
            cost += tip.tip_cost(problem, softening).sum()
        room = 2 * max(MAX_NODES, problem.grid.cells * len(present))
        if sum(method.size for method in methods) <= room:
            yield Offer(to_beat * (cost / to_beat.sum()), lambda _: methods)

    def scan_cost(self, problem: Problem) -> Floats:
        return self.method.scan_cost(self.problem)

    def add(self, state: Floats, points: Points) -> None:
        weights = np.ones(points.starts[-1]) if points.weights is None else points.weights
        self.method.add(state, points.with_weights(weights * points.per_row(self.share)))

    def serves(self, problem: Problem) -> bool:
        return False  # It is only ever planned once the rows are known.

    def jobs(self, state: Floats, problem: Problem, values: Floats) -> Iterator[Job]:
        return self.method.jobs(state, self.problem, values)

    def describe(self) -> dict[str, object]:
        return self.method.describe()
