"""The methods for a kernel with corners on an even flat grid, and what each would cost."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.kernels.profiles import exponential
from pipeline.kde.summation.costs import MAX_NODES, repeating_cost, rim_cost, sweep_cost, tip_cost
from pipeline.kde.summation.flat import piecewise, sampled_lattice
from pipeline.kde.summation.flat.radial_stamp import RadialStamp
from pipeline.kde.summation.flat.repeating_lattice import cells_spanned
from pipeline.kde.summation.flat.rim_lattice import RimLattice
from pipeline.kde.summation.flat.sampled_lattice import SampledLattice
from pipeline.kde.summation.flat.sweep import Sweep, can_sweep, cubic_of
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared import tip
from pipeline.kde.summation.shared.far_rows import lattice_margin, spills
from pipeline.kde.summation.shared.method import Method

_WORTH_TRYING = 2e7  # Nanoseconds. Finding how many nodes a group needs takes a few million.
_REFINEMENTS = (1, 2, 3, 4, 6, 8, 12)  # Nodes to the widest side of a cell, round a tip.


class Offer(NamedTuple):
    cost: Floats  # Per group; infinite where the method cannot serve.
    parts: Callable[[Flags], list[Method]]  # For the groups that take it.


def offers(problem: Problem, stamping: Floats) -> Iterator[Offer]:
    if not problem.repeats.any():
        return
    profile = problem.kernel.profile
    if problem.factors:
        yield from _piecewise(problem)
        return
    cubic, error = cubic_of(profile)
    # Rows round a ring can all have the worst error, and under a quarter of their peak.
    if 8 * error < problem.tolerance and (possible := can_sweep(problem)).any():
        sweeping = np.where(possible, sweep_cost(problem), np.inf)
        yield Offer(sweeping, lambda chosen: [Sweep(problem, chosen, cubic)])
        stamping = np.minimum(stamping, sweeping)
    if profile.compact and not problem.cell_means and len(problem.grid.size) == 2:
        yield from _round_rims(problem)
    if problem.cell_means or not (profile.creased or profile.pointed):
        yield _sampled(problem, stamping)
    elif profile is exponential:
        yield _round_tips(problem, stamping)


def _cost(problem: Problem, cells: Floats, per_cell: Floats | Ints, order: int) -> Floats:
    with np.errstate(over="ignore", invalid="ignore"):
        room = max(MAX_NODES / len(problem.rows), 2 * problem.grid.cells)
        fits = problem.repeats & ((cells * per_cell).prod(axis=-1) <= room)
        return np.where(fits, repeating_cost(problem, cells, per_cell, order), np.inf)


def _piecewise(problem: Problem) -> Iterator[Offer]:
    needed, (_, cells) = piecewise.nodes_needed(problem), piecewise.pieces_spanned(problem)
    for count in np.unique(needed[np.isfinite(needed)]).astype(int).tolist():
        per_cell = np.full(cells.shape, piecewise.pieces_per_cell(problem.kernel.profile) * count)
        cost = np.where(needed == count, _cost(problem, cells, per_cell, count), np.inf)
        yield Offer(cost, partial(_alone, piecewise.PiecewiseLattice, problem, count))


def _alone(
    method: Callable[..., Method], problem: Problem, count: int, chosen: Flags
) -> list[Method]:
    return [method(problem, chosen, count)]


def _round_rims(problem: Problem) -> Iterator[Offer]:
    """The nodes that suit the profile along a radius. Across one, a point needs more."""
    needed, (_, cells) = piecewise.nodes_needed(problem), cells_spanned(problem, problem.reach)
    if problem.kernel.profile.pointed:
        needed = np.maximum(needed, 3 + (problem.tolerance < 1e-4))
    needed[
        (problem.reach * problem.bandwidth > problem.grid.high - problem.grid.low).any(axis=1)
    ] = np.inf
    for count in np.unique(needed[needed <= 4]).astype(int).tolist():
        cost = _cost(problem, cells, np.full(cells.shape, count), count) + rim_cost(problem)
        yield Offer(
            np.where(needed == count, cost, np.inf), partial(_alone, RimLattice, problem, count)
        )


def _sampled(problem: Problem, best: Floats) -> Offer:
    _, cells = cells_spanned(problem, lattice_margin(problem))
    per_cell, found = np.ones(cells.shape, np.int64), np.zeros(len(best), bool)

    def affordable(group: int, nodes: Ints) -> bool:
        cost = _cost(problem, cells, np.broadcast_to(nodes, cells.shape).astype(float), order)
        return bool(cost[group] < best[group])

    order = sampled_lattice.ORDER
    for group in np.flatnonzero(best > _WORTH_TRYING).tolist():
        nodes = sampled_lattice.nodes_per_cell(problem, group, partial(affordable, group))
        if nodes is not None:
            per_cell[group], found[group] = nodes, True
    cost = np.where(found, _cost(problem, cells, per_cell, order), np.inf)
    return Offer(cost, lambda chosen: _on_samples(problem, chosen, per_cell))


def _round_tips(problem: Problem, limit: Floats) -> Offer:
    """A finer lattice leaves a smaller tip."""
    _, cells = cells_spanned(problem, lattice_margin(problem))
    cell, axes = problem.grid.cell / problem.smoothing.thinnest, len(problem.grid.size)
    best, per_cell, softening = limit.copy(), np.ones(cells.shape, np.int64), np.ones(len(cells))
    for refinement in _REFINEMENTS:
        step = cell.max(axis=1, keepdims=True) / refinement
        nodes = np.ceil(cell / step - 0.1).clip(1).astype(np.int64)
        own = tip.least_softening((cell / nodes).max(axis=1), axes, problem.tolerance)
        cost = _cost(problem, cells, nodes, tip.ORDER)
        cost += tip_cost(problem, tip.tip_radius(own.clip(max=tip.WIDEST), problem.tolerance))
        better = (cost < best) & (own <= tip.WIDEST)
        best[better], per_cell[better], softening[better] = cost[better], nodes[better], own[better]

    def parts(chosen: Flags) -> list[Method]:
        return _on_samples(problem, chosen, per_cell, tip.TipStamp(problem, chosen, softening))

    return Offer(np.where(best < limit, best, np.inf), parts)


def _on_samples(
    problem: Problem, chosen: Flags, per_cell: Ints, tips: tip.TipStamp | None = None
) -> list[Method]:
    far = RadialStamp(problem, chosen).for_far_rows() if spills(problem) else None
    return [part for part in (SampledLattice(problem, chosen, per_cell, tips), tips, far) if part]
