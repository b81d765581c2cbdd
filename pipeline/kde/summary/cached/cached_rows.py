"""Find statistics from what an incremental run has stored for each file."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Chained, Points, View, Within
from pipeline.kde.core.reduction import PooledScanner, Reduction, Scanner
from pipeline.kde.settings import Settings
from pipeline.kde.summary.cached.cache import Cache, reuse_parameters
from pipeline.kde.summary.cached.quantiles import CachedQuantiles
from pipeline.kde.summary.cached.reductions import StoredMoments, StoredProducts
from pipeline.kde.summary.held_out.sample import DrawRows, rates_for
from pipeline.kde.summary.reductions.correlation import CountProducts
from pipeline.kde.summary.reductions.moments import Moments
from pipeline.kde.summary.source import Findings, RowSource, SumsOffer
from pipeline.kde.summary.statistics import QUARTILES, Statistics


class CachedRows(RowSource):
    """This source reads a cache. The names of its entries are also shown as progress."""

    def __init__(self, scanner: Scanner, cache: Cache) -> None:
        super().__init__(scanner)
        self.cache, self._groups = cache, len(scanner.group_rows)

    def read(
        self, settings: Settings, sums: Reduction[Any] | None, offer: SumsOffer | None
    ) -> Findings:
        locating = settings.space.locating(self._groups, settings.needs_quartiles)
        reduction = StoredMoments(self._groups, len(settings.names), None, not locating, locating)
        tables = self.cache.reduce("counts and moments", reduction)
        moments = Moments(reduction.moments(tables), settings.weights_are_counts)
        statistics = Statistics.of(settings, moments, reduction.located(tables))
        if not locating:
            statistics = replace(statistics, sample=reduction.sample(tables))
        if settings.draws_rows(self._groups):
            statistics = replace(statistics, row_sample=self._row_sample())
        return self._with_kernel_moments(statistics, "moments after the transform"), None

    def measure_in_frame(self, statistics: Statistics) -> Statistics:
        """Keep an earlier run's centre for as long as that hardly changes the bandwidth."""
        settings, located = statistics.settings, statistics.located
        weight = statistics.moments.weight
        locating, name = settings.space.locating(self._groups), "spread round the centre"
        assert locating is not None and located is not None
        allowed = settings.tolerance / 4 if settings.needs_quartiles else 0.01

        def is_near(stored: Floats) -> Flags:
            return locating.frame_error(stored, located, weight) <= allowed

        centres = locating.centres(located, weight)
        frame = locating.frame(reuse_parameters(self.cache, name, centres, is_near, weight > 0))
        reduction = StoredMoments(self._groups, settings.frame_columns, frame, sampled=True)
        tables = self.cache.reduce(name, reduction)
        moments = Moments(reduction.moments(tables), settings.weights_are_counts)
        sample = reduction.sample(tables)
        statistics = replace(statistics, frame=frame, frame_moments=moments, sample=sample)
        return self._with_kernel_moments(statistics, "spread after the transform")

    def products(self, statistics: Statistics) -> Floats:
        """Take the products round the means of an earlier run, for as long as those are near."""
        means, ranges = statistics.mean, statistics.max - statistics.min
        name = "correlations"
        origin = self._reuse(name, statistics, means, lambda old: np.abs(old - means) <= ranges)
        reduction = StoredProducts(CountProducts(origin), statistics.kernel_view)
        return reduction.total(self.cache.reduce(name, reduction))

    def find_quartiles(self, statistics: Statistics, offer: SumsOffer | None) -> Findings:
        search = CachedQuantiles(
            self.cache, statistics, "quartiles", QUARTILES, True, are_quartiles=True
        )
        ranks, outliers = search.find()
        return replace(statistics, quartile_ranks=ranks, outliers=outliers.astype(np.int64)), None

    def rows_at_shares(
        self, statistics: Statistics, shares: Sequence[float], interpolated: bool = False
    ) -> Floats:
        name = "quantiles" if interpolated else "tails"
        return (
            CachedQuantiles(self.cache, statistics, name, shares, interpolated)
            .find()[0]
            .quantiles()
        )

    def moments_within(self, statistics: Statistics, low: Floats, high: Floats) -> Moments:
        name, limits = "spread without strays", np.hstack([low, high])
        self._reuse(name, statistics, limits, lambda stored: stored == limits)
        return self._moments(name, statistics, Chained((statistics.kernel_view, Within(low, high))))

    def _row_sample(self) -> Points:
        """Thin the stored sample as rows come. Files are read again only if half the rows go."""
        name, wanted = "a sample of rows", rates_for(self.scanner.group_rows)[:, None]

        def is_enough(stored: Floats) -> Flags:
            return (stored > wanted / 2)[:, 0]

        present = self.scanner.group_rows > 0
        rates = np.minimum(reuse_parameters(self.cache, name, wanted, is_enough, present), wanted)
        self.cache.set_parameters(name, rates, np.zeros(self._groups, bool))
        drawing = DrawRows(rates[:, 0].copy())
        return drawing.points(self.cache.reduce(name, drawing))

    def _as_one_group(self) -> RowSource:
        return CachedRows(PooledScanner(self.scanner), self.cache.pooled)

    def _with_kernel_moments(self, statistics: Statistics, name: str) -> Statistics:
        moments = statistics.frame_moments
        if statistics.transform and statistics.transform.transformed:
            self._reuse(name, statistics, np.zeros((self._groups, 1)), lambda stored: stored == 0)
            moments = self._moments(name, statistics, statistics.kernel_view)
        return statistics.with_kernel_moments(moments)

    def _moments(self, name: str, statistics: Statistics, view: View) -> Moments:
        reduction = StoredMoments(self._groups, statistics.frame_moments.mean.shape[1], view)
        state = reduction.moments(self.cache.reduce(name, reduction))
        return Moments(state, statistics.settings.weights_are_counts)

    def _reuse(self, name: str, statistics: Statistics, fresh: Floats, is_valid: Any) -> Floats:
        """Return a reduction's parameters: the stored ones where all are valid, or else `fresh`.

        They are stored with the frame, since what was reduced in one frame holds in no other.
        """
        frame, count = statistics.frame, fresh.shape[1]
        centres = frame.centres if frame else fresh[:, :0]

        def all_valid(stored: Floats) -> Flags:
            valid = np.hstack([is_valid(stored[:, :count]), stored[:, count:] == centres])
            return np.asarray(valid.all(axis=1))

        parameters, present = np.hstack([fresh, centres]), statistics.moments.present
        parameters = reuse_parameters(self.cache, name, parameters, all_valid, present)
        return parameters[:, :count].copy()
