"""Fit Abramson's (1982) estimator, and choose a grid for its range of bandwidths."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pipeline.kde.bandwidth.choice import adjusted, choose_smoothing
from pipeline.kde.bandwidth.local.classes import LocalBandwidths
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.estimators.adaptive.pilot import local_bandwidths
from pipeline.kde.estimators.adaptive.sums import AdaptiveSummand
from pipeline.kde.estimators.estimator import Estimator, Summed
from pipeline.kde.estimators.grids.transformed import chooser_through
from pipeline.kde.estimators.kde import KernelEstimator, problems_of_rows, smoothed
from pipeline.kde.fit import Fit
from pipeline.kde.limits import check_scale
from pipeline.kde.scoring.scorer import Scorer
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.summary.scan_plan import TakeEarlySums, summarise
from pipeline.kde.summary.scanned_rows import ScannedRows
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summation.problem import Problem

_CLASS_TOLERANCE = 5e-4  # Sharing rows between classes errs by ten times as much in any case.
_SMALL_GRID = 1 << 16, 1 << 20  # Cells in all, for one and two columns.
_PILOT_TOLERANCE = 1e-4  # Of its scores.


class AdaptiveEstimator(Estimator):
    """A row's bandwidth goes as the inverse square root of the pilot estimate there."""

    has_kernel = True
    width_name, why_infinite = KernelEstimator.width_name, KernelEstimator.why_infinite

    def title(self, settings: Settings) -> str:
        return f"adaptive {settings.kernel.profile.name} kernel"

    def fit(self, statistics: Statistics, source: RowSource) -> Fit:
        settings, fixed = statistics.settings, smoothed(statistics, source)
        assert settings.trim is not None
        pilot = _pilot_for(fixed, source.scanner)
        check_scale(pilot.smoothing.h[fixed.moments.present], "The kernels")
        local, rows = local_bandwidths(pilot, fixed.smoothing, settings.trim, source.scanner)
        fit = replace(fixed, local=local)
        if not settings.grid:
            return fit
        if (grid := settings.given_grid) is None:
            grid, statistics = _choose_grid(statistics, local, source)
        numbers = fit.classes
        smoothings = [*map(local.smoothing_at, numbers)]
        problems, present = problems_of_rows(statistics, smoothings, grid), fixed.moments.present
        coverage = settings.coverage("diggle", int(rows.max()) + 1, len(present) * len(numbers))
        problems = [
            replace(problem, rows=(rows[k].astype(np.int64) + 1) * present)
            for k, problem in zip(numbers, problems, strict=True)
        ]
        problems = [replace(p, coverage=coverage, tolerance=_CLASS_TOLERANCE) for p in problems]
        fit = replace(fit, statistics=statistics, grid=grid, cell_means=problems[0].cell_means)
        if fit.cell_means and not settings.kernel.is_gaussian:
            problems = [replace(p, cell_means=not _centres_serve(fit, p)) for p in problems]
        return replace(fit, problems=problems)

    def sum_grid(self, fit: Fit, scanner: Scanner, take_early_sums: TakeEarlySums) -> Summed:
        assert fit.grid is not None
        rows, values = fit.moments.rows, None
        sums = self.summand(fit).sums(fit.grid.whole, np.arange(len(rows)), rows)
        for some in sums.in_scans():
            values = some.finish(scanner.scan("Summing kernels", some), scanner, values)
        assert values is not None
        return Summed(values, sums.describe(), sums.reason)

    def summand(self, fit: Fit) -> AdaptiveSummand:
        assert fit.local is not None
        return AdaptiveSummand(fit.local, dict(zip(fit.classes, fit.problems, strict=True)))

    def scorer(
        self, fit: Fit, scanner: Scanner, queries: int, leave_one_out: bool
    ) -> "ClassScorer":
        return ClassScorer(fit, scanner, queries, leave_one_out)


