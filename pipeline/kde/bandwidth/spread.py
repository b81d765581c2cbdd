"""Measure the spread of the rows, for the bandwidth rules."""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.summary.rounding import LEAST_BANDWIDTH_IN_STEPS
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics

_NOISE = 16 * np.finfo(np.float64).eps  # A spread below this share of the values is rounding.
_FAR_OUTLIER = 64  # In multiples of the upper quartile of the untied rows' distances.


@dataclass(frozen=True)
class Spread:
    """A spread holds what the rules need, per group and axis."""

    n: Floats  # Effective rows, with one column.
    std: Floats
    iqr: Floats
    magnitude: Floats  # The size of the values near the quartiles, against which noise is judged.
    rounding: Floats  # The step that values are rounded to; 0 unless the rule heeds it.

    @property
    def dimensions(self) -> int:
        return int(self.std.shape[1])

    @property
    def shrinkage(self) -> Floats:
        """The best bandwidth falls with the rows at this rate, n^(-1/(d+4))."""
        return np.maximum(self.n, 1) ** (-1 / (self.dimensions + 4))

    @property
    def least_bandwidth(self) -> Floats:
        return LEAST_BANDWIDTH_IN_STEPS * self.rounding

    @property
    def constant(self) -> Flags:
        """This is true where no rule can give a bandwidth."""
        return self.std <= _NOISE * self.magnitude

    @property
    def tied(self) -> Flags:
        """This is true where the quartiles coincide."""
        return self.iqr <= _NOISE * self.magnitude

    def robust_scale(self, normal_iqr: float) -> Floats:
        return np.where(self.tied, self.std, np.minimum(self.std, self.iqr / normal_iqr))


def spread_between(
    statistics: Statistics, q1: Floats, q3: Floats, std: Floats | None = None
) -> Spread:
    """Return the spread for these quartiles, and this deviation in place of that of all rows."""
    settings, space = statistics.settings, statistics.settings.space
    n, iqr = statistics.moments.effective_rows[:, None], np.maximum(q3 - q1, 0)
    std = statistics.std if std is None else std
    heeds_rounding = settings.handles_ties and not settings.narrows  # That has a floor of its own.
    steps = statistics.rounding[0] if heeds_rounding else np.zeros((len(n), statistics.axes))
    if not space.isotropic:
        return Spread(n, std, iqr, np.maximum(np.abs(q1), np.abs(q3)), steps)

    def over_all_axes(lengths: Floats) -> Floats:
        squares = lengths[:, space.spread_columns] ** 2
        return np.repeat(np.sqrt(np.mean(squares, axis=1, keepdims=True)), statistics.axes, axis=1)

    circumference = np.full(statistics.axes, space.period(0) * space.length_per_unit)
    return Spread(n, over_all_axes(std), over_all_axes(iqr), circumference, steps)


def find_spread(statistics: Statistics, source: RowSource) -> Spread:
    """Return the spread that a rule for the bandwidth, or for the width of bins, goes by.

    Where the quartiles coincide, a rule has only the standard deviation, which one far outlier can
    dominate. So there it is measured again without such rows, which takes a scan.
    """
    q1, q3 = statistics.kernel_quartiles[..., 0], statistics.kernel_quartiles[..., 2]
    spread, tied = spread_between(statistics, q1, q3), np.zeros(q1.shape, bool)
    tied[:, statistics.settings.space.spread_columns] = spread.tied & ~spread.constant
    if not (statistics.settings.handles_ties and tied.any()):
        return spread
    low, high = _outlier_limits(statistics, q1, tied)
    moments = statistics.frame_moments
    outside = (statistics.forward(moments.min) < low) | (statistics.forward(moments.max) > high)
    if not outside.any():
        return spread
    trimmed = source.moments_within(statistics, low, high).std
    std = np.where(tied & (trimmed > 0), trimmed, statistics.std)
    return spread_between(statistics, q1, q3, std)


def _outlier_limits(statistics: Statistics, middle: Floats, tied: Flags) -> tuple[Floats, Floats]:
    """Return limits far beyond most of the sampled rows that differ from the `middle`.

    They are multiples of a power of two, so that they seldom depend on which rows were drawn.
    """
    low, high = np.full(tied.shape, -np.inf), np.full(tied.shape, np.inf)
    for group, column in np.argwhere(tied).tolist():
        (values, _), centre = statistics.draws(group, column), middle[group, column]
        if statistics.transform:
            values = statistics.transform.of(np.array([group])).along(column, values)[0][0]
        distances = np.abs(values - centre)
        if len(distances := distances[distances > 1e-9 * abs(centre)]):
            quartile = np.quantile(distances, 0.75, method="lower")
            reach = 2.0 ** np.ceil(np.log2(_FAR_OUTLIER * quartile))
            centre = np.round(4 * centre / reach) * reach / 4
            low[group, column], high[group, column] = centre - reach, centre + reach
    return low, high
