"""The methods for a kernel with corners on an even flat grid, and what each would cost."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.costs import MAX_NODES, repeating_cost, rim_cost, sweep_cost, tip_cost
from pipeline.kde.methods import piecewise, sampled_lattice, tip
from pipeline.kde.methods.far_rows import lattice_margin, spills
from pipeline.kde.methods.part import Part
from pipeline.kde.methods.radial_stamp import RadialStamp
from pipeline.kde.methods.repeating_lattice import cells_spanned
from pipeline.kde.methods.rim_lattice import RimLattice
from pipeline.kde.methods.sampled_lattice import SampledLattice
from pipeline.kde.methods.sweep import Sweep, can_sweep, cubic_of
from pipeline.kde.model import Model
from pipeline.kde.profiles import exponential

_WORTH_TRYING = 2e7  # Nanoseconds. Finding how many nodes a group needs takes a few million.
_REFINEMENTS = (1, 2, 3, 4, 6, 8, 12)  # Nodes to the widest side of a cell, round a tip.


class Offer(NamedTuple):
    cost: Floats  # Per group; infinite where the method cannot serve.
    parts: Callable[[Flags], list[Part]]  # For the groups that take it.


def offers(model: Model, stamping: Floats) -> Iterator[Offer]:
    if not model.repeats.any():
        return
    profile = model.kernel.profile
    if model.factors:
        yield from _piecewise(model)
        return
    cubic, error = cubic_of(profile)
    # Rows round a ring can all have the worst error, and under a quarter of their peak.
    if 8 * error < model.tolerance and (possible := can_sweep(model)).any():
        sweeping = np.where(possible, sweep_cost(model), np.inf)
        yield Offer(sweeping, lambda chosen: [Sweep(model, chosen, cubic)])
        stamping = np.minimum(stamping, sweeping)
    if profile.compact and not model.cell_means and len(model.grid.size) == 2:
        yield from _round_rims(model)
    if model.cell_means or not (profile.creased or profile.pointed):
        yield _sampled(model, stamping)
    elif profile is exponential:
        yield _round_tips(model, stamping)


def _cost(model: Model, cells: Floats, per_cell: Floats | Ints, order: int) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        room = max(MAX_NODES / len(model.rows), 2 * model.grid.cells)
        fits = model.repeats & ((cells * per_cell).prod(axis=-1) <= room)
        return np.where(fits, repeating_cost(model, cells, per_cell, order), np.inf)


def _piecewise(model: Model) -> Iterator[Offer]:
    needed, (_, cells) = piecewise.nodes_needed(model), piecewise.pieces_spanned(model)
    for count in np.unique(needed[np.isfinite(needed)]).astype(int).tolist():
        per_cell = np.full(cells.shape, piecewise.pieces_per_cell(model.kernel.profile) * count)
        cost = np.where(needed == count, _cost(model, cells, per_cell, count), np.inf)
        yield Offer(cost, partial(_alone, piecewise.PiecewiseLattice, model, count))


def _alone(method: Callable[..., Part], model: Model, count: int, chosen: Flags) -> list[Part]:
    return [method(model, chosen, count)]


def _round_rims(model: Model) -> Iterator[Offer]:
    """The nodes that suit the profile along a radius. Across one, a point needs more."""
    needed, (_, cells) = piecewise.nodes_needed(model), cells_spanned(model, model.reach)
    if model.kernel.profile.pointed:
        needed = np.maximum(needed, 3 + (model.tolerance < 1e-4))
    needed[(model.reach * model.bandwidth > model.grid.high - model.grid.low).any(axis=1)] = np.inf
    for count in np.unique(needed[needed <= 4]).astype(int).tolist():
        cost = _cost(model, cells, np.full(cells.shape, count), count) + rim_cost(model)
        yield Offer(
            np.where(needed == count, cost, np.inf), partial(_alone, RimLattice, model, count)
        )


def _sampled(model: Model, best: Floats) -> Offer:
    _, cells = cells_spanned(model, lattice_margin(model))
    per_cell, found = np.ones(cells.shape, np.int64), np.zeros(len(best), bool)

    def affordable(group: int, nodes: Ints) -> bool:
        cost = _cost(model, cells, np.broadcast_to(nodes, cells.shape).astype(float), order)
        return bool(cost[group] < best[group])

    order = sampled_lattice.ORDER
    for group in np.flatnonzero(best > _WORTH_TRYING).tolist():
        nodes = sampled_lattice.nodes_per_cell(model, group, partial(affordable, group))
        if nodes is not None:
            per_cell[group], found[group] = nodes, True
    cost = np.where(found, _cost(model, cells, per_cell, order), np.inf)
    return Offer(cost, lambda chosen: _on_samples(model, chosen, per_cell))


def _round_tips(model: Model, limit: Floats) -> Offer:
    """A finer lattice leaves a smaller tip."""
    _, cells = cells_spanned(model, lattice_margin(model))
    cell, axes = model.grid.cell / model.smoothing.thinnest, len(model.grid.size)
    best, per_cell, softening = limit.copy(), np.ones(cells.shape, np.int64), np.ones(len(cells))
    for refinement in _REFINEMENTS:
        step = cell.max(axis=1, keepdims=True) / refinement
        nodes = np.ceil(cell / step - 0.1).clip(1).astype(np.int64)
        own = tip.least_softening((cell / nodes).max(axis=1), axes, model.tolerance)
        cost = _cost(model, cells, nodes, tip.ORDER)
        cost += tip_cost(model, tip.tip_radius(own.clip(max=tip.WIDEST), model.tolerance))
        better = (cost < best) & (own <= tip.WIDEST)
        best[better], per_cell[better], softening[better] = cost[better], nodes[better], own[better]

    def parts(chosen: Flags) -> list[Part]:
        return _on_samples(model, chosen, per_cell, tip.TipStamp(model, chosen, softening))

    return Offer(np.where(best < limit, best, np.inf), parts)


def _on_samples(
    model: Model, chosen: Flags, per_cell: Ints, tips: tip.TipStamp | None = None
) -> list[Part]:
    far = RadialStamp(model, chosen).for_far_rows() if spills(model) else None
    return [part for part in (SampledLattice(model, chosen, per_cell, tips), tips, far) if part]
