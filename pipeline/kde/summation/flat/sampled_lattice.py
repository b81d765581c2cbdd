"""Sum radial kernels with corners from a lattice of B-splines a fraction of a cell apart.

That serves wherever a cell's value changes smoothly enough as a row moves: cell means, which
average the corners away, a kernel whose edge is smooth, and the exponential without its tip. How
many nodes it takes is found by trying them against the stamp.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.kernels.profiles import exponential
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.spaces.space import FLAT
from pipeline.kde.summation.flat.radial_stamp import RadialStamp
from pipeline.kde.summation.flat.repeating import RepeatingLattice, cells_spanned, repeating_cost
from pipeline.kde.summation.flat.responses import cells_in_reach, in_cells, unit_problem, window_of
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared import tip
from pipeline.kde.summation.shared.far_rows import has_far_rows, lattice_margin
from pipeline.kde.summation.shared.lattice import Layout
from pipeline.kde.summation.shared.method import Method, Offer
from pipeline.kde.summation.shared.spline import pieces, sharpen, sharpening_taps

ORDER = 4  # A higher one follows a corner no better.
_MOST_CELLS = {2: 64, 3: 16}  # In reach. A wider kernel is tried at this, where it does no better.
_TRIED = 4  # Places between two nodes.
# Rows all round a cell can each have the worst error, and a far lower peak than rows at one point.
_SHARE = 1 / 5
_WORTH_TRYING = 2e7  # Nanoseconds. Finding how many nodes a group needs takes a few million.
_REFINEMENTS = (1, 2, 3, 4, 6, 8, 12)  # Nodes to the widest side of a cell, round a tip.


def _sharpened(window: Floats, axis: int, order: int) -> Floats:
    """Sharpen a window along one axis, which lengthens it by half the taps at each end."""
    taps, lines = sharpening_taps(order), np.moveaxis(window, axis, -1)
    padded = np.zeros((lines.size // lines.shape[-1], lines.shape[-1] + 2 * len(taps) - 2))
    padded[:, len(taps) - 1 : 1 - len(taps)] = lines.reshape(len(padded), -1)
    return np.moveaxis(sharpen(padded, taps).reshape(*lines.shape[:-1], -1), -1, axis)


@lru_cache(maxsize=4096)  # Tiles ask again and again.
def _error(
    kernel: Kernel,
    shape: tuple[float, ...],
    cell_means: bool,
    tolerance: float,
    axis: int,
    nodes: int,
) -> float:
    """Return the error over the peak, for one row that moves along an axis with so many nodes to a
    cell. `shape` holds the bandwidths, and then any correlations."""
    axes = kernel.dimensions
    correlation = np.reshape(shape[axes:], (1, axes, axes)) if shape[axes:] else None
    smoothing = Smoothing(kernel, FLAT, np.array([shape[:axes]]), correlation)
    unit = unit_problem(smoothing, cell_means, tolerance)
    places, reach = [np.array([0.07, 0.5])] * axes, cells_in_reach(unit)
    places[axis] = np.arange(nodes * _TRIED) / (nodes * _TRIED)
    true = np.moveaxis(window_of(unit, places, -reach - 1, reach + 1), axis, -1)
    at_nodes = _sharpened(true[..., ::_TRIED], true.ndim - 1, ORDER)
    before = len(sharpening_taps(ORDER)) // 2 - (ORDER // 2 - 1)
    stencils = np.lib.stride_tricks.sliding_window_view(at_nodes[..., before:], ORDER, axis=-1)
    weights = np.vander(np.arange(_TRIED) / _TRIED, ORDER) @ pieces(ORDER)
    estimate = stencils[..., : true.shape[-1] // _TRIED, :] @ weights.T
    return float(np.abs(estimate.reshape(true.shape) - true).max() / true.max())


def nodes_per_cell(problem: Problem, group: int, affordable: Callable[[Ints], bool]) -> Ints | None:
    """Return about the fewest nodes along each axis that meet the tolerance, if affordable."""
    unit, axes = in_cells(problem, group), len(problem.grid.size)
    correlation = () if unit.smoothing.correlation is None else unit.smoothing.correlation.ravel()
    tried = np.minimum(unit.bandwidth[0], _MOST_CELLS[axes] / unit.reach)
    shape = (*(float(f"{h:.6e}") for h in tried), *correlation)
    error = partial(_error, problem.kernel, shape, problem.cell_means, problem.tolerance)
    allowed = _SHARE * problem.tolerance * (10 if problem.cell_means else 1) * 2 / axes
    nodes = np.ceil(np.minimum(2 / problem.kernel.deviation / unit.smoothing.narrowest[0], 1e6))
    while affordable(counts := nodes.astype(np.int64)):
        excess = np.array([error(axis, int(counts[axis])) for axis in range(axes)]) / allowed
        if (excess <= 1).all():
            return counts
        nodes = np.where(excess > 1, np.ceil(nodes * np.clip(excess ** (1 / 3), 1.15, 4)), nodes)
    return None


class SampledLattice(RepeatingLattice):
    """This lattice takes its window from the stamp's values at evenly spaced nodes."""

    name = "sampled lattice"
    near_only = True

    @classmethod
    def offers(cls, problem: Problem, to_beat: Floats) -> Iterator[Offer]:
        profile = problem.kernel.profile
        if not cls.may_serve(problem) or problem.separable:
            return
        if problem.cell_means or not (profile.has_sharp_edge or profile.has_cusp):
            yield _whole_kernel(problem, to_beat)
        elif profile is exponential:
            yield _without_tips(problem, to_beat)

    def __init__(
        self, problem: Problem, chosen: Flags, per_cell: Ints, tips: tip.TipStamp | None
    ) -> None:
        """Lay out a lattice for whatever the `tips` leave of the kernel."""
        grid, order = problem.grid, tip.ORDER if tips else ORDER
        first, cells = np.where(chosen[:, None], cells_spanned(problem, lattice_margin(problem)), 0)
        low = grid.low + first * grid.cell
        layout = Layout(low, low + cells * grid.cell, grid.cell / per_cell)
        super().__init__(problem, layout, order, chosen)
        self.per_cell, self.tips = per_cell, tips
        self.node_0 = first.astype(np.int64) * per_cell + 1 - order // 2

    def extra_reach(self, first: Ints, last: Ints, group: int) -> float:
        problem = self.problem
        if not problem.kernel.heavy_tailed:
            return 0.0
        cells_outside = np.maximum(np.maximum(-first, last + 1 - problem.grid.size), 0)
        outside = cells_outside * problem.grid.cell
        distance = float(np.linalg.norm(outside / problem.smoothing.narrowest[group]))
        return min(distance, lattice_margin(problem))

    def window(self, unit: Problem, group: int, first: Ints, last: Ints) -> tuple[Floats, int]:
        places = [np.arange(nodes) / nodes for nodes in self.per_cell[group]]
        window = window_of(unit, places, first, last)
        if self.tips:
            window -= window_of(unit, places, first, last, partial(self.tips.like, group))
        for axis in range(window.ndim):
            window = _sharpened(window, axis, self.order)
        return window, len(sharpening_taps(self.order)) // 2


