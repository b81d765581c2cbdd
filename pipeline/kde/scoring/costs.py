"""Estimate what each way of scoring costs, in the nanoseconds of `summation.shared.costs`."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.fit import Fit
from pipeline.kde.scoring.bounded_spline import suits_bounded_spline
from pipeline.kde.scoring.counting import suits_counting
from pipeline.kde.scoring.spline import ScoreSpline
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.costs import LEAST_LATTICE_COST, PER_NUMBER_HELD, SPREAD

WINDOWS_COST = {1: 5e6, 2: 1e8}  # Finding a bounded spline's windows, by the number of columns.


def pairs_cost(rows: Ints, queries: Floats, axes: int) -> Floats:
    """Return the cost of exact scores, before any rows are skipped."""
    return rows * queries * (0.3 + 0.1 * axes)


def spline_cost(rows: Ints, queries: Floats, spline: ScoreSpline) -> Floats:
    layout, order, axes = spline.layout, spline.order, spline.layout.low.shape[1]
    with np.errstate(over="ignore"):
        convolving = layout.storage(order) * (PER_NUMBER_HELD + spline.node_cost * axes)
    return (rows + queries) * SPREAD[axes][order] + convolving + LEAST_LATTICE_COST


def map_cost(problem: Problem) -> float:
    """Return the cost of a map at the finest tolerance, and of its spline."""
    per_group = problem.grid.cells * 80 + 2e7
    return float(problem.rows.sum() * SPREAD[2][8] + len(problem.rows) * per_group)


def share_in_reach(fit: Fit) -> Floats:
    """Return, per group, about what share of the pairs an exact sum cannot skip."""
    kernel, space = fit.smoothing.kernel, fit.settings.space
    std = fit.statistics.std[:, : kernel.dimensions]
    if not kernel.profile.compact or kernel.dimensions > 6:
        return np.ones(len(std))
    with np.errstate(divide="ignore", over="ignore"):
        return np.fmin(fit.smoothing.h / (fit.moments.std if space.geographic else std), 1).prod(
            axis=1
        )


def why_no_spline(fit: Fit) -> str | None:
    kernel = fit.smoothing.kernel
    if fit.settings.tolerance < FINEST_LATTICE:
        return f"A tolerance below {FINEST_LATTICE:g} takes direct sums."
    if kernel.is_gaussian and kernel.separable:
        return "Splines serve up to three columns." if kernel.dimensions > 3 else None
    if fit.settings.space.geographic or kernel.is_gaussian or not suits_bounded_spline(kernel):
        return "No spline serves this kernel here."
    return None


def scoring_cost(fit: Fit, rows: Ints) -> float:
    """Return roughly what it costs to score so many rows against themselves, and write them."""
    axes = fit.statistics.axes
    cost = rows.sum() * 50.0 * axes * (2 if fit.settings.space.geographic else 1)
    if not fit.smoothings:  # It searches for neighbours.
        return float(10 * cost)
    pairs = pairs_cost(rows, rows * share_in_reach(fit), axes).sum()
    if suits_counting(fit.smoothing.kernel) and not fit.settings.space.geographic:
        pairs /= 20
    return float(cost + (pairs if why_no_spline(fit) else 0.0))
