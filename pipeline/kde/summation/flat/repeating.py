"""Sum any kernel from a lattice whose nodes repeat from cell to cell of an even flat grid."""

from abc import abstractmethod

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.summation.flat.responses import cells_in_reach, in_cells
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.correlation import add_correlation, correlation_costs
from pipeline.kde.summation.shared.costs import (
    LEAST_LATTICE_COST,
    RADIAL_MEAN,
    room_for_nodes,
    spreading_cost,
)
from pipeline.kde.summation.shared.lattice import Lattice, Layout

_NODES_PER_JOB = 1 << 21


def cells_spanned(problem: Problem, margin: float) -> tuple[Floats, Floats]:
    """Return, per group and axis, the first and the count of the cells that hold the rows within
    `margin` bandwidths of the grid. A spare cell on each side allows for rounding."""
    grid, (least, most) = problem.grid, problem.extent
    with np.errstate(over="ignore", invalid="ignore"):
        room = margin * problem.bandwidth / grid.cell
        low, high = -room, grid.size + room
        if not (problem.images and problem.kernel.heavy_tailed):  # Those images have no end.
            low, high = (((end - grid.low) / grid.cell).clip(low, high) for end in (least, most))
        return np.floor(low) - 1, np.maximum(np.floor(high) - np.floor(low), 0) + 3


def repeating_cost(problem: Problem, cells: Floats, per_cell: Floats | Ints, order: int) -> Floats:
    """Return the cost of a lattice that spans so many cells, with so many nodes to each.

    It is infinite for a group whose cells do not repeat, or whose lattice would be too large.
    """
    size = np.array(problem.grid.size)
    with np.errstate(over="ignore", invalid="ignore"):
        across = 2 * problem.reach * problem.bandwidth / problem.grid.cell + 3
        reached = np.minimum(across, cells + size)
        results, window = np.minimum(cells + reached, size), reached * per_cell
        summing = np.minimum(*correlation_costs(results, window, per_cell.astype(np.float64)))
        radial_means = problem.cell_means and not problem.separable
        per_response = RADIAL_MEAN[len(size)] if radial_means else 20
        nodes = (cells * per_cell).prod(axis=1)
        cost = spreading_cost(problem, nodes, order) + summing + per_response * window.prod(axis=1)
        fits = problem.shift_invariant & (nodes <= room_for_nodes(problem))
        return np.where(fits, cost + 2 * LEAST_LATTICE_COST, np.inf)


class RepeatingLattice(Lattice):
    """Every cell has the same nodes, so one window serves all. Arrays are per group and axis."""

    banded_axis = 0
    overhang = 0  # Whole cells by which a cell's nodes may lie past it.
    per_cell: Ints  # Nodes.
    node_0: Ints  # Where the first node is, counted from the first one in cell 0.

    def __init__(self, problem: Problem, layout: Layout, order: int, chosen: Flags) -> None:
        super().__init__(layout, order, chosen)
        self.problem = problem

    @classmethod
    def may_serve(cls, problem: Problem) -> bool:
        """Return whether any lattice of this kind may. A Gaussian has a better one."""
        return bool(problem.shift_invariant.any()) and not problem.kernel.is_gaussian

    def serves(self, problem: Problem) -> bool:
        return self.problem.has_same_stamps(problem)

    def bands(self, problem: Problem) -> int:
        """Return the number of jobs, each of which also reads the nodes in reach on either side."""
        reach = (problem.reach * problem.bandwidth[self.chosen, 0]).max() / problem.grid.cell[0]
        by_nodes = -(-self.size // int(self.chosen.sum()) // _NODES_PER_JOB)
        bands = max(super().bands(problem), by_nodes)
        return max(min(bands, int(problem.grid.size[0] / (4 * reach + 1))), 1)

    def extra_reach(self, first: Ints, last: Ints, group: int) -> float:
        """Return how far past its usual reach the kernel must go, for rows between these cells."""
        return 0.0

    @abstractmethod
    def window(self, unit: Problem, group: int, first: Ints, last: Ints) -> tuple[Floats, int]:
        """Return the weight in cell 0's value of each node of the cells from `first` to `last`, and
        the number of extra nodes that the window has on either side."""

    def convolve(
        self, state: Floats, problem: Problem, group: int, band: slice, out: Floats
    ) -> None:
        nodes, per_cell, grid = self.nodes(state, group), self.per_cell[group], problem.grid
        low = self.node_0[group] // per_cell
        high = (self.node_0[group] + nodes.shape) // per_cell
        unit = in_cells(self.problem, group, self.extra_reach(low, high, group))
        # No cell lies further from a node than this, however wide the kernel.
        reach, spare = cells_in_reach(unit), 2 * self.order
        first = np.maximum(-reach - self.overhang, low - grid.size - spare)
        last = np.minimum(reach, high + spare)
        if (first > last).any():
            return
        window, before = self.window(unit, group, first, last)
        start = first * per_cell - before - self.node_0[group]
        start[0] += band.start * per_cell[0]
        add_correlation(nodes, window / grid.cell.prod(), per_cell, start, out[band])
