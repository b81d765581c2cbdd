"""Compute the leave-one-out likelihood of binned rows (Duin, 1976)."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.kde.bandwidth.neighbour_sums import neighbour_summer
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.spaces.metrics.distances import distance_code
from pipeline.kde.spaces.metrics.tree import build_tree
from pipeline.kde.spaces.metrics.whitening import Whitening
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summary.reductions.binning import Cells

# No row counts as less likely than this many nats below a lone neighbour's peak in a typical place,
# so one that lies more than about 14 bandwidths from all others has no pull.
_FLOOR = 100.0
_LEAF_CELLS = 48
_PARALLEL_FROM_CELLS = 1500  # Fewer are summed sooner than threads can be woken.


class Likelihood:
    """One group's likelihood is a function of factors on its `reference` Gaussian.

    The cells' `width` is such a factor too. A row is left out of its own density and, with
    `drop_ties`, so is the rest of its cell.
    """

    def __init__(
        self, cells: Cells, width: Floats, reference: Smoothing, scanner: Scanner, n: float
    ) -> None:
        self.reference, self.scanner, self.width = reference, scanner, width
        self.exact = cells.scatter < 1e-7
        self.cells = count = len(cells.weights)
        points = Points(tuple(cells.places), None, np.array([0, count]), 0)
        whitened = Whitening(reference, np.zeros(reference.h.shape))(points).columns
        # The tree reorders its rows, and the last of them says how.
        rows = np.array([*whitened, np.arange(count)]).clip(-1e100, 1e100)
        nodes, boxes = build_tree(rows, 0, count, _LEAF_CELLS)
        used = nodes[:, 1] > 0
        order, self._nodes, self._boxes = rows[-1].astype(int), nodes[used], boxes[used]
        self._leaves = np.flatnonzero(self._nodes[:, 2] == 0)
        self._shares = cells.weights[order] / cells.weights.sum()
        self._places, self._left_out = rows[:-1], cells.left_out[order] / cells.weights.sum()
        has_others = self._shares > self._left_out * (1 + 1e-9)
        self._ties = np.where(has_others, self._shares - self._left_out, 0.0)
        # A heavy cell that is left out of its own sum must not dominate its neighbours' sums.
        self._capped = np.minimum(self._shares, 2 * np.quantile(self._shares, 0.98, method="lower"))
        self._capped /= self._capped.sum()
        on_sphere = reference.space.geographic
        self._narrowing = np.cos(np.radians(cells.places[1, order])) if on_sphere else 1.0
        self._depth = _FLOOR + math.log(n) + 2 * (len(width) - 1)
        self._sums: dict[tuple[bytes, bool], tuple[Floats, Floats]] = {}

    @property
    def has_ties(self) -> bool:
        return bool(self._ties.any())

    def floor(self, factors: Floats, drop_ties: bool) -> float:
        """Return the least log density that a row is counted with."""
        return float(np.median(self._log_densities(factors, drop_ties, False)[0])) - self._depth

    def score(self, factors: Floats, drop_ties: bool, floor: float | None = None) -> float:
        """Return the mean leave-one-out log density."""
        floor = self.floor(factors, drop_ties) if floor is None else floor
        logs, _ = self._log_densities(factors, drop_ties, False)
        return float(np.logaddexp(logs, floor) @ (self._capped if drop_ties else self._shares))

    def with_slopes(self, factors: Floats, drop_ties: bool, floor: float) -> tuple[float, Floats]:
        """Return the score and its gradient in the factors' logarithms, in flat space."""
        logs, slopes = self._log_densities(factors, drop_ties, True)
        floored = np.logaddexp(logs, floor)
        shares = self._capped if drop_ties else self._shares
        return float(floored @ shares), slopes @ (shares * np.exp(logs - floored))

    def _log_densities(
        self, factors: Floats, drop_ties: bool, slopes: bool
    ) -> tuple[Floats, Floats]:
        smoothing = replace(self.reference, bandwidth=self.reference.bandwidth * factors)
        others, squares = self._neighbours(factors, drop_ties, slopes)
        # Without the cell, the rest of the kernel must hold all of its mass.
        thinness = self.reference.narrowest[0] / self.reference.h[0]
        hole = np.prod(self.width * thinness / factors / math.sqrt(2 * math.pi)) * self._narrowing
        hole = np.minimum(hole, 0.5) if drop_ties and not self.exact else 0.0
        with np.errstate(divide="ignore", invalid="ignore"):
            sums = others if drop_ties else np.logaddexp(others, np.log(self._ties))
            rest = np.maximum(1 - (self._capped if drop_ties else self._left_out), 1e-300)
            logs = sums - np.log(rest * (1 - hole)) - smoothing.log_mass[0]
            return logs, squares * np.nan_to_num(np.exp(others - sums)) - 1 / (1 - hole)

    def _neighbours(self, factors: Floats, drop_ties: bool, slopes: bool) -> tuple[Floats, Floats]:
        if not slopes and (known := self._sums.get((factors.tobytes(), drop_ties))):
            return known
        reference, axes = self.reference, len(self._places)
        scale = np.broadcast_to(1 / (factors[0] if reference.space.geographic else factors), axes)
        logs = np.full(self.cells, -np.inf)
        squares = np.zeros((axes if slopes else 0, self.cells))
        weights = self._capped if drop_ties else self._shares
        rows = np.vstack([self._places * scale[:, None], weights])
        summer = neighbour_summer(distance_code(reference.kernel, reference.space.geographic))
        add = partial(summer, rows, self._nodes, self._boxes * scale)
        reach = math.sqrt(2 * self._depth + 4 * axes)
        arc_h = math.radians(reference.h[0, -1] * factors[-1])
        jobs = 8 if self.cells >= _PARALLEL_FROM_CELLS else 1
        leaves = [self._leaves[k::jobs].copy() for k in range(jobs)]
        self.scanner.run("", [partial(add, share, reach, arc_h, logs, squares) for share in leaves])
        if not slopes:
            self._sums[(factors.tobytes(), drop_ties)] = logs, squares
        return logs, squares
