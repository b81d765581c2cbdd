"""Estimate what each way of scoring costs, in the nanoseconds of `summation.shared.costs`."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.scoring.spline import ScoreSpline
from pipeline.kde.summation.problem import Problem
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
