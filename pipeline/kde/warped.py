"""The rows' statistics in the kernel's units, which are the data's unless there is a transform."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.bandwidth.rounding import find_rounding
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.reduction import Scanner, ViewedScanner
from pipeline.kde.sphere import RADIUS_KM
from pipeline.kde.statistics.correlation import correlation_from
from pipeline.kde.statistics.moments import Moments
from pipeline.kde.survey import Survey
from pipeline.kde.transforms.warp import Warp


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

    def spread(self, q1: Floats, q3: Floats) -> Spread:
        """The rules' input. On the sphere east and north are pooled, as there is one bandwidth."""
        survey = self.survey
        n, iqr = survey.census.effective_rows[:, None], np.maximum(q3 - q1, 0)
        if not survey.settings.sphere:
            floored = survey.settings.rule in ("auto", "cv")
            steps = self.rounding[0] if floored else np.zeros(iqr.shape)
            return Spread(n, self.std, iqr, np.maximum(np.abs(q1), np.abs(q3)), steps)

        def pooled(km: Floats) -> Floats:
            return np.repeat(np.sqrt(np.mean(km[:, 2:] ** 2, axis=1, keepdims=True)), 2, axis=1)

        std = pooled(survey.moments.std)
        return Spread(n, std, pooled(iqr), np.full(2, 2 * np.pi * RADIUS_KM), np.zeros(std.shape))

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
