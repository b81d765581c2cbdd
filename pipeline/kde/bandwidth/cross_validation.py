"""Search for the bandwidth with the greatest leave-one-out likelihood (Duin, 1976).

The search first finds one factor on the reference bandwidth, binning more finely until the cells
resolve it, and then a factor for each column. Tied rows predict each other perfectly, and so can
draw the bandwidth towards 0. Where they would halve it, each row's ties are left out with it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kde.bandwidth.likelihood import Likelihood
from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summary.reductions.binning import MAX_COLUMNS, Cells
from pipeline.kde.summary.searches import Binned, Search, Unbinned

SUBSAMPLE_ROWS = 10_000

_REFINEMENTS = 6  # Rows that still share a cell after so many binnings count as tied.
_TIED = 0.05  # A column with a smaller share of tied rows cannot be collapsed by them.
_LEAST, _MOST = 1e-7, 1e7  # The range of factors on the reference bandwidth.


class Validated(NamedTuple):
    """This is the result of one group's cross-validation."""

    factors: Floats  # On the reference bandwidth, per column.
    curve: Floats  # Two rows: multiples of the chosen bandwidth, and the mean log likelihood.
    subsample: int | None  # Its rows, if the search did not see them all.
    ties_left_out: bool


@dataclass(frozen=True)
class CrossValidation:
    """Search for one group's bandwidth, as factors on its `reference`."""

    scanner: Scanner
    reference: Smoothing  # One group's.
    rows: int
    n: float
    least: Floats  # Factors, from the rounding of each column.
    tied: Floats  # Per column, the share of rows with ties that no rounding explains.
    free_columns: bool

    def search(self) -> Search[Validated]:
        axes = len(self.least)
        binnable = axes <= MAX_COLUMNS and self.rows > (300, 2000)[axes - 1]
        if binnable and (validated := (yield from self._on_cells())):
            return validated
        cells = yield Unbinned(SUBSAMPLE_ROWS)
        assert cells is not None
        binned = self._likelihood(cells, np.zeros(axes))
        factors, drop_ties = self._resolve_ties([binned], self._best_factor(binned, 1.0, False))
        factors = yield from self._by_column(binned, factors, drop_ties)
        curve = self._curve(binned, factors, drop_ties)
        if self.rows <= SUBSAMPLE_ROWS:
            return Validated(factors, curve, None, drop_ties)
        shrink = (SUBSAMPLE_ROWS / self.rows) ** (1 / (axes + 4))
        return Validated(self._floored(factors * shrink), curve, SUBSAMPLE_ROWS, drop_ties)

    @property
    def _fineness(self) -> float:
        """A bandwidth spans this many cells. In two columns, work grows as its fourth power."""
        if len(self.least) == 1 or self.rows <= 20_000:
            return 8.0
        return 4.0 if self.rows <= 500_000 else 2.0

    def _on_cells(self) -> Search[Validated | None]:
        binnings: list[Likelihood] = []
        factor = best = 1.0
        for _ in range(_REFINEMENTS):
            width = np.full(len(self.least), factor / self._fineness)
            if (cells := (yield Binned(width * self.reference.narrowest[0]))) is None:
                break
            binnings.append(self._likelihood(cells, width))
            best = self._best_factor(binnings[-1], factor, False)
            if not self._unresolved(binnings[-1], np.array(best)).any():
                break
            # Rows in tight clusters need cells as fine as the clusters.
            factor = min(factor / 4, 4 * self._fineness * width[0] * cells.scatter)
        if not binnings:
            return None
        factors, drop_ties = self._resolve_ties(binnings, best)
        binned = next((c for c in binnings if not self._unresolved(c, factors).any()), None)
        if binned is None:
            return None
        factors = yield from self._by_column(binned, factors, drop_ties)
        return Validated(factors, self._curve(binned, factors, drop_ties), None, drop_ties)

    def _likelihood(self, cells: Cells, width: Floats) -> Likelihood:
        return Likelihood(cells, width, self.reference, self.scanner, self.n)

    def _floored(self, factors: Floats) -> Floats:
        return np.maximum(factors, self.least if self.free_columns else self.least.max())

    def _uniform(self, factor: float) -> Floats:
        return self._floored(np.full(len(self.least), factor))

    def _finest(self, binned: Likelihood) -> Floats:
        """Return the least factors that these cells can judge."""
        cells = 0.0 if binned.exact else max(self._fineness / 2.5, 1.2)
        return np.maximum(binned.width * cells, _LEAST)

    def _unresolved(self, binned: Likelihood, factors: Floats) -> Flags:
        finest = self._finest(binned)
        return (factors < 1.01 * finest) & (finest > self._uniform(0.0)) & (not binned.exact)

    def _resolve_ties(self, binnings: list[Likelihood], plain: float) -> tuple[Floats, bool]:
        """Return the `plain` optimum, or the one without ties if that is over twice as wide."""
        factors, binned = self._uniform(plain), binnings[-1]
        if not self.tied.any() or not binned.has_ties or binned.cells == 1:
            return factors, False
        scores = [binned.score(multiple * factors, True) for multiple in (1, 1.8, 2.2)]
        if scores[2] < max(scores):
            return factors, False
        for binned in reversed(binnings):  # Fine cells are too slow to try far wider bandwidths on.
            most = _MOST if binned is binnings[0] else 8 * self._fineness * binned.width[0]
            start = min(self._fineness * binned.width[0] or 1.0, most)
            if (untied := self._best_factor(binned, start, True, most)) < most / 1.01:
                break
        return self._uniform(untied), True

    def _best_factor(
        self, binned: Likelihood, start: float, drop_ties: bool, most: float = _MOST
    ) -> float:
        """Walk out both ways until the score has fallen for good, then polish the best step."""
        from scipy.optimize import minimize_scalar

        least = max(self._finest(binned)[0], self._uniform(0.0).min())
        start, patience = max(start, least), 3 if binned.cells < 5000 else 1
        scores = {start: binned.score(self._uniform(start), drop_ties)}
        for end in (least, max(most, start)):
            best, falls = scores[start], 0
            if patience == 1 and max(scores.values()) > best:
                break
            for factor in _geometric_steps(start, end):
                score = scores[factor] = binned.score(self._uniform(factor), drop_ties)
                # Upward, a score of -inf means that no row has a neighbour in reach yet.
                fell = score < best or (score == -np.inf and end == least)
                best, falls = max(best, score), falls + 1 if fell else 0
                if falls >= patience:
                    break
        steps = sorted(scores)
        top = max(range(len(steps)), key=lambda k: scores[steps[k]])
        low, high = steps[max(top - 1, 0)], steps[min(top + 1, len(steps) - 1)]
        at_top = self._uniform(steps[top])
        floor = binned.floor(at_top, drop_ties)

        def loss(log_factor: float) -> float:
            return -binned.score(self._uniform(math.exp(log_factor)), drop_ties, floor)

        if top in (0, len(steps) - 1):
            inward = math.log(steps[top]) + (0.01 if top == 0 else -0.01)
            if low == high or loss(inward) > -binned.score(at_top, drop_ties, floor):
                return steps[top]
        optimum = minimize_scalar(loss, bounds=np.log([low, high]), options={"xatol": 2e-3})
        return math.exp(optimum.x)

    def _by_column(self, binned: Likelihood, common: Floats, drop_ties: bool) -> Search[Floats]:
        """Find a factor for each column, unless ties in one column alone would collapse it."""
        factors = common
        for _ in range(_REFINEMENTS if self.free_columns else 0):
            factors = self._ascend(binned, factors, drop_ties)
            if ((self.tied > _TIED) & (factors < common / 3)).any():
                break
            if not (coarse := self._unresolved(binned, factors)).any():
                return factors
            width = np.where(coarse, factors / 2, factors) / self._fineness
            if (cells := (yield Binned(width * self.reference.narrowest[0]))) is None:
                return factors
            binned = self._likelihood(cells, width)
        return common

    def _ascend(self, binned: Likelihood, factors: Floats, drop_ties: bool) -> Floats:
        """Maximise the score from these factors by L-BFGS-B (Byrd et al., 1995)."""
        from scipy.optimize import minimize

        floor, least = binned.floor(factors, drop_ties), self._floored(self._finest(binned))
        # Near the optimum the score's curvature is about this small.
        gain = min(self.n, 1e12) ** (4 / (len(factors) + 4)) / 4

        def loss(logs: Floats) -> tuple[float, Floats]:
            score, slopes = binned.with_slopes(np.exp(logs), drop_ties, floor)
            return -score * gain, -slopes * gain

        start = np.maximum(factors, least)
        bounds = np.log([least, start * (1e3 if binned.exact else 8)]).T
        options = {"ftol": 0.0, "gtol": 2e-3, "maxfun": 60}
        logs = np.log(start)
        best = minimize(loss, logs, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return self._floored(np.exp(best.x))

    def _curve(self, binned: Likelihood, factors: Floats, drop_ties: bool) -> Floats:
        steps = np.arange(-4, 5) if binned.cells < 5000 else np.arange(-2, 3)
        multiples = 2 ** (steps / (2 if binned.cells < 50_000 else 4))
        floor = binned.floor(factors, drop_ties)
        scores = [binned.score(m * factors, drop_ties, floor) for m in multiples]
        return np.array([multiples, scores])


def _geometric_steps(start: float, end: float) -> Iterator[float]:
    """Yield factors towards `end`, in short steps at first, where the optimum usually is."""
    taken, factor = 0, start
    while factor != end:
        ratio, taken = (math.sqrt(2), 2.0, 4.0)[min(taken // 4, 2)], taken + 1
        factor = min(factor * ratio, end) if end > start else max(factor / ratio, end)
        yield factor
