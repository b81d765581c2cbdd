"""List the scans that find a job's statistics, so that they can be run or printed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.settings import Settings
from pipeline.kde.summary.held_out.ladder import narrow
from pipeline.kde.summary.reductions.correlation import correlation_from
from pipeline.kde.summary.reductions.quantiles import QuantileSearch
from pipeline.kde.summary.source import EarlySums, RowSource, SumsOffer
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summary.transform_fitting import fit_transform

GRID_SUMS = "sums for the grid"
_PILOT_DOUBT = 1.06  # The factor by which a pilot's deviation and count of rows may misjudge h.

TakeEarlySums = Callable[[], EarlySums | None]


class SharesScans:
    """An estimator overrides these to fill its grid in the scans that find the statistics."""

    def sums_in_first_scan(self, settings: Settings) -> bool:
        return False

    def sums_with_quartiles(self, settings: Settings) -> bool:
        return False

    def first_sums(self, settings: Settings, group_rows: Ints) -> Reduction[Any] | None:
        return None

    def sums_within(
        self, statistics: Statistics, search: QuantileSearch, doubt: float
    ) -> Reduction[Any] | None:
        return None


class Summariser:
    """A summariser holds what the scans so far have found. The plan's entries are its methods."""

    statistics: Statistics
    early_sums: EarlySums | None = None

    def __init__(self, source: RowSource, settings: Settings, sharer: SharesScans | None) -> None:
        self.source, self.settings, self.sharer = source, settings, sharer
        self.plan = plan_scans(settings, sharer)

    def read(self) -> None:
        settings, sharer, sums = self.settings, self.sharer, None
        if sharer and sharer.sums_in_first_scan(settings):
            sums = sharer.first_sums(settings, self.source.scanner.group_rows)
        self.statistics, self.early_sums = self.source.read(
            settings, sums, self._offer(_PILOT_DOUBT)
        )
        self._narrow()

    def _narrow(self) -> None:
        statistics, settings = self.statistics, self.settings
        if statistics.row_sample:
            best = narrow(statistics.row_sample, statistics.moments, settings, self.source.scanner)
            self.statistics = replace(statistics, row_sample=None, narrowing=best)

    def measure(self) -> None:
        self.statistics = self.source.measure_in_frame(self.statistics)

    def correlate(self) -> None:
        products = self.source.products(self.statistics)
        self.statistics = replace(self.statistics, correlation=correlation_from(products))

    def find_quartiles(self) -> None:
        self.statistics, sums = self.source.find_quartiles(self.statistics, self._offer(1.0))
        self.early_sums = sums or self.early_sums

    def find_quantiles(self) -> None:
        shares, places = np.unique(self.settings.quantiles, return_inverse=True)
        values = self.source.rows_at_shares(self.statistics, shares.tolist(), interpolated=True)
        self.statistics = replace(
            self.statistics, quantiles=values[:, : self.statistics.axes, places]
        )

    def _offer(self, doubt: float) -> SumsOffer | None:
        sharer, settings = self.sharer, self.settings
        correlated = settings.covariance == "full" and len(settings.names) > 1
        too_early = doubt > 1 and (correlated or settings.narrows)  # A pilot cannot tell those.
        if too_early or not (sharer and sharer.sums_with_quartiles(settings)):
            return None
        return partial(sharer.sums_within, doubt=doubt)

    def fit_transforms(self) -> None:
        statistics, settings, moments = self.statistics, self.settings, self.statistics.moments
        assert statistics.transform is not None
        columns = list(statistics.transform.columns)
        mean, std = statistics.mean.copy(), statistics.std.copy()
        for axis, name in enumerate(settings.transforms):
            if name not in ("boxcox", "student_t"):
                continue
            varies = moments.std[:, axis] > 1e-13 * np.abs(moments.mean[:, axis])
            borrowing = moments.present & ~varies
            if len(borrowing) > 1:
                borrowing |= settings.shared_bandwidth
            elif borrowing[0]:
                raise DataError(
                    f"Cannot fit {name} to column {settings.names[axis]!r}, which is constant "
                    f"({moments.min[0, axis]:g}). Choose a transform with nothing to fit, such as "
                    "log."
                )
            pooled = pooled_statistics(self.source, settings) if borrowing.any() else None
            shared = pooled.transform.columns[axis] if pooled and pooled.transform else None
            fitted = fit_transform(statistics, self.source.scanner, axis, shared, borrowing)
            columns[axis], mean[:, axis], std[:, axis] = fitted
        transform = replace(statistics.transform, columns=columns)
        self.statistics = replace(statistics, transform=transform, mean=mean, std=std)

    def take_early_sums(self) -> EarlySums | None:
        """Hand the sums over, so that their memory goes as soon as they are used."""
        sums, self.early_sums = self.early_sums, None
        return sums


class Scan(NamedTuple):
    """A scan is one entry of the plan."""

    name: str  # Of its Prefect task.
    finds: list[str]  # Its reductions, in the user's words.
    run: Callable[[Summariser], None]
    skips_few_rows: bool = False  # Whether it reads nothing once the sample holds every row.

    def with_sums(self) -> "Scan":
        return self._replace(name=f"{self.name}-and-sum", finds=[*self.finds, GRID_SUMS])


def plan_scans(settings: Settings, sharer: SharesScans | None) -> list[Scan]:
    """Return the scans in order. One that searches may read the rows more than once."""
    framed, axes = settings.space.locating(0) is not None, len(settings.names)
    first = ["counts and moments"]
    if settings.needs_quartiles:
        first.append("each group's centre" if framed else "a sample")
    if settings.narrows:
        first.append("rows to hold out")
    scans = [Scan("summarise", first, Summariser.read)]
    if sharer and sharer.sums_in_first_scan(settings):
        scans[0] = scans[0].with_sums()
    if not settings.needs_quartiles:
        return scans
    if framed:
        finds = ["the spread round it", "a sample"]
        scans.append(Scan("measure-spread", finds, Summariser.measure))
    correlating = []
    if settings.rule and settings.covariance == "full" and axes > 1:
        correlating.append(Scan("correlate", ["the columns' correlations"], Summariser.correlate))
    finds = ["exact quartiles"]
    quartiles = Scan("find-quartiles", finds, Summariser.find_quartiles, skips_few_rows=True)
    if sharer and sharer.sums_with_quartiles(settings):
        quartiles = quartiles.with_sums()
    listed = [Scan("find-quantiles", ["exact quantiles"], Summariser.find_quantiles, True)]
    listed = listed if settings.quantiles else []
    if not settings.fits_transforms:
        return [*scans, *correlating, quartiles, *listed]
    fitting = Scan("fit-transforms", ["the likeliest transform"], Summariser.fit_transforms)
    return [*scans, quartiles, *listed, fitting, *correlating]


def summarise(source: RowSource, settings: Settings, sharer: SharesScans | None) -> Summariser:
    """Follow the whole plan at once."""
    summariser = Summariser(source, settings, sharer)
    for scan in summariser.plan:
        scan.run(summariser)
    return summariser


def pooled_statistics(source: RowSource, settings: Settings) -> Statistics:
    """Return the statistics of all groups together, scanning only when first asked."""
    if (pooled := source.pooled).statistics is None:
        settings = replace(settings, grid=None, statistics=True, described=False, quantiles=())
        pooled.statistics = summarise(pooled, settings, None).statistics
    return pooled.statistics
