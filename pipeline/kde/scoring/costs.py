"""Estimate what each way of scoring costs, in the nanoseconds of `summation.shared.costs`."""

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.costs import LEAST_LATTICE_COST, PER_NUMBER_HELD, SPREAD
from pipeline.kde.summation.shared.lattice import Layout


def pairs_cost(rows: Ints, queries: Floats, axes: int) -> Floats:
    """Return the cost of exact scores, before any rows are skipped."""
    return rows * queries * (0.3 + 0.1 * axes)


def spline_cost(rows: Ints, queries: Floats, layout: Layout, order: int) -> Floats:
    axes = layout.low.shape[1]
    with np.errstate(over="ignore"):
        convolving = layout.storage(order) * (PER_NUMBER_HELD + 15 * axes)
    return (rows + queries) * SPREAD[axes][order] + convolving + LEAST_LATTICE_COST


def map_cost(problem: Problem) -> float:
    """Return the cost of a map at the finest tolerance, and of its spline."""
    per_group = problem.grid.cells * 80 + 2e7
    return float(problem.rows.sum() * SPREAD[2][8] + len(problem.rows) * per_group)