def _whole_kernel(problem: Problem, to_beat: Floats) -> Offer:
    _, cells = cells_spanned(problem, lattice_margin(problem))
    per_cell, possible = np.ones(cells.shape, np.int64), np.zeros(len(to_beat), bool)

    def affordable(group: int, nodes: Ints) -> bool:
        counts = np.broadcast_to(nodes, cells.shape).astype(float)
        return bool(repeating_cost(problem, cells, counts, ORDER)[group] < to_beat[group])

    for group in np.flatnonzero(to_beat > _WORTH_TRYING).tolist():
        if (nodes := nodes_per_cell(problem, group, partial(affordable, group))) is not None:
            per_cell[group], possible[group] = nodes, True
    cost = np.where(possible, repeating_cost(problem, cells, per_cell, ORDER), np.inf)
    return Offer(cost, lambda chosen: _methods(problem, chosen, per_cell, None))


def _without_tips(problem: Problem, to_beat: Floats) -> Offer:
    """Offer the cheapest lattice whose tips are stamped. A finer lattice leaves a smaller tip."""
    _, cells = cells_spanned(problem, lattice_margin(problem))
    cell, axes = problem.grid.cell / problem.smoothing.narrowest, len(problem.grid.size)
    best, per_cell, softening = to_beat.copy(), np.ones(cells.shape, np.int64), np.ones(len(cells))
    for refinement in _REFINEMENTS:
        step = cell.max(axis=1, keepdims=True) / refinement
        nodes = np.ceil(cell / step - 0.1).clip(1).astype(np.int64)
        least = tip.least_softening((cell / nodes).max(axis=1), axes, problem.tolerance)
        cost = repeating_cost(problem, cells, nodes, tip.ORDER)
        cost += tip.tip_cost(problem, least.clip(max=tip.WIDEST))
        better = (cost < best) & (least <= tip.WIDEST)
        best[better] = cost[better]
        per_cell[better], softening[better] = nodes[better], least[better]

    def methods(chosen: Flags) -> list[Method]:
        return _methods(problem, chosen, per_cell, tip.TipStamp(problem, chosen, softening))

    return Offer(np.where(best < to_beat, best, np.inf), methods)


def _methods(
    problem: Problem, chosen: Flags, per_cell: Ints, tips: tip.TipStamp | None
) -> list[Method]:
    far = RadialStamp(problem, chosen).for_far_rows() if has_far_rows(problem) else None
    lattice = SampledLattice(problem, chosen, per_cell, tips)
    return [method for method in (lattice, tips, far) if method]
