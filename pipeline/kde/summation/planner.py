"""List the summation methods, and make plans from them."""

from functools import partial

from pipeline.kde.summation.flat.edge_lattice import EdgeLattice
from pipeline.kde.summation.flat.gaussian_lattice import FlatLattice
from pipeline.kde.summation.flat.piecewise import PiecewiseLattice
from pipeline.kde.summation.flat.sampled_lattice import SampledLattice
from pipeline.kde.summation.plan import Plan, cheapest_plan
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.gaussian_lattice import GaussianLattice
from pipeline.kde.summation.shared.method import Method
from pipeline.kde.summation.sphere.buckets import SphereBuckets
from pipeline.kde.summation.sphere.gaussian_lattice import SphereLattice
from pipeline.kde.summation.sphere.mixture import MixtureTerm

# Each competes with the stamp. Those whose offers take long to work out come last.
METHODS: list[type[Method]] = [
    FlatLattice,
    SphereLattice,
    SphereBuckets,
    PiecewiseLattice,
    EdgeLattice,
    SampledLattice,
    MixtureTerm,
]


def make_plan(problem: Problem) -> Plan:
    return cheapest_plan(problem, [method.offers for method in METHODS])


def direct_plan(problem: Problem) -> Plan:
    """Return the plan that stamps every row."""
    return cheapest_plan(problem, [])


def plan_for_range(narrowest: Problem, widest: Problem) -> Plan | None:
    """Return a plan that serves every bandwidth between two, if lattices alone are the cheapest."""
    if narrowest.coverage:  # Then the rows' weights depend on the bandwidth.
        return None
    lattices = [method for method in METHODS if issubclass(method, GaussianLattice)]
    plan = cheapest_plan(narrowest, [partial(method.offers, widest=widest) for method in lattices])
    if not all(isinstance(method, GaussianLattice) for method in plan.methods):
        return None
    return Plan(widest, plan.methods, plan.reason, plan.total_cost)
