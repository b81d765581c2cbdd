"""Read one column of the sample, for pictures and hints."""

from functools import partial
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.summary.rounding import find_rounding
from pipeline.kde.summary.statistics import Statistics


class Sampled(NamedTuple):
    """This is one column of one group, or an even sample of it, in ascending order."""

    values: Floats
    below: Floats  # The share of the weight before each value, and then all of it.
    whole: bool
    quartiles: Floats | None  # Exact, if the run found them.
    total: float  # What a curve of the group integrates to.
    period: float  # 0 unless the column is circular, when q1 may lie past q3.

    @classmethod
    def of(cls, statistics: Statistics, group: int, column: int = 0) -> "Sampled":
        (values, weights), moments = statistics.draws(group, column), statistics.moments
        wrapped = partial(statistics.settings.space.wrapped, column)
        if statistics.frame:  # It has cut the circle elsewhere than the grid does.
            order = wrapped(values).argsort()
            values, weights = wrapped(values)[order], None if weights is None else weights[order]
        below = np.arange(len(values) + 1.0) if weights is None else np.append(0, weights.cumsum())
        exact = statistics.quartiles
        quartiles = None if exact is None else wrapped(exact[group, column])
        total = moments.weight[group] if statistics.settings.intensity else 1.0
        whole, period = len(values) == moments.rows[group], statistics.settings.space.period(column)
        return cls(values, below / below[-1], whole, quartiles, total, period)

    def quantiles(self, probabilities: list[float]) -> Floats:
        return np.interp(probabilities, (self.below[1:] + self.below[:-1]) / 2, self.values)

    @property
    def quartiles_drawn(self) -> Floats:
        return self.quantiles([0.25, 0.5, 0.75]) if self.quartiles is None else self.quartiles

    def histogram(self, low: float, high: float) -> tuple[Floats, Floats] | None:
        """Return heights and edges for a picture of this range, in bins of whole rounding steps."""
        first, last = max(low, self.values[0]), min(high, self.values[-1])
        if len(self.values) < 10 or not first < last:
            return None
        q1, _, q3 = self.quartiles_drawn
        iqr = q3 - q1 if q1 <= q3 else q3 - q1 + self.period
        width = max(2 * iqr * len(self.values) ** (-1 / 3), (last - first) / 120)
        width = (last - first) / max(np.ceil((last - first) / width), 4)
        if step := find_rounding(self.values).step:
            width = max(round(width / step), 1) * step
            index = min(self.values.searchsorted(first), len(self.values) - 1)
            first = self.values[index] - step / 2
        edges = first + width * np.arange(np.ceil((last - first) / width - 1e-9) + 1)
        below = self.share_below(np.append(edges[:-1], edges[-1] + 1e-6 * width))
        return np.diff(below) * self.total / width, edges

    def share_below(self, places: Floats) -> Floats:
        return self.below[self.values.searchsorted(places)]
