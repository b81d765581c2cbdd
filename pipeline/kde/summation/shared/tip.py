"""Split off the cusp at the exponential kernel's centre, which no lattice can follow.

exp(-r) is a scale mixture of Gaussians (Andrews and Mallows, 1974), whose deviations s have the
weight sqrt(2 / pi) exp(-s^2 / 2). Those wider than some `softening` are smooth enough for a
lattice. The narrower ones add up to a small tip, which is stamped. Lengths are in bandwidths.
"""

import math

import numpy as np
import scipy

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import chebyshev_nodes
from pipeline.kde.summation.flat.radial_stamp import RadialStamp
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.costs import PER_NUMBER_HELD, strips_cost
from pipeline.kde.summation.shared.spline import steps_for

ORDER = 8  # Of the lattice's splines. A finer lattice costs less than a wider tip.
WIDEST = 1.5  # Past this softening the tip is most of the kernel.
PEAK = math.sqrt(2 / math.pi)  # The tip's height is at most this times the softening.
_SHARE = 1 / 4  # Of the tolerance: for the lattice, and for cutting the tip off.


def values_at(r: Floats, softening: Floats) -> Floats:
    """Return the tip's height at distance r."""
    below, above = ((r / softening + sign * softening) / math.sqrt(2) for sign in (-1, 1))
    return np.asarray(
        np.exp(-r - below**2) * (scipy.special.erfcx(below) - scipy.special.erfcx(above)) / 2
    )


def least_softening(step: Floats, axes: int, tolerance: float) -> Floats:
    """Return the least softening that a lattice with this step can follow. The error falls so fast
    with s that the Gaussians within 1 / ORDER of the softening make nearly all of it."""
    softening = step
    for _ in range(2):
        height = PEAK * np.minimum(softening, 1.0) / (ORDER - 1)
        softening = step / steps_for(ORDER, _SHARE * tolerance / axes / height)
    return softening


def tip_radius(softening: Floats, tolerance: float) -> Floats:
    r = softening[:, None] * np.linspace(0.5, 7, 66)
    large = (values_at(r, softening[:, None]) > _SHARE * tolerance).sum(axis=1)
    return np.asarray(softening * (0.5 + large / 10))


def tip_polynomials(softening: Floats, tolerance: float) -> Floats:
    """Fit the tip, up to its radius, by polynomials in r, to an eighth of the tolerance."""
    radii, terms = tip_radius(softening, tolerance), math.ceil(0.3 - 2.4 * math.log10(tolerance))
    shares = chebyshev_nodes(terms)
    values = values_at(radii[:, None] * shares, softening[:, None])
    in_shares = np.linalg.solve(np.vander(shares), values.T).T
    return np.ascontiguousarray(in_shares / np.vander(radii, terms))


def tip_cost(problem: Problem, softening: Floats) -> Floats:
    radius = tip_radius(softening, problem.tolerance)[:, None]
    touched = np.minimum(2 * radius * problem.bandwidth / problem.grid.cell, problem.grid.size)
    return problem.rows * strips_cost(touched, 3.5) + problem.grid.cells * PER_NUMBER_HELD


class TipStamp(RadialStamp):
    """This stamp adds only the tip of each row's exponential kernel."""

    name = "tip stamp"
    near_only = True

    def __init__(self, problem: Problem, chosen: Flags, softening: Floats) -> None:
        super().__init__(problem, chosen)
        self.softening, self.reaches = softening, tip_radius(softening, problem.tolerance)
        self.tips = tip_polynomials(softening, problem.tolerance)

    def like(self, group: int, problem: Problem, chosen: Flags) -> "TipStamp":
        """Return a stamp that gives one group's tip to every group of another problem."""
        return TipStamp(problem, chosen, np.full(len(chosen), self.softening[group]))

    def extra_reach(self, points: Points) -> None:
        return None
