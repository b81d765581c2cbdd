"""The search for the bandwidth with the greatest leave-one-out likelihood.

It first finds one factor on the reference bandwidth, looking at finer cells until they resolve it,
and then frees the columns from one another. Repeated rows predict each other perfectly, and so can
draw the bandwidth towards 0. Where they would halve it, each row's twins are left out with it.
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
from pipeline.kde.summary.searches import Binned, Search, Whole

SUBSAMPLE_ROWS = 10_000

_LOOKS = 6  # At ever finer cells, before rows that still share one count as twins.
_TIED = 0.05  # A column with a smaller share of tied rows cannot be collapsed by them.
_LEAST, _MOST = 1e-7, 1e7  # Factors.


class Validated(NamedTuple):
    factors: Floats  # On the reference bandwidth, per column.
    curve: Floats  # Two rows: multiples of the chosen bandwidth, and the mean log likelihood.
    subsample: int | None  # Its rows, if the search did not see them all.
    ties_left_out: bool


@dataclass(frozen=True)
class CrossValidation:
    scanner: Scanner
    reference: Smoothing  # One group's.
    rows: int
    n: float
    least: Floats  # Factors, from the rounding of each column.
    tied: Floats  # Per column, the share of rows with ties that no rounding explains.
    free_columns: bool

    def search(self) -> Search[Validated]:
        axes = len(self.least)
        found = None
        if axes <= MAX_COLUMNS and self.rows > (300, 2000)[axes - 1]:
            found = yield from self._on_cells()
        if found:
            return found
        cells = yield Whole(SUBSAMPLE_ROWS)
        assert cells is not None
        look = self._likelihood(cells, np.zeros(axes))
        factors, apart = self._settle([look], self._best_factor(look, 1.0, False))
        factors = yield from self._by_column(look, factors, apart)
        curve = self._curve(look, factors, apart)
        if self.rows <= SUBSAMPLE_ROWS:
            return Validated(factors, curve, None, apart)
        shrink = (SUBSAMPLE_ROWS / self.rows) ** (1 / (axes + 4))
        return Validated(self._floored(factors * shrink), curve, SUBSAMPLE_ROWS, apart)

    @property
    def _fineness(self) -> float:
        """Cells to a bandwidth. In two columns the work grows as its fourth power."""
        if len(self.least) == 1 or self.rows <= 20_000:
            return 8.0
        return 4.0 if self.rows <= 500_000 else 2.0

    def _on_cells(self) -> Search[Validated | None]:
        looks: list[Likelihood] = []
        factor = best = 1.0
        for _ in range(_LOOKS):
            width = np.full(len(self.least), factor / self._fineness)
            if (cells := (yield Binned(width * self.reference.thinnest[0]))) is None:
                break
            looks.append(self._likelihood(cells, width))
            best = self._best_factor(looks[-1], factor, False)
            if not self._unresolved(looks[-1], np.array(best)).any():
                break
            # Rows in tight clusters need cells as fine as the clusters.
            factor = min(factor / 4, 4 * self._fineness * width[0] * cells.scatter)
        if not looks:
            return None
        factors, apart = self._settle(looks, best)
        look = next((each for each in looks if not self._unresolved(each, factors).any()), None)
        if look is None:
            return None
        factors = yield from self._by_column(look, factors, apart)
        return Validated(factors, self._curve(look, factors, apart), None, apart)

    def _likelihood(self, cells: Cells, width: Floats) -> Likelihood:
        return Likelihood(cells, width, self.reference, self.scanner, self.n)

    def _floored(self, factors: Floats) -> Floats:
        return np.maximum(factors, self.least if self.free_columns else self.least.max())

    def _finest(self, look: Likelihood) -> Floats:
        """The least factors that these cells can judge."""
        return np.maximum(look.width * max(self._fineness / 2.5, 1.2) * (not look.exact), _LEAST)

    def _unresolved(self, look: Likelihood, factors: Floats) -> Flags:
        finest = self._finest(look)
        return (factors < 1.01 * finest) & (finest > self._floored(finest * 0)) & (not look.exact)

    def _settle(self, looks: list[Likelihood], plain: float) -> tuple[Floats, bool]:
        """The plain optimum, unless the one without twins is over twice as wide."""
        factors, look = self._floored(np.full(len(self.least), plain)), looks[-1]
        if not self.tied.any() or not look.has_twins or look.cells == 1:
            return factors, False
        scores = [look.score(multiple * factors, True) for multiple in (1, 1.8, 2.2)]
        if scores[2] < max(scores):
            return factors, False
        for look in reversed(looks):  # Fine cells are too slow to try far wider bandwidths on.
            most = _MOST if look is looks[0] else 8 * self._fineness * look.width[0]
            start = min(self._fineness * look.width[0] or 1.0, most)
            if (apart := self._best_factor(look, start, True, most)) < most / 1.01:
                break
        return self._floored(np.full(len(self.least), apart)), True

    def _best_factor(
        self, look: Likelihood, start: float, apart: bool, most: float = _MOST
    ) -> float:
        """Walk out both ways until the score has fallen for good, then polish the best step."""
        from scipy.optimize import minimize_scalar

        ones = np.ones(len(self.least))
        least = max(self._finest(look)[0], self._floored(0 * ones).min())
        start, patience = max(start, least), 3 if look.cells < 5000 else 1
        scores = {start: look.score(self._floored(start * ones), apart)}
        for end in (least, max(most, start)):
            best, falls = scores[start], 0
            if patience == 1 and max(scores.values()) > best:
                break
            for factor in _ladder(start, end):
                score = scores[factor] = look.score(self._floored(factor * ones), apart)
                # Upward, a score of -inf means that no row has a neighbour in reach yet.
                fell = score < best or (score == -np.inf and end == least)
                best, falls = max(best, score), (falls + 1) * fell
                if falls >= patience:
                    break
        steps = sorted(scores)
        top = max(range(len(steps)), key=lambda k: scores[steps[k]])
        low, high = steps[max(top - 1, 0)], steps[min(top + 1, len(steps) - 1)]
        floor = look.floor(self._floored(steps[top] * ones), apart)

        def loss(log_factor: float) -> float:
            return -look.score(self._floored(math.exp(log_factor) * ones), apart, floor)

        at_top = math.log(steps[top])
        if top in (0, len(steps) - 1):
            inward = 0.01 if top == 0 else -0.01
            if low == high or loss(at_top + inward) > -look.score(
                self._floored(steps[top] * ones), apart, floor
            ):
                return steps[top]
        found = minimize_scalar(loss, bounds=np.log([low, high]), options={"xatol": 2e-3})
        return math.exp(found.x)

    def _by_column(self, look: Likelihood, common: Floats, apart: bool) -> Search[Floats]:
        """Each column's own factor, unless ties in one column alone would collapse it."""
        from scipy.optimize import minimize

        factors = common
        for _ in range(_LOOKS if self.free_columns else 0):
            floor, least = look.floor(factors, apart), self._floored(self._finest(look))
            # Near the optimum the score's curvature is about this small.
            gain = min(self.n, 1e12) ** (4 / (len(common) + 4)) / 4

            def loss(
                logs: Floats, look: Likelihood = look, floor: float = floor, gain: float = gain
            ) -> tuple[float, Floats]:
                score, slopes = look.with_slopes(np.exp(logs), apart, floor)
                return -score * gain, -slopes * gain

            bounds = np.log([least, np.maximum(factors, least) * (1e3 if look.exact else 8)]).T
            options = {"ftol": 0.0, "gtol": 2e-3, "maxfun": 60}
            start = np.log(np.maximum(factors, least))
            found = minimize(
                loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
            )
            factors = self._floored(np.exp(found.x))
            if ((self.tied > _TIED) & (factors < common / 3)).any():
                break
            if not (coarse := self._unresolved(look, factors)).any():
                return factors
            width = np.where(coarse, factors / 2, factors) / self._fineness
            if (cells := (yield Binned(width * self.reference.thinnest[0]))) is None:
                return factors
            look = self._likelihood(cells, width)
        return common

    def _curve(self, look: Likelihood, factors: Floats, apart: bool) -> Floats:
        steps = np.arange(-4, 5) if look.cells < 5000 else np.arange(-2, 3)
        multiples = 2 ** (steps / (2 if look.cells < 50_000 else 4))
        floor = look.floor(factors, apart)
        return np.array([multiples, [look.score(m * factors, apart, floor) for m in multiples]])


def _ladder(start: float, end: float) -> Iterator[float]:
    """Short steps at first, where the optimum usually is."""
    taken, factor = 0, start
    while factor != end:
        ratio, taken = (math.sqrt(2), 2.0, 4.0)[min(taken // 4, 2)], taken + 1
        factor = min(factor * ratio, end) if end > start else max(factor / ratio, end)
        yield factor
