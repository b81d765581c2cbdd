"""The scans that find a job's statistics, as a list that is made first and then run or printed."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.reduction import Reduction
from pipeline.kde.settings import Settings
from pipeline.kde.summary.reductions.correlation import correlation_from
from pipeline.kde.summary.reductions.quantiles import QuantileSearch
from pipeline.kde.summary.source import EarlySums, RowSource
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summary.transform_fitting import fit_transform

GRID_SUMS = "sums for the grid"

TakeEarlySums = Callable[[], EarlySums | None]


class SharesScans(Protocol):
    """An estimator, as far as it can fill its grid in the scans that find the statistics."""

    def sums_in_first_scan(self, settings: Settings) -> bool: ...

    def sums_with_quartiles(self, settings: Settings) -> bool: ...

    def first_sums(self, settings: Settings, group_rows: Ints) -> Reduction[Any] | None: ...

    def sums_within(
        self, statistics: Statistics, search: QuantileSearch
    ) -> Reduction[Any] | None: ...


class Summariser:
    """Holds what the scans so far have found. Each method is one entry of the plan."""

    statistics: Statistics
    early_sums: EarlySums | None = None

    def __init__(self, source: RowSource, settings: Settings, sharer: SharesScans | None) -> None:
        self.source, self.settings, self.sharer = source, settings, sharer
        self.plan = plan_scans(settings, sharer)

    def read(self) -> None:
        settings, sharer, sums = self.settings, self.sharer, None
        if sharer and sharer.sums_in_first_scan(settings):
            sums = sharer.first_sums(settings, self.source.scanner.group_rows)
        self.statistics, self.early_sums = self.source.read(settings, sums)

    def measure(self) -> None:
        self.statistics = self.source.measure_in_frame(self.statistics)

    def correlate(self) -> None:
        products = self.source.products(self.statistics)
        self.statistics = replace(self.statistics, correlation=correlation_from(products))

    def find_quartiles(self) -> None:
        sharer, offer = self.sharer, None
        if sharer and sharer.sums_with_quartiles(self.settings):
            offer = sharer.sums_within
        self.statistics, sums = self.source.find_quartiles(self.statistics, offer)
        self.early_sums = self.early_sums or sums

    def fit_transforms(self) -> None:
        self.statistics = _with_fitted_transforms(self.statistics, self.source)

    def take_early_sums(self) -> EarlySums | None:
        """Hand the sums over, so that their memory goes as soon as they are used."""
        sums, self.early_sums = self.early_sums, None
        return sums


class Scan(NamedTuple):
    name: str  # Of its Prefect task.
    finds: list[str]  # Its reductions, in the user's words.
    run: Callable[[Summariser], None]
    skips_few_rows: bool = False  # Whether it reads nothing once the sample holds every row.


def plan_scans(settings: Settings, sharer: SharesScans | None) -> list[Scan]:
    """Return the scans in order. One that searches may read the rows more than once."""

    def scan(name: str, finds: list[str], run: Any, sums: bool, **options: bool) -> Scan:
        if sums:
            return Scan(f"{name}-and-sum", [*finds, GRID_SUMS], run, **options)
        return Scan(name, finds, run, **options)

    framed, axes = settings.space.locating(0) is not None, len(settings.names)
    first = ["counts and moments"]
    if settings.wants_quartiles:
        first.append("each group's centre" if framed else "a sample")
    sums = bool(sharer and sharer.sums_in_first_scan(settings))
    scans = [scan("summarise", first, Summariser.read, sums)]
    if not settings.wants_quartiles:
        return scans
    if framed:
        scans.append(
            Scan("measure-spread", ["the spread round it", "a sample"], Summariser.measure)
        )
    correlating = []
    if settings.rule and settings.covariance == "full" and axes > 1:
        correlating.append(Scan("correlate", ["the columns' correlations"], Summariser.correlate))
    sums = bool(sharer and sharer.sums_with_quartiles(settings))
    quartiles = scan(
        "find-quartiles", ["exact quartiles"], Summariser.find_quartiles, sums, skips_few_rows=True
    )
    if not settings.fits_transforms:
        return [*scans, *correlating, quartiles]
    fitting = Scan("fit-transforms", ["the likeliest transform"], Summariser.fit_transforms)
    return [*scans, quartiles, fitting, *correlating]


def summarise(source: RowSource, settings: Settings, sharer: SharesScans | None) -> Summariser:
    """Follow the whole plan at once."""
    summariser = Summariser(source, settings, sharer)
    for scan in summariser.plan:
        scan.run(summariser)
    return summariser


def pooled_statistics(source: RowSource, settings: Settings) -> Statistics:
    """Return the statistics of all groups together, scanning only when first asked."""
    if (pooled := source.pooled).statistics is None:
        settings = replace(settings, grid=None, statistics=True, described=False)
        pooled.statistics = summarise(pooled, settings, None).statistics
    return pooled.statistics


def _with_fitted_transforms(statistics: Statistics, source: RowSource) -> Statistics:
    settings, moments, quartiles = statistics.settings, statistics.moments, statistics.quartiles
    assert statistics.transform is not None and quartiles is not None
    columns = list(statistics.transform.columns)
    mean, std = statistics.mean.copy(), statistics.std.copy()
    for axis, name in enumerate(settings.transforms):
        if name != "boxcox" and name != "student_t":
            continue
        varies = moments.std[:, axis] > 1e-13 * np.abs(moments.mean[:, axis])
        borrowing = moments.present & ~varies
        if len(borrowing) > 1:
            borrowing |= settings.shared_bandwidth
        elif borrowing[0]:
            raise DataError(
                f"Cannot fit {name} to column {settings.names[axis]!r}, which is constant "
                f"({moments.min[0, axis]:g}). Choose a transform with nothing to fit, such as log."
            )
        pooled = pooled_statistics(source, settings).transform if borrowing.any() else None
        lent = pooled.columns[axis] if pooled else None
        columns[axis], mean[:, axis], std[:, axis] = fit_transform(
            name, source.scanner, axis, moments, quartiles, lent, borrowing
        )
    transform = replace(statistics.transform, columns=columns)
    return replace(statistics, transform=transform, mean=mean, std=std)