def _centres_serve(fit: Fit, of_class: Problem) -> bool:
    """Return whether a class's centre values are as good as its cell means, which cost far more.

    The two differ by a 24th of the squared cell, in deviations, times the class's own density. With
    the default pilot, a wide class's density is below the peak by the square of its greater width.
    """
    assert fit.local is not None
    present, h = fit.moments.present, fit.smoothing.narrowest
    cells = (of_class.grid.cell / h).max(axis=1) / fit.settings.kernel.deviation
    factor, height = of_class.bandwidth[:, 0] / fit.smoothing.h[:, 0], np.ones(len(h))
    if fit.settings.pilot is None:
        narrowest = np.maximum(fit.local.factors(fit.local.level_ranges[:, 1]), 1e-9)
        height = np.minimum(3 * (narrowest / factor * np.maximum(cells, 1)) ** 2, 1)
    cells = cells / factor
    return bool(((cells <= 0.7) & (cells**2 / 24 * height <= 3e-3))[present].all())


def _pilot_for(fixed: Fit, scanner: Scanner) -> Fit:
    """Return the fixed estimate with the pilot's bandwidth."""
    settings, smoothings = fixed.settings, fixed.smoothings
    if settings.pilot:
        source, statistics = (
            ScannedRows(scanner),
            replace(fixed.statistics, settings=settings.pilot),
        )
        if settings.pilot.rule:
            statistics = summarise(source, settings.pilot, None).statistics
        smoothings = adjusted(choose_smoothing(statistics, source).smoothing, settings.pilot)
    statistics = replace(fixed.statistics, settings=replace(settings, tolerance=_PILOT_TOLERANCE))
    return replace(fixed, statistics=statistics, smoothings=smoothings)


def _choose_grid(
    statistics: Statistics, local: LocalBandwidths, source: RowSource
) -> tuple[Grid, Statistics]:
    """Return the fixed estimate's grid with room for the widest kernels, finer if it is small."""
    chooser, rows = chooser_through(statistics, [local.smoothing])
    widest, narrowest = local.factors(local.level_ranges[statistics.moments.present]).T
    chooser = replace(chooser, margin=chooser.margin * widest.max())
    grid, statistics = chooser.choose(rows, source)
    if chooser.needs_tails(rows):
        return grid, statistics
    # That grid may well be finer than the kernel asks.
    small = max(_SMALL_GRID[statistics.axes - 1] / (grid.cells * chooser.groups), 1.0)
    affordable = (grid.cell / chooser.fine).min() / small ** (1 / statistics.axes)
    if chooser.worth_cells and affordable > narrowest.min():
        # Then cells must hold means, which for a compact kernel are dear, so the fewest are best.
        return replace(chooser, fine=chooser.narrowest, worth_cells=1).choose(rows, source)
    factor = min(max(narrowest.min(), affordable), 1.0)
    finer = replace(chooser, narrowest=chooser.narrowest * factor, fine=chooser.fine * factor)
    return finer.choose(rows, source) if small > 1 else (grid, statistics)


class ClassScorer:
    """This scorer adds up the scores of each class's rows."""

    def __init__(self, fit: Fit, scanner: Scanner, queries: int, leave_one_out: bool) -> None:
        self.fit, self.scanner, self.queries, self.leave_one_out = (
            fit,
            scanner,
            queries,
            leave_one_out,
        )

    def score(self, batches: Sequence[Points]) -> list[Floats]:
        local, scores = self.fit.local, [np.full(batch.starts[-1], -np.inf) for batch in batches]
        assert local is not None
        for number in self.fit.classes:  # One at a time, since each may hold a large spline.
            of_class = replace(self.fit, smoothings=[local.smoothing_at(number)])
            shares = partial(local.shares_in, number)
            scorer = Scorer(self.scanner, of_class, self.queries, self.leave_one_out, shares)
            with np.errstate(invalid="ignore"):
                scores = [*map(np.logaddexp, scores, scorer.score(batches))]
        return scores

    def look_ahead(self, chunks: Iterator[Sequence[Points]]) -> None:
        """Do nothing, since no scorer outlasts a chunk."""

    def describe(self) -> dict[str, object]:
        return {"reason": "Each class of bandwidth is scored on its own."}
