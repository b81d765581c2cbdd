"""Find statistics by scanning the rows afresh."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Chained, Within
from pipeline.kde.core.reduction import Combined, PooledScanner, Reduction, ViewedScanner
from pipeline.kde.settings import Settings
from pipeline.kde.summary.held_out.sample import DrawRows, rates_for
from pipeline.kde.summary.pilot import Guess, guess_from, suits_pilot
from pipeline.kde.summary.reductions.correlation import CountProducts
from pipeline.kde.summary.reductions.moments import CountMoments, Moments
from pipeline.kde.summary.reductions.outliers import CountOutliers, outliers_among
from pipeline.kde.summary.reductions.quantiles import QuantileSearch, sample_rates
from pipeline.kde.summary.reductions.sample import DrawSample, sort_draws
from pipeline.kde.summary.source import EarlySums, Findings, RowSource, SumsOffer
from pipeline.kde.summary.statistics import QUARTILES, Statistics


class ScannedRows(RowSource):
    """This source scans the rows for each statistic."""

    def read(
        self, settings: Settings, sums: Reduction[Any] | None, offer: SumsOffer | None
    ) -> Findings:
        groups, axes, grid = len(self.scanner.group_rows), len(settings.names), settings.grid
        locating, sampling, counting = None, None, CountMoments(groups, axes)
        # The picture of one column shows a histogram of the sample.
        if settings.needs_quartiles or (grid and (grid.bounds is None or axes == 1)):
            locating = settings.space.locating(groups, settings.needs_quartiles)
            sampling = None if locating else DrawSample(self._rates(settings))
        guess, sift, outliers = self._guess(settings), None, None
        if guess and (sift := guess.search.next_scan()).rates.min() < 1:
            guess = sift = None  # The brackets hold too many rows for one scan to collect.
        if guess:
            sums = offer(*guess) if offer else sums
            outliers = CountOutliers(*guess.search.brackets()) if settings.described else None
        reductions = counting, locating, sampling, self._kernel_moments(settings, counting), sums
        drawing = DrawRows(rates_for(self.scanner.group_rows))
        others = sift, outliers, drawing if settings.draws_rows(groups) else None
        states = self.scanner.scan("Reading rows", Combined(*reductions, *others))
        counted, located, draws, transformed, summed, sifted, tally, rows = states
        statistics = Statistics.of(settings, Moments(counted, settings.weights_are_counts), located)
        statistics = _with_kernel_moments(statistics, transformed)
        if sampling:
            statistics = replace(statistics, sample=sort_draws(draws, groups * axes))
        if rows:
            statistics = replace(statistics, row_sample=drawing.points(drawing.joined(rows)))
        if guess and sift:
            first_sift = guess.search.handed_on(sift, sifted)
            count = partial(outliers.read, tally) if outliers else None
            statistics = replace(statistics, first_sift=first_sift, first_outliers=count)
        return statistics, EarlySums(sums, summed) if sums else None

    def measure_in_frame(self, statistics: Statistics) -> Statistics:
        settings, weight = statistics.settings, statistics.moments.weight
        locating, columns = settings.space.locating(len(weight)), settings.frame_columns
        assert locating is not None and statistics.located is not None
        frame = locating.frame(locating.centres(statistics.located, weight))
        counting, sampling = CountMoments(len(weight), columns), DrawSample(self._rates(settings))
        scan = Combined(counting, sampling, self._kernel_moments(settings, counting), view=frame)
        counted, draws, transformed = self.scanner.scan("Measuring the spread", scan)
        moments = Moments(counted, settings.weights_are_counts)
        sample = sort_draws(draws, len(weight) * columns)
        statistics = replace(statistics, frame=frame, frame_moments=moments, sample=sample)
        return _with_kernel_moments(statistics, transformed)

    def products(self, statistics: Statistics) -> Floats:
        scanner = ViewedScanner(self.scanner, statistics.kernel_view)
        return scanner.scan("Correlating columns", CountProducts(statistics.mean))

    def find_quartiles(self, statistics: Statistics, offer: SumsOffer | None) -> Findings:
        search, axes = self._search(statistics, QUARTILES), statistics.axes
        described, sums, counting = statistics.settings.described, None, None
        if not search.done:
            sums = offer(statistics, search) if offer else None
            if described:
                counting = CountOutliers(*(ends[:, :axes] for ends in search.brackets()))
        tally, summed = self._finish(search, statistics, counting, sums)
        quartiles, outliers = search.result.quantiles()[:, :axes], None
        if described and statistics.sample and statistics.sample_is_whole:
            outliers = outliers_among(statistics.sample, quartiles)
        elif described:
            count = partial(counting.read, tally) if counting else statistics.first_outliers
            outliers = count(quartiles) if count else None
            if outliers is None:  # A fence lies outside the brackets that the scan allowed for.
                counting = CountOutliers(quartiles, quartiles)
                in_frame = ViewedScanner(self.scanner, statistics.frame)
                outliers = counting.read(in_frame.scan("Counting outliers", counting), quartiles)
        statistics = replace(statistics, quartile_ranks=search.result, outliers=outliers)
        statistics = replace(statistics, first_sift=None, first_outliers=None)
        return statistics, EarlySums(sums, summed) if sums else None

    def rows_at_shares(
        self, statistics: Statistics, shares: Sequence[float], interpolated: bool = False
    ) -> Floats:
        search = self._search(statistics, shares, interpolated)
        self._finish(search, statistics)
        return search.result.quantiles()

    def moments_within(self, statistics: Statistics, low: Floats, high: Floats) -> Moments:
        scanner = ViewedScanner(self.scanner, Chained((statistics.kernel_view, Within(low, high))))
        state = scanner.scan("Measuring the spread without strays", CountMoments(*low.shape))
        return Moments(state, statistics.settings.weights_are_counts)

    def _as_one_group(self) -> RowSource:
        return ScannedRows(PooledScanner(self.scanner))

    def _guess(self, settings: Settings) -> Guess | None:
        suits = suits_pilot(settings, len(self.scanner.group_rows))
        return guess_from(pilot, settings) if suits and (pilot := self.scanner.pilot()) else None

    def _rates(self, settings: Settings) -> Floats:
        return sample_rates(self.scanner.group_rows, settings.frame_columns)

    def _kernel_moments(self, settings: Settings, counting: CountMoments) -> Combined | None:
        """Return the reduction for the moments of the transformed rows, if they differ."""
        transform = settings.given_transform(counting.groups)
        return Combined(counting, view=transform) if transform and transform.transformed else None

    def _search(
        self, statistics: Statistics, shares: Sequence[float], interpolated: bool = True
    ) -> QuantileSearch:
        assert statistics.sample is not None
        moments, rates = statistics.frame_moments, self._rates(statistics.settings)
        first = statistics.first_sift
        return QuantileSearch(shares, moments, statistics.sample, rates, interpolated, first=first)

    def _finish(
        self,
        search: QuantileSearch,
        statistics: Statistics,
        framed: Reduction[Any] | None = None,
        sums: Reduction[Any] | None = None,
    ) -> list[Any]:
        """Scan until the search is done, and return the states of two more reductions.

        Those share the first of the scans. One sees the frame's columns, and one the coordinates.
        """
        states: list[Any] = []
        while not search.done:
            sift = search.next_scan()
            label = "Finding quantiles and summing kernels" if sums else "Finding quantiles"
            in_frame = Combined(sift, framed, view=statistics.frame)
            (sifted, seen), summed = self.scanner.scan(label, Combined(in_frame, sums))
            search.absorb(sift, sifted)
            states, framed, sums = states or [seen, summed], None, None
        return states or [None, None]


def _with_kernel_moments(statistics: Statistics, transformed: list[Floats] | None) -> Statistics:
    counts = statistics.settings.weights_are_counts
    moments = Moments(transformed[0], counts) if transformed else statistics.frame_moments
    return statistics.with_kernel_moments(moments)
