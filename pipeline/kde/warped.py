"""The rows' statistics in the kernel's units, which are the data's unless there is a transform."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Flags, Floats
from pipeline.kde.bandwidth.rounding import find_rounding
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.reduction import Scanner, ViewedScanner
from pipeline.kde.sphere import RADIUS_KM
from pipeline.kde.statistics.correlation import correlation_from
from pipeline.kde.statistics.moments import Moments
from pipeline.kde.survey import Survey
from pipeline.kde.transforms.warp import Warp

_STRAY = 64  # A stray lies so many times as far out as the upper quartile of the untied rows.


@dataclass(frozen=True)
class Warped:
    """Arrays are per group and column."""

    survey: Survey
    warp: Warp | None
    mean: Floats
    std: Floats

    @classmethod
    def of(cls, survey: Survey, warp: Warp | None, moments: Moments) -> "Warped":
        """`moments` are of the transformed rows."""
        if warp and warp.transformed and not np.isfinite(moments.std).all():
            raise DataError("The transformed values are too large to square. Rescale the column.")
        stand_ins = survey.census.stand_ins if warp else slice(None)
        return cls(survey, warp, moments.mean[stand_ins], moments.std)

    def forward(self, values: Floats) -> Floats:
        """Of values by group first and column last. A group with no rows gets valid ones."""
        return self.warp.forward(values[self.survey.census.stand_ins]) if self.warp else values

    @cached_property
    def min(self) -> Floats:
        return self.forward(self.survey.census.min)

    @cached_property
    def max(self) -> Floats:
        return self.forward(self.survey.census.max)

    @property
    def scanner(self) -> Scanner:
        return ViewedScanner(self.survey.scanner, self.warp) if self.warp else self.survey.scanner

    @cached_property
    def correlation(self) -> Floats:
        return correlation_from(self.survey.products(self.warp, self.mean))

    def spread(self, q1: Floats, q3: Floats, std: Floats | None = None) -> Spread:
        """The rules' input. On the sphere east and north are pooled, as there is one bandwidth.

        `std`, if given, takes the place of the standard deviation of all rows.
        """
        survey, settings = self.survey, self.survey.settings
        n, iqr = survey.census.effective_rows[:, None], np.maximum(q3 - q1, 0)
        if not settings.sphere:
            steps = self.rounding[0] if settings.mends_ties else np.zeros(iqr.shape)
            magnitude = np.maximum(np.abs(q1), np.abs(q3))
            return Spread(n, self.std if std is None else std, iqr, magnitude, steps)

        def pooled(km: Floats) -> Floats:
            return np.repeat(np.sqrt(np.mean(km[:, 2:] ** 2, axis=1, keepdims=True)), 2, axis=1)

        std = pooled(survey.moments.std if std is None else std)
        return Spread(n, std, pooled(iqr), np.full(2, 2 * np.pi * RADIUS_KM), np.zeros(std.shape))

    def spread_without_strays(self, q1: Floats, q3: Floats) -> Spread:
        """As `spread`. Where the quartiles coincide, a rule goes by the standard deviation alone,
        which one stray row can rule. So there it is taken again without such rows."""
        survey, spread = self.survey, self.spread(q1, q3)
        tied = spread.tied & ~spread.constant
        if not tied.any():
            return spread
        sphere = survey.settings.sphere
        if sphere:  # Its last two columns are the km east and north.
            tied = np.hstack([np.zeros_like(tied), tied])
        low, high = self._stray_limits(q1, tied)
        least, most = (survey.moments.min, survey.moments.max) if sphere else (self.min, self.max)
        if not ((least < low) | (most > high)).any():
            return spread
        trimmed = survey.moments_within(self.warp, low, high).std
        whole = survey.moments.std if sphere else self.std
        return self.spread(q1, q3, np.where(tied & (trimmed > 0), trimmed, whole))

    def _stray_limits(self, middle: Floats, tied: Flags) -> tuple[Floats, Floats]:
        """Return limits far beyond most of the sampled rows that differ from the `middle`.

        They are multiples of a power of two, so that they seldom depend on which rows were drawn.
        """
        sample, groups = self.survey.sample, len(tied)
        low, high = np.full(tied.shape, -np.inf), np.full(tied.shape, np.inf)
        for group, column in np.argwhere(tied).tolist():
            values, _ = sample.of(column * groups + group)
            if self.warp:
                values = self.warp.of(np.array([group])).along(column, values)[0][0]
            centre = middle[group, column]
            distances = np.abs(values - centre)
            if len(distances := distances[distances > 1e-9 * abs(centre)]):
                usual = np.quantile(distances, 0.75, method="lower")
                reach = 2.0 ** np.ceil(np.log2(_STRAY * usual))
                centre = np.round(4 * centre / reach) * reach / 4
                low[group, column], high[group, column] = centre - reach, centre + reach
        return low, high

    @cached_property
    def rounding(self) -> Floats:
        """Two tables: the step that values are rounded to, or 0, and the share that are tied.

        After a transform the step is the widest between values that are common.
        """
        survey, sample = self.survey, self.survey.sample
        groups, columns = self.mean.shape
        found, places = np.zeros((2, groups, columns)), np.zeros((groups, 3, columns))
        places[:] = survey.census.mean[:, None]
        counted = survey.settings.weights_are_counts and len(sample.stands_for) > 0
        (ties,) = (sample.values[1:] == sample.values[:-1]).nonzero()
        tied = np.diff(ties.searchsorted(sample.starts)) > 0
        for slot in np.flatnonzero((tied | counted) & (np.diff(sample.starts) >= 2)).tolist():
            (values, weights), (column, group) = sample.of(slot), divmod(slot, groups)
            found[:, group, column] = find_rounding(values, weights if counted else None)
            if self.warp and found[0, group, column]:
                ends = [0.005, 0.5, 0.995]
                common = np.quantile(values, ends, method="inverted_cdf", weights=weights)
                places[group, :, column] = common - [0, 0, found[0, group, column]]
        if self.warp and self.warp.transformed:
            places = np.maximum(places, survey.census.min[:, None])
            found[0] = (self.forward(places + found[0, :, None]) - self.forward(places)).max(axis=1)
        return found
