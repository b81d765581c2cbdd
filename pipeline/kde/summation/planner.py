"""Choosing the cheapest way to meet the tolerance, group by group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.summation.corner_plans import Offer, offers
from pipeline.kde.summation.costs import (
    LEAST_LATTICE_COST,
    MAX_NODES,
    lattice_cost,
    stamp_cost,
    tip_cost,
)
from pipeline.kde.summation.flat.gaussian_lattice import FlatLattice, flat_layout
from pipeline.kde.summation.flat.responses import flat_stamp
from pipeline.kde.summation.plan import Plan
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.far_rows import spills
from pipeline.kde.summation.shared.lattice import Layout
from pipeline.kde.summation.shared.method import Method, Stamp
from pipeline.kde.summation.shared.spline import ORDERS
from pipeline.kde.summation.shared.tip import tip_radius
from pipeline.kde.summation.sphere import antipode, mixture
from pipeline.kde.summation.sphere.compact_means import RimStamp
from pipeline.kde.summation.sphere.gaussian_lattice import SphereLattice, sphere_layout
from pipeline.kde.summation.sphere.stamp import AntipodeStamp, SphereStamp
from pipeline.kde.summation.sphere.strips import SphereStrips

_WORTH_A_MIXTURE = 1e8  # Nanoseconds of stamping. Planning one takes a tenth of that.


@dataclass(frozen=True)
class _Option:
    """One spline order and softening, and the groups for which that lattice beats stamping."""

    cost: float
    order: int
    softening: float
    layout: Layout
    on_lattice: Flags
    antipode_reaches: Floats


def make_plan(problem: Problem) -> Plan:
    stamping = stamp_cost(problem)
    if obstacle := _why_no_lattice(problem, stamping):
        return direct_plan(problem, obstacle, stamping)
    if (
        problem.grid.space.geographic
        and problem.kernel.heavy_tailed
        and (mixed := _mixture(problem, stamping))
    ):
        return mixed
    if not problem.kernel.is_gaussian:
        return _plan_for_corners(problem, stamping)
    return _build(problem, _best_option(problem, problem, stamping), stamping)


def direct_plan(
    problem: Problem,
    reason: str = "Each row's kernel is summed directly.",
    cost: Floats | None = None,
) -> Plan:
    cost = stamp_cost(problem) if cost is None else cost
    return Plan(problem, reason, cost.sum(), _stamp(problem, problem.rows > 0))


def plan_for_range(narrowest: Problem, widest: Problem) -> Plan | None:
    """A plan that serves every bandwidth between two, if lattices alone are the cheapest."""
    if not widest.kernel.is_gaussian or _corners(widest).any():
        return None
    if _why_no_lattice(narrowest, stamping := stamp_cost(narrowest)):
        return None
    best = _best_option(narrowest, widest, stamping)
    return _build(widest, best, stamping) if best.on_lattice[widest.rows > 0].all() else None


def _plan_for_corners(problem: Problem, stamping: Floats) -> Plan:
    offered = [
        Offer(stamping, lambda chosen: [_stamp(problem, chosen)]),
        *offers(problem, stamping),
    ]
    costs, parts = np.array([offer.cost for offer in offered]), []
    if not (cheapest := costs.argmin(axis=0)).any():
        name = problem.kernel.profile.name
        reason = f"The {name} kernel has a corner, and here stamps cost the least."
        return direct_plan(problem, reason, stamping)
    for k, offer in enumerate(offered):
        if (chosen := (cheapest == k) & (problem.rows > 0)).any():
            parts += offer.parts(chosen)
    cost = costs.min(axis=0)[problem.rows > 0].sum()
    return Plan(problem, _cheapest(cost, stamping), cost, *parts)


def _mixture(problem: Problem, stamping: Floats) -> Plan | None:
    present = problem.rows > 0
    if stamping.sum() < _WORTH_A_MIXTURE or problem.tolerance < mixture.FINEST:
        return None
    parts: list[Method] = [_stamp(problem, present).for_far_rows()] if spills(problem) else []
    cost = 0.0
    for gaussian, share in mixture.gaussians(problem):
        plan = make_plan(gaussian)
        parts += [mixture.Component(part, gaussian, share) for part in plan.methods]
        cost += plan.whole_cost
    if not problem.cell_means:
        softening = np.full(len(present), mixture.softening_of(problem))
        parts.append(SphereStrips(problem, present, softening))
        cost += tip_cost(problem, tip_radius(softening, problem.tolerance)).sum()
    fits = sum(part.size for part in parts) <= 2 * max(MAX_NODES, problem.grid.cells * len(present))
    worthwhile = fits and cost < stamping.sum()
    return Plan(problem, _cheapest(cost, stamping), cost, *parts) if worthwhile else None


def _cheapest(cost: float, stamping: Floats) -> str:
    return (
        f"The cheapest way to meet the tolerance: an estimated {cost / 1e9:.2g} core-seconds, "
        f"against {stamping.sum() / 1e9:.2g} to stamp every row."
    )


def _why_no_lattice(problem: Problem, stamping: Floats) -> str | None:
    if problem.tolerance < FINEST_LATTICE:
        return f"A tolerance below {FINEST_LATTICE:g} takes direct sums."
    if stamping.sum() < LEAST_LATTICE_COST and not _corners(problem).any():
        return "The rows are so few that stamping them takes less time than laying out a lattice."
    return None


def _stamp(problem: Problem, chosen: Flags) -> Stamp:
    if not problem.grid.space.geographic:
        return flat_stamp(problem, chosen)
    if not problem.cell_means:
        return SphereStrips(problem, chosen)
    return (RimStamp if problem.kernel.profile.compact else SphereStamp)(problem, chosen)


def _corners(problem: Problem) -> Flags:
    if not (problem.grid.space.geographic and problem.kernel.is_gaussian):
        return np.zeros(len(problem.rows), bool)
    return antipode.corner_matters(np.radians(problem.bandwidth[:, 1]), problem.tolerance)


def _layout(problem: Problem, order: int, softening: float) -> Layout:
    return (
        sphere_layout(problem, order, softening)
        if problem.grid.space.geographic
        else flat_layout(problem, order)
    )


def _best_option(problem: Problem, widest: Problem, stamping: Floats) -> _Option:
    return min(_options(problem, widest, stamping), key=lambda option: option.cost)


def _options(problem: Problem, widest: Problem, stamping: Floats) -> Iterator[_Option]:
    corners, h = _corners(problem), problem.bandwidth[:, -1]
    stamping = np.where(corners, np.inf, stamping)
    room = max(MAX_NODES / len(h), 2 * problem.grid.cells)
    for softening in antipode.WIDTHS if corners.any() else (0.0,):
        reaches, mending, detail = np.zeros(len(h)), np.zeros(len(h)), h
        if softening:
            for group in np.flatnonzero(corners):
                reaches[group] = antipode.remainder_reach(
                    np.radians(h[group]), softening, problem.tolerance
                )
            detail = np.where(corners, np.degrees(softening), h)
            mending = stamp_cost(problem, np.degrees(reaches)[:, None], detail) * (reaches > 0)
        for order in ORDERS:
            layout = _layout(problem, order, softening)
            if widest is not problem:
                layout = layout.union(_padded(_layout(widest, order, softening), widest))
            with np.errstate(over="ignore", invalid="ignore"):
                cost = lattice_cost(problem, layout, order, detail) + mending
                on_lattice = corners | ((cost < stamping) & (_held(problem, layout, order) <= room))
            total = float(np.where(on_lattice, cost, stamping)[problem.rows > 0].sum())
            yield _Option(total, order, softening, layout, on_lattice, reaches)


def _held(problem: Problem, layout: Layout, order: int) -> Floats:
    if problem.smoothing.correlation is None:
        return layout.storage(order)
    margin = problem.reach * problem.bandwidth
    return Layout(layout.low - margin, layout.high + margin, layout.step).storage(order)


def _padded(layout: Layout, problem: Problem) -> Layout:
    """Room for an automatic grid's edges to round outward by a cell, and then some."""
    if not problem.grid.space.geographic:
        return layout
    return Layout(
        layout.low - 3 * problem.grid.cell[::-1],
        layout.high + 3 * problem.grid.cell[::-1],
        layout.step * 0.99,
    )


def _build(problem: Problem, option: _Option, stamping: Floats) -> Plan:
    parts: list[Method] = []
    sphere, present = problem.grid.space.geographic, problem.rows > 0
    if (chosen := option.on_lattice & present).any():
        parts.append(
            SphereLattice(option.layout, option.order, chosen, option.softening)
            if sphere
            else FlatLattice(option.layout, option.order, chosen)
        )
    if (chosen := ~option.on_lattice & present).any():
        parts.append(_stamp(problem, chosen))
    if option.antipode_reaches.any():
        parts.append(AntipodeStamp(problem, option.antipode_reaches, option.softening))
    reason = "A lattice this fine would cost more time than stamping the rows, or too much memory."
    reason = _cheapest(option.cost, stamping) if option.on_lattice.any() else reason
    return Plan(problem, reason, option.cost, *parts)
