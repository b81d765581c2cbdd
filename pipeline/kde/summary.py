"""The first step of an estimate: moments, exact quartiles, and the transforms that they fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.bandwidth.spread import Spread
from pipeline.kde.reduction import PooledScanner, Reduction, Scanner, Together, Viewed
from pipeline.kde.settings import Settings
from pipeline.kde.statistics.moments import CountMoments, Moments
from pipeline.kde.statistics.outliers import CountOutliers, outliers_among
from pipeline.kde.statistics.quantiles import QuantileSearch
from pipeline.kde.survey import QUARTILES, Survey
from pipeline.kde.transforms.families import FIXED, BoxCox
from pipeline.kde.transforms.fitting import fit_transform
from pipeline.kde.transforms.warp import Warp
from pipeline.kde.warped import Warped

# Offers a reduction for the scan that settles the quartiles, given their brackets.
Guess = Callable[[Warped, QuantileSearch], Reduction[Any] | None]


@dataclass
class Summary:
    warped: Warped
    quartiles: Floats | None = None  # Per group and column: q1, median, q3.
    warped_quartiles: Floats | None = None
    outliers: Ints | None = None
    head_start: tuple[Any, Any] | None = None  # A reduction that shared a scan, and its state.
    pool: Callable[[], "Summary"] | None = None  # A way to `pooled` that needs no scan.
    _pooled: "Summary | None" = None

    @property
    def survey(self) -> Survey:
        return self.warped.survey

    @cached_property
    def spread(self) -> Spread:
        """What a rule for the bandwidth, or for the width of bins, goes by."""
        assert self.warped_quartiles is not None
        q1, q3 = self.warped_quartiles[..., 0], self.warped_quartiles[..., 2]
        if self.survey.settings.mends_ties:
            return self.warped.spread_without_strays(q1, q3)
        return self.warped.spread(q1, q3)

    @property
    def pooled(self) -> "Summary":
        """Of all groups together."""
        if self.survey.census.present.size == 1:
            return self
        if self._pooled is None:
            scanner, settings = PooledScanner(self.survey.scanner), self.survey.settings
            self._pooled = (
                self.pool() if self.pool else summarise(scanner, pooled_settings(settings))
            )
        return self._pooled


def pooled_settings(settings: Settings) -> Settings:
    return replace(settings, grid=None, statistics=True, described=False)


def given_warp(settings: Settings, groups: int) -> Warp | None:
    """A column whose transform must be fitted is left as it is."""
    if not settings.support:
        return None
    transforms = [
        BoxCox(np.array([name])) if isinstance(name, float) else FIXED.get(name, FIXED[None])()
        for name in settings.transforms
    ]
    return Warp(transforms, settings.support, groups)


def summarise(
    scanner: Scanner,
    settings: Settings,
    first: Reduction[Any] | None = None,
    guess: Guess | None = None,
) -> Summary:
    """`first` shares the first scan or, failing that, what `guess` offers shares the second."""
    groups, axes = len(scanner.group_rows), len(settings.names)
    warp = given_warp(settings, groups)
    measuring = Viewed(warp, CountMoments(groups, axes)) if warp and warp.transformed else None
    survey = Survey(scanner, settings, Together(first or Together(), measuring or Together()))
    (state, measured), survey.rider_state = survey.rider_state, None
    moments = Moments(measured[0], settings.weights_are_counts) if measuring else survey.census
    summary = Summary(Warped.of(survey, warp, moments))
    summary.head_start = (first, state) if first else None
    if settings.wants_quartiles:
        search = _find_quartiles(summary, None if first or settings.fits_transforms else guess)
        if settings.fits_transforms:
            _fit_transforms(summary)
        summary.warped_quartiles = (
            search.quantiles(summary.warped.forward) if warp else summary.quartiles
        )
    return summary


def _find_quartiles(summary: Summary, guess: Guess | None) -> QuantileSearch:
    survey, axes = summary.survey, len(summary.survey.settings.names)
    search, described = survey.search(QUARTILES), survey.settings.described
    tally = counter = None
    if not search.done:
        early = guess and guess(summary.warped, search)
        counter = (
            CountOutliers(*(ends[:, :axes] for ends in search.brackets())) if described else None
        )
        tally, state = survey.refine(search, counter, early)
        summary.head_start = (early, state) if early else summary.head_start
    summary.quartiles = search.quantiles()
    quartiles = summary.quartiles[:, :axes]
    if described and survey.sample_is_whole:
        summary.outliers = outliers_among(survey.sample, quartiles)
    elif described:
        summary.outliers = counter.read(tally, quartiles) if counter and tally else None
        if summary.outliers is None:
            counter = CountOutliers(quartiles, quartiles)
            (tally,) = survey.scanner.scan("Counting outliers", survey.in_frame(counter))
            summary.outliers = counter.read(tally, quartiles)
    return search


def _fit_transforms(summary: Summary) -> None:
    survey, given, quartiles = summary.survey, summary.warped, summary.quartiles
    settings, census = survey.settings, survey.census
    assert given.warp is not None and quartiles is not None
    transforms, mean, std = list(given.warp.transforms), given.mean.copy(), given.std.copy()
    for axis, name in enumerate(settings.transforms):
        if name != "boxcox" and name != "student_t":
            continue
        borrowing = census.present & ~(census.std[:, axis] > 1e-13 * np.abs(census.mean[:, axis]))
        if len(borrowing) > 1:
            borrowing |= settings.shared_bandwidth
        elif borrowing[0]:
            raise DataError(
                f"Cannot fit {name} to column {settings.names[axis]!r}, which is constant "
                f"({census.min[0, axis]:g}). Choose a transform with nothing to fit, such as log."
            )
        warp = summary.pooled.warped.warp if borrowing.any() else None
        transforms[axis], mean[:, axis], std[:, axis] = fit_transform(
            name,
            survey.scanner,
            axis,
            census,
            quartiles,
            warp.transforms[axis] if warp else None,
            borrowing,
        )
    summary.warped = Warped(survey, replace(given.warp, transforms=transforms), mean, std)
