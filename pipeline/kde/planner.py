"""Choosing the cheapest way to meet the tolerance, group by group."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.corner_plans import Offer, offers
from pipeline.kde.costs import (
    LEAST_LATTICE_COST,
    MAX_NODES,
    lattice_cost,
    stamp_cost,
    tip_cost,
)
from pipeline.kde.methods import antipode, mixture
from pipeline.kde.methods.far_rows import spills
from pipeline.kde.methods.flat_lattice import FlatLattice, flat_layout
from pipeline.kde.methods.lattice import Layout
from pipeline.kde.methods.part import Part, Stamp
from pipeline.kde.methods.responses import flat_stamp
from pipeline.kde.methods.sphere_lattice import SphereLattice, sphere_layout
from pipeline.kde.methods.sphere_rim import RimStamp
from pipeline.kde.methods.sphere_stamp import AntipodeStamp, SphereStamp
from pipeline.kde.methods.sphere_strips import SphereStrips
from pipeline.kde.methods.spline import ORDERS
from pipeline.kde.methods.tip import tip_radius
from pipeline.kde.model import FINEST_LATTICE, Model
from pipeline.kde.plan import Plan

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


def make_plan(model: Model) -> Plan:
    stamping = stamp_cost(model)
    if obstacle := _why_no_lattice(model, stamping):
        return direct_plan(model, obstacle, stamping)
    if model.grid.sphere and model.kernel.heavy_tailed and (mixed := _mixture(model, stamping)):
        return mixed
    if not model.kernel.is_gaussian:
        return _plan_for_corners(model, stamping)
    return _build(model, _best_option(model, model, stamping), stamping)


def direct_plan(
    model: Model, reason: str = "Each row's kernel is summed directly.", cost: Floats | None = None
) -> Plan:
    cost = stamp_cost(model) if cost is None else cost
    return Plan(model, reason, cost.sum(), _stamp(model, model.rows > 0))


def plan_for_range(narrowest: Model, widest: Model) -> Plan | None:
    """A plan that serves every bandwidth between two, if lattices alone are the cheapest."""
    if not widest.kernel.is_gaussian or _corners(widest).any():
        return None
    if _why_no_lattice(narrowest, stamping := stamp_cost(narrowest)):
        return None
    best = _best_option(narrowest, widest, stamping)
    return _build(widest, best, stamping) if best.on_lattice[widest.rows > 0].all() else None


def _plan_for_corners(model: Model, stamping: Floats) -> Plan:
    offered = [Offer(stamping, lambda chosen: [_stamp(model, chosen)]), *offers(model, stamping)]
    costs, parts = np.array([offer.cost for offer in offered]), []
    if not (cheapest := costs.argmin(axis=0)).any():
        reason = (
            f"The {model.kernel.profile.name} kernel has a corner, and here stamps cost the least."
        )
        return direct_plan(model, reason, stamping)
    for k, offer in enumerate(offered):
        if (chosen := (cheapest == k) & (model.rows > 0)).any():
            parts += offer.parts(chosen)
    cost = costs.min(axis=0)[model.rows > 0].sum()
    return Plan(model, _cheapest(cost, stamping), cost, *parts)


def _mixture(model: Model, stamping: Floats) -> Plan | None:
    present = model.rows > 0
    if stamping.sum() < _WORTH_A_MIXTURE or model.tolerance < mixture.FINEST:
        return None
    parts: list[Part] = [_stamp(model, present).for_far_rows()] if spills(model) else []
    cost = 0.0
    for gaussian, share in mixture.gaussians(model):
        plan = make_plan(gaussian)
        parts += [mixture.Component(part, gaussian, share) for part in plan.parts]
        cost += plan.whole_cost
    if not model.cell_means:
        softening = np.full(len(present), mixture.softening_of(model))
        parts.append(SphereStrips(model, present, softening))
        cost += tip_cost(model, tip_radius(softening, model.tolerance)).sum()
    fits = sum(part.size for part in parts) <= 2 * max(MAX_NODES, model.grid.cells * len(present))
    worthwhile = fits and cost < stamping.sum()
    return Plan(model, _cheapest(cost, stamping), cost, *parts) if worthwhile else None


def _cheapest(cost: float, stamping: Floats) -> str:
    return (
        f"The cheapest way to meet the tolerance: an estimated {cost / 1e9:.2g} core-seconds, "
        f"against {stamping.sum() / 1e9:.2g} to stamp every row."
    )


def _why_no_lattice(model: Model, stamping: Floats) -> str | None:
    if model.tolerance < FINEST_LATTICE:
        return f"A tolerance below {FINEST_LATTICE:g} takes direct sums."
    if stamping.sum() < LEAST_LATTICE_COST and not _corners(model).any():
        return "The rows are so few that stamping them takes less time than laying out a lattice."
    return None


def _stamp(model: Model, chosen: Flags) -> Stamp:
    if not model.grid.sphere:
        return flat_stamp(model, chosen)
    if not model.cell_means:
        return SphereStrips(model, chosen)
    return (RimStamp if model.kernel.profile.compact else SphereStamp)(model, chosen)


def _corners(model: Model) -> Flags:
    if not (model.grid.sphere and model.kernel.is_gaussian):
        return np.zeros(len(model.rows), bool)
    return antipode.corner_matters(np.radians(model.bandwidth[:, 1]), model.tolerance)


def _layout(model: Model, order: int, softening: float) -> Layout:
    return (
        sphere_layout(model, order, softening) if model.grid.sphere else flat_layout(model, order)
    )


def _best_option(model: Model, widest: Model, stamping: Floats) -> _Option:
    return min(_options(model, widest, stamping), key=lambda option: option.cost)


def _options(model: Model, widest: Model, stamping: Floats) -> Iterator[_Option]:
    corners, h = _corners(model), model.bandwidth[:, -1]
    stamping = np.where(corners, np.inf, stamping)
    room = max(MAX_NODES / len(h), 2 * model.grid.cells)
    for softening in antipode.WIDTHS if corners.any() else (0.0,):
        reaches, mending, detail = np.zeros(len(h)), np.zeros(len(h)), h
        if softening:
            for group in np.flatnonzero(corners):
                reaches[group] = antipode.remainder_reach(
                    np.radians(h[group]), softening, model.tolerance
                )
            detail = np.where(corners, np.degrees(softening), h)
            mending = stamp_cost(model, np.degrees(reaches)[:, None], detail) * (reaches > 0)
        for order in ORDERS:
            layout = _layout(model, order, softening)
            if widest is not model:
                layout = layout.union(_padded(_layout(widest, order, softening), widest))
            with np.errstate(over="ignore", invalid="ignore"):
                cost = lattice_cost(model, layout, order, detail) + mending
                on_lattice = corners | ((cost < stamping) & (_held(model, layout, order) <= room))
            total = float(np.where(on_lattice, cost, stamping)[model.rows > 0].sum())
            yield _Option(total, order, softening, layout, on_lattice, reaches)


def _held(model: Model, layout: Layout, order: int) -> Floats:
    if model.smoothing.correlation is None:
        return layout.storage(order)
    margin = model.reach * model.bandwidth
    return Layout(layout.low - margin, layout.high + margin, layout.step).storage(order)


def _padded(layout: Layout, model: Model) -> Layout:
    """Room for an automatic grid's edges to round outward by a cell, and then some."""
    if not model.grid.sphere:
        return layout
    return Layout(
        layout.low - 3 * model.grid.cell[::-1],
        layout.high + 3 * model.grid.cell[::-1],
        layout.step * 0.99,
    )


def _build(model: Model, option: _Option, stamping: Floats) -> Plan:
    parts: list[Part] = []
    sphere, present = model.grid.sphere, model.rows > 0
    if (chosen := option.on_lattice & present).any():
        parts.append(
            SphereLattice(option.layout, option.order, chosen, option.softening)
            if sphere
            else FlatLattice(option.layout, option.order, chosen)
        )
    if (chosen := ~option.on_lattice & present).any():
        parts.append(_stamp(model, chosen))
    if option.antipode_reaches.any():
        parts.append(AntipodeStamp(model, option.antipode_reaches, option.softening))
    reason = "A lattice this fine would cost more time than stamping the rows, or too much memory."
    reason = _cheapest(option.cost, stamping) if option.on_lattice.any() else reason
    return Plan(model, reason, option.cost, *parts)
