"""Choose the bandwidths and the grid of a kernel estimate (Rosenblatt, 1956; Parzen, 1962)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.bandwidth.choice import adjusted, by_rule, choose_smoothing, given_smoothing
from pipeline.kde.bandwidth.spread import spread_between
from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.estimators.estimator import Estimator, Summed
from pipeline.kde.estimators.grids.chooser import GridChooser
from pipeline.kde.estimators.grids.transformed import chooser_through
from pipeline.kde.estimators.kernel_sums import KernelSummand, KernelSums
from pipeline.kde.fit import Fit
from pipeline.kde.limits import check_grid, check_scale, is_tiled
from pipeline.kde.scoring.scorer import Scorer
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summary.reductions.quantiles import QuantileSearch
from pipeline.kde.summary.scan_plan import TakeEarlySums
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics
from pipeline.kde.summation.planner import plan_for_range
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem


class KernelEstimator(Estimator):
    """A kernel estimate is the sum of one kernel centred on each row."""

    has_kernel = True
    width_name, why_infinite = "Bandwidth", "the transform is vertical"

    def title(self, settings: Settings) -> str:
        return f"{settings.kernel.profile.name} kernel"

    def fit(self, statistics: Statistics, source: RowSource) -> Fit:
        settings, fit = statistics.settings, smoothed(statistics, source)
        if not settings.grid:
            return fit
        if (grid := settings.given_grid) is None:
            chooser, rows = chooser_through(statistics, fit.smoothings)
            grid, statistics = chooser.choose(rows, source)
        problems = problems_of_rows(statistics, fit.smoothings, grid)
        fit = replace(fit, statistics=statistics, grid=grid, problems=problems)
        return replace(fit, cell_means=problems[0].cell_means)

    def sum_grid(self, fit: Fit, scanner: Scanner, take_early_sums: TakeEarlySums) -> Summed:
        early, state = take_early_sums() or (None, None)
        sums = early.restated(fit.problems) if isinstance(early, KernelSums) else None
        if sums is None:
            del early, state  # Their memory is needed for the new ones.
            sums = KernelSums.cheapest(fit.problems)
            state = scanner.scan("Summing kernels", sums)
        assert state is not None
        values = sums.finish(state, scanner)
        # Where a transform has an infinite slope at a centre, the density is truly infinite.
        if fit.problems[0].coordinates.even and not np.isfinite(values.max()):
            raise DataError("The density is beyond the range of float64. Rescale the columns.")
        return Summed(values, sums.describe(), sums.reason)

    def summand(self, fit: Fit) -> KernelSummand:
        # Copies leave behind what the problems have cached, which may be as long as an axis.
        return KernelSummand([replace(problem) for problem in fit.problems])

    def scorer(self, fit: Fit, scanner: Scanner, queries: int, leave_one_out: bool) -> Scorer:
        return Scorer(scanner, fit, queries, leave_one_out)

    def sums_in_first_scan(self, settings: Settings) -> bool:
        # A lattice for a heavy tail needs a wide margin, unless it knows that no rows are there.
        radial_tail = settings.kernel.heavy_tailed and not settings.kernel.separable
        needs_rows = settings.rule or any(settings.transforms) or radial_tail
        return bool(settings.grid and settings.grid.bounds and not needs_rows)

    def first_sums(self, settings: Settings, group_rows: Ints) -> KernelSums | None:
        groups = len(group_rows)
        smoothings = adjusted(given_smoothing(settings, groups), settings)
        grid = settings.given_grid
        if grid is None:
            grid = GridChooser.of(settings, smoothings, group_rows).on_given_bounds()
        if is_tiled(grid, groups, settings):
            return None
        far, transform = np.full(smoothings[0].h.shape, np.inf), settings.given_transform(groups)
        problems = _problems(settings, smoothings, grid, group_rows, -far, far, transform)
        return KernelSums.cheapest(problems)

    def sums_with_quartiles(self, settings: Settings) -> bool:
        by_formula = settings.rule and not (settings.searches or settings.shared_bandwidth)
        reweighs = settings.region and settings.edge == "diggle"
        return bool(settings.grid and by_formula and settings.kernel.is_gaussian and not reweighs)

    def sums_within(
        self, statistics: Statistics, search: QuantileSearch, doubt: float
    ) -> KernelSums | None:
        """Return lattices that suit any bandwidth that the quartiles' brackets allow.

        Only the convolution needs the exact bandwidth, so the rows can be spread in the same scan
        that settles the quartiles. `doubt` is a factor by which the range is widened each way.
        """
        settings = statistics.settings
        least, most = search.brackets(statistics.forward if statistics.transform else None)
        least_spread = spread_between(statistics, most[..., 0], least[..., 2])
        narrow, failed = by_rule(statistics, least_spread)
        wide, _ = by_rule(statistics, spread_between(statistics, least[..., 0], most[..., 2]))
        if failed.any() or (wide.h > 2 * narrow.h).any() or (narrow.h > wide.h).any():
            return None
        narrow = replace(narrow, bandwidth=narrow.bandwidth / doubt)
        wide = replace(wide, bandwidth=wide.bandwidth * doubt)
        narrows, wides = adjusted(narrow, settings), adjusted(wide, settings)
        chooser, rows = chooser_through(statistics, narrows)
        if chooser.needs_tails(rows):
            return None
        chooser, rows = chooser_through(statistics, wides)
        grid = settings.given_grid or chooser.choose_for(rows)
        widest = problems_of_rows(statistics, wides, grid)[int(np.argmax(settings.adjust))]
        if is_tiled(grid, len(widest.rows), settings):
            return None
        narrowest = replace(widest, smoothing=narrows[np.argmin(settings.adjust)])
        plan = plan_for_range(narrowest, widest)
        return KernelSums([plan], [widest]) if plan else None


def smoothed(statistics: Statistics, source: RowSource) -> Fit:
    """Return a fit that has its bandwidths, but no grid yet."""
    chosen, borrowed, validated, stops = choose_smoothing(statistics, source)
    smoothings, rule = adjusted(chosen, statistics.settings), statistics.settings.rule or "given"
    bandwidth = np.concatenate([smoothing.bandwidth for smoothing in smoothings], axis=1)
    fit = Fit(statistics, None, bandwidth.reshape(-1, statistics.axes), rule, borrowed)
    return replace(fit, smoothings=smoothings, validated=validated, stops=stops)


def problems_of_rows(
    statistics: Statistics, smoothings: Sequence[Smoothing], grid: Grid
) -> list[Problem]:
    settings, rows, transform = statistics.settings, statistics.moments.rows, statistics.transform
    low, high = statistics.min, statistics.max
    problems = _problems(settings, smoothings, grid, rows, low, high, transform)
    middle = statistics.mean if transform else None
    return [replace(problem, middle=middle) for problem in problems]


def _problems(
    settings: Settings,
    smoothings: Sequence[Smoothing],
    grid: Grid,
    rows: Ints,
    low: Floats,
    high: Floats,
    transform: Transformation | None,
) -> list[Problem]:
    """Return a problem for each smoothing. They all give cell means, or all give centre values."""
    assert settings.grid is not None
    check_grid(grid, len(rows), settings)
    for smoothing in smoothings:
        check_scale(smoothing.h[rows > 0], "The kernels")
    value, tolerance = settings.grid.value, settings.tolerance
    if transform and transform.transformed and tolerance >= FINEST_LATTICE:
        tolerance = max(tolerance / 10, FINEST_LATTICE)  # The slope weighs some errors up.
    means, coverage = value == "mean", settings.coverage("diggle", int(rows.max()), len(rows))
    problems = [
        Problem(grid, smoothing, means, tolerance, rows, low, high, transform, coverage)
        for smoothing in smoothings
    ]
    undecided = value == "auto" and tolerance >= FINEST_LATTICE
    if undecided and any(problem.centres_misstate_mass() for problem in problems):
        return [replace(problem, cell_means=True) for problem in problems]
    return problems
