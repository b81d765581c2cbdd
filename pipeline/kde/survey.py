"""What the scans have learnt about the rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.points import View, Within
from pipeline.kde.reduction import Reduction, Scanner, Together, Viewed, ViewedScanner
from pipeline.kde.settings import Settings
from pipeline.kde.statistics.centre import LocalFrame, Locate
from pipeline.kde.statistics.correlation import CountProducts
from pipeline.kde.statistics.moments import CountMoments, Moments
from pipeline.kde.statistics.quantiles import QuantileSearch, sample_rates
from pipeline.kde.statistics.thinning import DrawSample, SortedDraws, sort_draws
from pipeline.kde.transforms.warp import Warp

QUARTILES = (0.25, 0.5, 0.75)


class Survey:
    """Scans once when made, and again only for what is asked of it.

    A rider is another reduction that shares a scan. Statistics are of the coordinates or, on the
    sphere, of the four columns of a `LocalFrame`.
    """

    def __init__(self, scanner: Scanner, settings: Settings, rider: Reduction[Any] | None = None):
        self.scanner, self.settings = scanner, settings
        groups, axes = len(scanner.group_rows), len(settings.names)
        self._columns = 4 if settings.sphere else axes
        self._rates = sample_rates(scanner.group_rows, self._columns)

        second: Reduction[Any] = Together()
        drawn = settings.grid and axes == 1  # Its picture shows the rows under the curve.
        if settings.wants_quartiles or drawn or (settings.grid and settings.grid.bounds is None):
            second = Locate(groups) if settings.sphere else DrawSample(self._rates)
        counted, self._first_findings, self.rider_state = scanner.scan(
            "Reading rows",
            Together(CountMoments(groups, axes), second, rider or Together()),
        )
        self.census = self.checked(Moments(counted, settings.weights_are_counts))

    def checked(self, census: Moments) -> Moments:
        effective = census.effective_rows[census.present]
        if not 0 < effective.min() <= effective.max() < np.inf:
            raise DataError("The weights are too large or too small to square. Rescale them.")
        if self.settings.wants_quartiles and not np.isfinite(census.std).all():
            raise DataError("The values are too large to square. Rescale or filter the column.")
        return census

    @property
    def moments(self) -> Moments:
        return self._sampled[0]

    @property
    def sample(self) -> SortedDraws:
        """Column c of group g is slot `c * groups + g`."""
        return self._sampled[1]

    @property
    def sample_is_whole(self) -> bool:
        return bool((self._rates >= 1).all())

    def search(self, probabilities: Sequence[float]) -> QuantileSearch:
        return QuantileSearch(probabilities, *self._sampled, self._rates)

    def refine(
        self,
        search: QuantileSearch,
        framed: Reduction[Any] | None = None,
        rider: Reduction[Any] | None = None,
    ) -> list[Any]:
        """Scan until the search is done. Two more reductions may join the first of those scans,
        and their states are returned: one sees the columns that the statistics are of."""
        states: list[Any] = []
        while not search.done:
            sift = search.next_scan()
            (sifted, seen), ridden = self.scanner.scan(
                "Finding quantiles",
                Together(self.in_frame(sift, framed or Together()), rider or Together()),
            )
            search.absorb(sift, sifted)
            states, framed, rider = states or [seen, ridden], None, None
        return states

    def rows_at_shares(self, shares: Sequence[float]) -> Floats:
        """Return, per group and column, the value of the row at each share of the weight."""
        search = QuantileSearch(shares, *self._sampled, self._rates, interpolated=False)
        self.refine(search)
        return search.quantiles()

    def products(self, warp: Warp | None, means: Floats) -> Floats:
        """Of the columns' deviations, after the warp."""
        scanner = ViewedScanner(self.scanner, warp) if warp else self.scanner
        return scanner.scan("Correlating columns", CountProducts(means))

    def moments_within(self, view: View | None, low: Floats, high: Floats) -> Moments:
        """Return the moments of the rows that lie between these limits, per group and column.

        The columns are those that the statistics are of, after the `view` if there is one.
        """
        counting = Viewed(Within(low, high), CountMoments(*low.shape))
        seen = Viewed(view, counting) if view else self.in_frame(counting)
        ((state,),) = self.scanner.scan("Measuring the spread without strays", seen)
        return Moments(state, self.settings.weights_are_counts)

    @property
    def located(self) -> Floats:
        """On the sphere, the state of `Locate`."""
        return self._first_findings

    @property
    def has_sample(self) -> bool:
        """Whether `sample` can be had without another scan."""
        drawn = not self.settings.sphere and bool(len(self._first_findings))
        return drawn or "_sampled" in vars(self)

    @cached_property
    def in_frame(self) -> Callable[..., Together]:
        if not self.settings.sphere:
            return Together
        frame = LocalFrame.around(self._first_findings, self.census.weight)
        return partial(Viewed, frame)

    @cached_property
    def _sampled(self) -> tuple[Moments, SortedDraws]:
        groups = len(self._rates)
        moments, draws = self.census, self._first_findings
        if self.settings.sphere:
            counted, draws = self.scanner.scan(
                "Measuring the spread",
                self.in_frame(CountMoments(groups, self._columns), DrawSample(self._rates)),
            )
            moments = Moments(counted, self.settings.weights_are_counts)
        return moments, sort_draws(draws, groups * self._columns)
