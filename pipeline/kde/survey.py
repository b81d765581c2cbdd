"""What the scans have learnt about the rows."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.auto_grid import Span
from pipeline.kde.bandwidth.rounding import rounding_step
from pipeline.kde.bandwidth.rules import Spread
from pipeline.kde.reduction import Reduction, Scanner, Together, Viewed
from pipeline.kde.settings import Settings
from pipeline.kde.sphere import RADIUS_KM
from pipeline.kde.statistics.centre import LocalFrame, Locate, longitude_span
from pipeline.kde.statistics.correlation import CountProducts, correlation_from
from pipeline.kde.statistics.moments import CountMoments, Moments
from pipeline.kde.statistics.quantiles import QuantileSearch, sample_rates
from pipeline.kde.statistics.thinning import DrawSample, SortedDraws, sort_draws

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
        if self.wants_quartiles or (settings.grid and settings.grid.bounds is None):
            second = Locate(groups) if settings.sphere else DrawSample(self._rates)
        counted, self._first_findings, self.rider_state = scanner.scan(
            "Counting rows" if rider is None else "Summing kernels",
            Together(CountMoments(groups, axes), second, rider or Together()),
        )
        self.census = Moments(counted, settings.weights_are_counts)
        if not np.isfinite(self.census.effective_rows).all() or (
            (self.census.effective_rows[self.census.present] == 0).any()
        ):
            raise DataError("The weights are too large or too small to square. Rescale them.")
        if self.wants_quartiles and not np.isfinite(self.census.std).all():
            raise DataError("The values are too large to square. Rescale or filter the column.")

    @property
    def wants_quartiles(self) -> bool:
        return isinstance(self.settings.bandwidth, str) or self.settings.statistics

    @property
    def moments(self) -> Moments:
        return self._sampled[0]

    @cached_property
    def correlation(self) -> Floats:
        return correlation_from(
            self.scanner.scan("Correlating columns", CountProducts(self.census.mean))
        )

    def search(self, probabilities: Sequence[float]) -> QuantileSearch:
        return QuantileSearch(probabilities, *self._sampled, self._rates)

    def refine(self, search: QuantileSearch, rider: Reduction[Any] | None = None) -> Any:
        """Scan until the search is done. Returns the state of the rider, which joins one scan."""
        rider_state = None
        while not search.done:
            sift = search.next_scan()
            (sifted,), ridden = self.scanner.scan(
                "Finding quantiles" if rider is None else "Finding quantiles, summing kernels",
                Together(self._in_frame(sift), rider or Together()),
            )
            search.absorb(sift, sifted)
            if rider is not None:
                rider, rider_state = None, ridden
        return rider_state

    def spread(self, q1: Floats, q3: Floats) -> Spread:
        """The rules' input. On the sphere east and north are pooled, as there is one bandwidth."""
        n, std, iqr = self.moments.effective_rows[:, None], self.moments.std, np.maximum(q3 - q1, 0)
        if not self.settings.sphere:
            return Spread(n, std, iqr, np.maximum(np.abs(q1), np.abs(q3)), self._rounding)

        def pooled(km: Floats) -> Floats:
            return np.repeat(np.sqrt(np.mean(km[:, 2:] ** 2, axis=1, keepdims=True)), 2, axis=1)

        return Spread(n, pooled(std), pooled(iqr), np.full(2, 2 * np.pi * RADIUS_KM), np.zeros(2))

    def extent(self) -> Span:
        """The span of all rows."""
        census = self.census
        low, high = census.min[census.present].min(axis=0), census.max[census.present].max(axis=0)
        if self.settings.sphere:
            low[0], high[0] = longitude_span(self._first_findings)
        return Span(low, high, (low + high) / 2)

    def bulk(self) -> Span:
        """A span with at least 99% of every group's weight."""
        axes = len(self.settings.names)
        tail = 0.004 / axes
        search = self.search((tail, 0.5, 1 - tail))
        self.refine(search)
        quantiles = search.quantiles()[self.census.present, :axes]
        middle = quantiles[self.census.weight[self.census.present].argmax(), :, 1].copy()
        if self.settings.sphere:
            quantiles[:, 0] -= 360 * np.round((quantiles[:, 0, 1:2] - middle[0]) / 360)
        return Span(quantiles[..., 0].min(axis=0), quantiles[..., 2].max(axis=0), middle)

    @cached_property
    def _in_frame(self) -> Callable[..., Together]:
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
                self._in_frame(CountMoments(groups, self._columns), DrawSample(self._rates)),
            )
            moments = Moments(counted, self.settings.weights_are_counts)
        return moments, sort_draws(draws, groups * self._columns)

    @cached_property
    def _rounding(self) -> Floats:
        """Per group and column. Only `auto` heeds it."""
        sample, groups = self._sampled[1], len(self._rates)
        steps = np.zeros((groups, self._columns))
        if self.settings.bandwidth == "auto":
            for slot in np.flatnonzero(np.diff(sample.starts) >= 6):
                values = sample.values[sample.starts[slot] : sample.starts[slot + 1]]
                steps[slot % groups, slot // groups] = rounding_step(values)
        return steps
