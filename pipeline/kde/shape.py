"""What a finished one-column estimate, and the rows behind it, say about their shape."""

from typing import NamedTuple

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.bandwidth.rounding import find_rounding
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.statistics.modes import find_modes

_ROUGHNESS = 0.28  # The integral of a kernel's square, times its deviation: much alike for all.
_BIN_CAUTION = 2.5  # Bins vary independently, so chance makes more peaks among them.


def modes_of(fit: Fit, on_grid: GridValues, estimates: Ints) -> tuple[Ints, Floats] | None:
    """Where each estimate's modes start, and all of them. None where peaks mean nothing: in several
    columns, and for the spiky `knn`."""
    grid, census, warp = on_grid.grid, fit.census, fit.summary.warped.warp
    if len(grid.size) > 1 or fit.settings.method == "knn":
        return None
    centres, (low, high), groups = grid.centres(0), grid.bounds[0], fit.group_of[estimates]
    least, most = warp.domain[:, 0] if warp else (-np.inf, np.inf)
    width = np.full((len(groups), 1), grid.cell[0] / _BIN_CAUTION)
    if fit.smoothings:
        slopes = warp.along(0, centres)[1] if warp and warp.transformed else np.ones((1, 1))
        slopes = slopes[np.minimum(groups, len(slopes) - 1)].clip(1e-100, 1e100)
        deviation = fit.bandwidth[estimates] * fit.settings.kernel.deviation
        width = np.maximum(deviation / _ROUGHNESS / slopes, grid.cell[0] * on_grid.cell_means)
    total = census.weight[groups] if fit.settings.intensity else 1.0
    closed = [
        low <= np.maximum(least, census.min[groups]),
        high >= np.minimum(most, census.max[groups]),
    ]
    noise = (total / census.effective_rows[groups])[:, None] / width
    modes = find_modes(on_grid.values, estimates, noise, np.hstack(closed))
    return np.append(0, modes.sum(axis=1).cumsum()), centres[modes.nonzero()[1]]


class Sampled(NamedTuple):
    """One column of one group, or an even sample of it, in ascending order."""

    values: Floats
    shares: Floats  # Of the weight.
    whole: bool
    quartiles: Floats | None  # Exact, if the run found them.
    total: float  # What a curve of the group integrates to.

    @classmethod
    def of(cls, fit: Fit, group: int, column: int = 0) -> "Sampled":
        values, weights = fit.summary.survey.sample.of(column * len(fit.census.rows) + group)
        weights = np.ones(len(values)) if weights is None else weights
        quartiles = fit.summary.quartiles
        return cls(
            values,
            weights / weights.sum(),
            len(values) == fit.census.rows[group],
            None if quartiles is None else quartiles[group, column],
            fit.census.weight[group] if fit.settings.intensity else 1.0,
        )

    def quantiles(self, probabilities: list[float]) -> Floats:
        return np.interp(probabilities, self.shares.cumsum() - self.shares / 2, self.values)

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
        return np.append(0, self.shares.cumsum())[self.values.searchsorted(places)]
