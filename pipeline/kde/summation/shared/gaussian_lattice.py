"""Choose the spline order of a Gaussian lattice, in flat space or on the sphere."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.costs import room_for_nodes, spreading_cost
from pipeline.kde.summation.shared.lattice import Lattice, Layout
from pipeline.kde.summation.shared.method import Offer
from pipeline.kde.summation.shared.spline import ORDERS


class GaussianLattice(Lattice):
    """Rows are spread with B-splines, as in particle-mesh Ewald sums (Essmann et al., 1995)."""

    @classmethod
    @abstractmethod
    def suits(cls, problem: Problem) -> Flags:
        """Return which groups of a Gaussian problem it can sum."""

    @classmethod
    @abstractmethod
    def layout_for(cls, problem: Problem, order: int, padded: bool = False) -> Layout:
        """Return the layout that meets the tolerance. A `padded` one lets the grid move."""

    @classmethod
    @abstractmethod
    def convolving_cost(cls, problem: Problem, layout: Layout, order: int) -> Floats: ...

    @classmethod
    def offers(
        cls, problem: Problem, to_beat: Floats, widest: Problem | None = None
    ) -> Iterator[Offer]:
        """Offer the order that saves most. With `widest`, it serves every bandwidth up to that."""
        if not problem.kernel.is_gaussian or not (suited := cls.suits(widest or problem)).any():
            return
        options = []
        for order in ORDERS:
            layout = cls.layout_for(problem, order)
            layout = layout.union(cls.layout_for(widest, order, padded=True)) if widest else layout
            with np.errstate(over="ignore", invalid="ignore"):
                cost = spreading_cost(problem, layout.storage(order), order)
                cost = cost + cls.convolving_cost(problem, layout, order)
                fits = suited & (_peak_storage(problem, layout, order) <= room_for_nodes(problem))
                options.append((np.where(fits & (cost < to_beat), cost, np.inf), layout, order))
        totals = [np.minimum(cost, to_beat)[problem.rows > 0].sum() for cost, _, _ in options]
        cost, layout, order = options[totals.index(min(totals))]
        yield Offer(cost, lambda chosen: [cls(layout, order, chosen)])


def _peak_storage(problem: Problem, layout: Layout, order: int) -> Floats:
    """Count the nodes held, with the margin that a correlated kernel is first blurred into."""
    if problem.smoothing.correlation is None:
        return layout.storage(order)
    margin = problem.reach * problem.bandwidth
    return Layout(layout.low - margin, layout.high + margin, layout.step).storage(order)
