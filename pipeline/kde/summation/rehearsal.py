"""Run a few rows through every method that larger or other data could lead the planner to."""

import itertools
from dataclasses import replace

import numpy as np

from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import SerialRunner
from pipeline.kde.summation.plan import Plan
from pipeline.kde.summation.planner import METHODS, make_plan
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.gaussian_lattice import GaussianLattice
from pipeline.kde.summation.shared.spline import ORDERS

_CELLS_IN_A_BANDWIDTH = (0.3, 1.2, 3.0, 8.0, 30.0)
_SUPPOSED_ROWS = (10, 10**5, 10**7, 10**10)


def rehearse(problem: Problem, points: Points) -> None:
    """Compile what any problem of this kind may need. Its grid should be small."""
    seen, few = set(), points.between(0, 4)
    means = (False, True) if problem.tolerance >= FINEST_LATTICE else (False,)
    for cells, cell_means in itertools.product(_CELLS_IN_A_BANDWIDTH, means):
        smoothing = problem.smoothing
        scale = cells * (problem.typical_cell / smoothing.h).max()
        smoothing = replace(smoothing, bandwidth=smoothing.bandwidth * scale)
        variant = replace(problem, smoothing=smoothing, cell_means=cell_means)
        plans = [make_plan(replace(variant, rows=np.array([rows]))) for rows in _SUPPOSED_ROWS]
        for plan in (*plans, *_each_order(variant)):
            kinds = tuple((type(m), m.name, getattr(m, "order", 0)) for m in plan.methods)
            if (kinds, cells, cell_means) not in seen:
                seen.add((kinds, cells, cell_means))
                plan.add(state := plan.start(), points if plan.batches_joined > 1 else few)
                plan.finish(state, variant, SerialRunner())


def _each_order(problem: Problem) -> list[Plan]:
    """Return a Gaussian lattice of each order, since only a vast grid makes the highest pay."""
    chosen = np.ones(1, bool)
    if not problem.kernel.is_gaussian or problem.tolerance < FINEST_LATTICE:
        return []
    kinds = [
        kind for kind in METHODS if issubclass(kind, GaussianLattice) and kind.suits(problem)[0]
    ]
    lattices = [
        kind(kind.layout_for(problem, order), order, chosen) for kind in kinds for order in ORDERS
    ]
    return [Plan(problem, [lattice], "", 0.0) for lattice in lattices if lattice.size < 1 << 22]
