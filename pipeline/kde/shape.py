"""What a finished one-column estimate, and the rows behind it, say about their shape."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.bandwidth.rounding import find_rounding
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.grid import Grid
from pipeline.kde.statistics.modes import find_modes
from pipeline.kde.transforms.warp import Warp

_ROUGHNESS = 0.28  # The integral of a kernel's square, times its deviation: much alike for all.
_BIN_CAUTION = 2.5  # Bins vary independently, so chance makes more peaks among them.


@dataclass(frozen=True)
class ModeFinder:
    """Arrays are per estimate."""

    grid: Grid
    warp: Warp | None
    groups: Ints
    widths: Floats | None  # Of the kernel, in its own units, as a bin of the same variance.
    least_width: float
    row_share: Floats  # What one row adds to the curve's integral.
    closed: Flags

    @classmethod
    def of(cls, fit: Fit) -> "ModeFinder | None":
        """None where peaks mean nothing: in several columns, and for the spiky `knn`."""
        grid, census, warp, groups = fit.grid, fit.census, fit.summary.warped.warp, fit.group_of
        if grid is None or len(grid.size) > 1 or fit.settings.method == "knn":
            return None
        (low, high) = grid.bounds[0]
        (least, most) = warp.domain[:, 0] if warp else (-np.inf, np.inf)
        closed = [low <= np.maximum(least, census.min), high >= np.minimum(most, census.max)]
        total = census.weight if fit.settings.intensity else 1.0
        return cls(
            grid,
            warp if warp and warp.transformed else None,
            groups,
            fit.bandwidth * (fit.settings.kernel.deviation / _ROUGHNESS) if fit.models else None,
            grid.cell[0] * (fit.models[0].cell_means if fit.models else 1 / _BIN_CAUTION),
            (total / census.effective_rows.clip(1e-300))[groups, None],
            np.hstack(closed)[groups],
        )

    def __call__(self, curves: Floats, places: Ints, estimates: Ints) -> tuple[Ints, Floats]:
        """Where each estimate's modes start, and all of them. Their curves are at these places."""
        centres, width = self.grid.centres(0), np.full((1, 1), self.least_width)
        if self.widths is not None:
            slopes = self.warp.of(self.groups[estimates]).along(0, centres)[1] if self.warp else 1.0
            width = np.maximum(self.widths[estimates] / np.clip(slopes, 1e-100, 1e100), width)
        modes = find_modes(
            curves, places, self.row_share[estimates] / width, self.closed[estimates]
        )
        return np.append(0, modes.sum(axis=1).cumsum()), centres[modes.nonzero()[1]]


def modes_of(fit: Fit, on_grid: GridValues, estimates: Ints) -> tuple[Ints, Floats] | None:
    """Of the estimates that have rows."""
    if on_grid.overview:
        return on_grid.overview.modes
    finder = ModeFinder.of(fit)
    return finder(on_grid.values, estimates, estimates) if finder else None


class Sampled(NamedTuple):
    """One column of one group, or an even sample of it, in ascending order."""

    values: Floats
    below: Floats  # The share of the weight before each value, and then all of it.
    whole: bool
    quartiles: Floats | None  # Exact, if the run found them.
    total: float  # What a curve of the group integrates to.

    @classmethod
    def of(cls, fit: Fit, group: int, column: int = 0) -> "Sampled":
        values, weights = fit.summary.survey.sample.of(column * len(fit.census.rows) + group)
        below = np.arange(len(values) + 1.0) if weights is None else np.append(0, weights.cumsum())
        quartiles = fit.summary.quartiles
        return cls(
            values,
            below / below[-1],
            len(values) == fit.census.rows[group],
            None if quartiles is None else quartiles[group, column],
            fit.census.weight[group] if fit.settings.intensity else 1.0,
        )

    def quantiles(self, probabilities: list[float]) -> Floats:
        return np.interp(probabilities, (self.below[1:] + self.below[:-1]) / 2, self.values)

    @property
    def quartiles_drawn(self) -> Floats:
        return self.quantiles([0.25, 0.5, 0.75]) if self.quartiles is None else self.quartiles

    def histogram(self, low: float, high: float) -> tuple[Floats, Floats] | None:
        """Heights and edges for a picture of this range, in bins of whole rounding steps."""
        first, last = max(low, self.values[0]), min(high, self.values[-1])
        if len(self.values) < 10 or not first < last:
            return None
        q1, _, q3 = self.quartiles_drawn
        width = max(2 * (q3 - q1) * len(self.values) ** (-1 / 3), (last - first) / 120)
        width = (last - first) / max(np.ceil((last - first) / width), 4)
        if step := find_rounding(self.values).step:
            width = max(round(width / step), 1) * step
            first = (
                self.values[min(self.values.searchsorted(first), len(self.values) - 1)] - step / 2
            )
        edges = first + width * np.arange(np.ceil((last - first) / width - 1e-9) + 1)
        below = self.share_below(np.append(edges[:-1], edges[-1] + 1e-6 * width))
        return np.diff(below) * self.total / width, edges

    def share_below(self, places: Floats) -> Floats:
        return self.below[self.values.searchsorted(places)]
