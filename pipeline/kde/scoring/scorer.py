"""Score points by a spline where that is cheaper and within the tolerance, and else exactly."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Chained, Points, join
from pipeline.kde.core.reduction import Scanner, ViewedScanner
from pipeline.kde.fit import Fit
from pipeline.kde.scoring.bounded_spline import (
    BoundedSpline,
    reach_for,
    windows_for,
)
from pipeline.kde.scoring.costs import (
    WINDOWS_COST,
    map_cost,
    pairs_cost,
    share_in_reach,
    spline_cost,
    why_no_spline,
)
from pipeline.kde.scoring.exact import ExactSums, log_sums
from pipeline.kde.scoring.gaussian_spline import GaussianSpline
from pipeline.kde.scoring.queries import QUERY_VALUES, chunks_of_queries, weight_left_out
from pipeline.kde.scoring.row_factor import RowFactor
from pipeline.kde.scoring.sphere_spline import SphereSpline, map_for
from pipeline.kde.scoring.spline import ScoreSpline
from pipeline.kde.spaces.metrics.whitening import Whitening
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summation.problem import FINEST_LATTICE

_EXACT = 1e-12  # The share of a sum that may be skipped when the tolerance is 0.

_NOT_WORTH_IT = "A spline would cost more time than exact sums, or too much memory."


class Scorer:
    """A scorer computes log densities at about `queries` points in all, given in chunks.

    A score is sure if the spline is known to meet the tolerance there. Others are summed exactly.
    """

    def __init__(
        self,
        scanner: Scanner,
        fit: Fit,
        queries: int,
        leave_one_out: bool = False,
        shares: Callable[[Points], Floats] | None = None,
    ) -> None:
        statistics, smoothing = fit.statistics, fit.smoothing
        self.settings, self.moments = fit.settings, fit.moments
        self.transform = statistics.transform
        places, groups = max(int(fit.moments.rows.max()), queries), len(fit.moments.rows)
        coverage = fit.settings.coverage("diggle", places, groups)
        self.row_factor = RowFactor(smoothing, coverage, shares)
        self.query_coverage = fit.settings.coverage("uniform", places, groups)
        views = self.row_factor.applied if self.row_factor else None, self.transform
        self.scanner = ViewedScanner(scanner, Chained(views)) if any(views) else scanner
        reach = smoothing.kernel.reach(self.settings.tolerance) * smoothing.h
        endless = not smoothing.kernel.profile.compact
        self.images = self.transform.images(reach, endless) if self.transform else None
        self.smoothing, self.leave_one_out = smoothing, leave_one_out
        self.whitening = Whitening(smoothing, np.clip(0.0, statistics.min, statistics.max))
        self.weight = self.moments.divisor
        self.by_spline = self.by_exact_sums = 0
        self._ahead = np.empty(0)  # The exact sums of the next unsure points, in order.
        self.spline: ScoreSpline | SphereSpline | None = None
        self._fit, self._queries, self.reason = fit, queries, why_no_spline(fit)

    def describe(self) -> dict[str, object]:
        counts = {"by_spline": self.by_spline, "by_exact_sums": self.by_exact_sums}
        return {**counts, "reason": self.reason}

    def score(self, batches: Sequence[Points]) -> list[Floats]:
        """Return the log densities: NaN where the group has no rows, or only the one left out."""
        scores, unsure = self._first_pass(batches)
        counts = [len(rows) for rows, _ in unsure]
        if sum(counts):
            if len(self._ahead) < sum(counts):
                self._ahead = self._sum_exactly([points for _, points in unsure])
            *exact, self._ahead = np.split(self._ahead, np.cumsum(counts))
            for batch_scores, (rows, _), logs in zip(scores, unsure, exact, strict=True):
                batch_scores[rows] += logs
        self.by_exact_sums += sum(counts)
        self.by_spline += sum(map(len, scores)) - sum(counts)

        def add_jacobian(transform: Transformation, k: int) -> None:
            reached = scores[k] > -np.inf  # Elsewhere even an infinite slope changes nothing.
            np.add(scores[k], transform.log_jacobian(batches[k]), out=scores[k], where=reached)

        if self.transform and self.transform.transformed:
            jobs = [partial(add_jacobian, self.transform, k) for k in range(len(batches))]
            self.scanner.run("", jobs)
        return scores

    def look_ahead(self, chunks: Iterator[Sequence[Points]]) -> None:
        """Sum the unsure points of the chunks that `score` gets next, to save a scan for each."""
        scored, held = self.by_spline + self.by_exact_sums, 0
        unsure: list[Points] = []
        if len(self._ahead) or not 0 < 8 * self.by_exact_sums < scored < self._queries / 3:
            return
        for batches in chunks:
            more = [points for _, points in self._first_pass(batches)[1]]
            unsure += more
            held += sum(points.starts[-1] for points in more)
            if held > QUERY_VALUES:
                break
        self._ahead = self._sum_exactly(unsure) if held else self._ahead

    def _first_pass(
        self, batches: Sequence[Points]
    ) -> tuple[list[Floats], list[tuple[Ints, Points]]]:
        if self.reason is None and any(batch.starts[-1] for batch in batches):
            on_sphere = self.settings.space.geographic
            self.reason = self._try_map(batches) if on_sphere else self._try_spline()
        scores = [np.empty(batch.starts[-1]) for batch in batches]
        unsure: list[tuple[Ints, Points]] = [(np.empty(0, np.int64), batch) for batch in batches]

        def interpolate(k: int) -> None:
            transformed = self.transform(batches[k]) if self.transform else batches[k]
            unsure[k] = self._interpolate(transformed, scores[k])

        self.scanner.run("Scoring", [partial(interpolate, k) for k in range(len(batches))])
        return scores, unsure

    def _try_spline(self) -> str:
        statistics, rows = self._fit.statistics, self.moments.rows
        groups, axes = statistics.mean.shape

        def whitened(places: Floats) -> Floats:
            points = Points(tuple(places.T), None, np.arange(groups + 1), 0)
            return np.column_stack(self.whitening(points).columns)

        least, most = statistics.min, statistics.max
        sides = itertools.product((0, 1), repeat=axes)
        corners = [whitened(np.where(upper, most, least)) for upper in sides]
        middle = statistics.mean
        if statistics.quartile_ranks:
            middle = statistics.kernel_quartiles[..., 1]
        middle = whitened(middle.clip(least, most))  # A frame may lie past them.
        low, high = np.min(corners, axis=0), np.max(corners, axis=0)
        kernel, tolerance = self.smoothing.kernel, self.settings.tolerance
        asked = self._queries * rows / rows.sum()
        exactly = pairs_cost(rows, asked, axes) * share_in_reach(self._fit)
        spline: ScoreSpline | None = None
        if kernel.is_gaussian:
            spline = GaussianSpline(axes, rows.max(), tolerance)
        elif exactly.sum() > WINDOWS_COST[axes]:
            windows = windows_for(kernel, tolerance, reach_for(kernel, rows.max(), tolerance))
            spline = windows and BoundedSpline(kernel, windows, tolerance)
        if spline is None:
            return _NOT_WORTH_IT
        spline.lay_out(low, middle, high, rows, self.images)
        interpolated = spline_cost(rows, asked, spline)
        chosen: Flags = spline.fits & self.moments.present & (interpolated < exactly)
        if not chosen.any():
            return _NOT_WORTH_IT
        spline.gather(self.scanner, self.whitening, self.weight, chosen)
        self.spline = spline
        return (
            f"A spline is the cheaper: an estimated {interpolated[chosen].sum() / 1e9:.2g} "
            f"core-seconds against {exactly[chosen].sum() / 1e9:.2g}. Points in the far tails are "
            f"summed exactly."
        )

    def _try_map(self, batches: Sequence[Points]) -> str:
        """Lay a map over the first chunk of queries, since the rows may have far outliers."""
        rows, tolerance = self.moments.rows, self.settings.tolerance
        columns = [np.concatenate([batch.columns[k][::8] for batch in batches]) for k in (0, 1)]
        problem = map_for(batches[0].with_columns(columns), self._fit)
        exactly = pairs_cost(rows, self._queries * rows / rows.sum(), 3).sum()
        # Exact sums skip most rows of a map that is many bandwidths wide.
        if problem is None or tolerance < 10 * FINEST_LATTICE or map_cost(problem) > exactly / 10:
            return _NOT_WORTH_IT
        self.spline = SphereSpline(self.scanner, problem, self.weight, tolerance)
        return "A spline of a fine map is the cheaper. Points in sparse places are summed exactly."

    def _interpolate(self, queries: Points, scores: Floats) -> tuple[Ints, Points]:
        """Fill in the scores that are sure, and for the rest all but the log of the kernel sum.

        Return the rest: their indices, and their points with the weight to leave out.
        """
        left_out = weight_left_out(queries, self.leave_one_out, self.settings.weights_are_counts)
        weight = queries.per_row(self.moments.weight) - left_out
        log_mass = queries.per_row(self.smoothing.log_mass)
        if self.query_coverage:
            log_mass = log_mass + np.log(self.query_coverage.at(queries, self.smoothing))
        if self.row_factor and self.leave_one_out:
            left_out = left_out * self.row_factor.at(queries)
        with np.errstate(divide="ignore", invalid="ignore"):
            scores[:] = np.where(weight > 0, -np.log(weight), np.nan) - log_mass
            if self.spline is None:
                rows = np.arange(len(scores))
            else:
                sums, sure = self.spline.at(queries, left_out)
                rows = np.flatnonzero(~sure)
                sums[rows] = 1.0
                scores += np.log(sums, out=sums)
        return rows, queries.take(rows).with_weights(np.broadcast_to(left_out, len(scores))[rows])

    def _sum_exactly(self, batches: Sequence[Points]) -> Floats:
        """Return the log sums. Reflecting the queries is equivalent to reflecting the rows."""
        queries, order = join(batches)
        logs = np.full(len(order), -np.inf)
        images = self.images.of(queries) if self.images else ()
        chunk, held = [], 0
        for image, rows in itertools.chain([(queries, np.arange(len(order)))], images):
            chunk.append((image, rows))
            if (held := held + len(rows) * len(image.columns)) > 8 * QUERY_VALUES:
                self._add_sums(chunk, queries, logs)
                chunk, held = [], 0
        if chunk:
            self._add_sums(chunk, queries, logs)
        in_place = np.empty(len(order))
        in_place[order] = logs
        return in_place

    def _add_sums(self, chunk: list[tuple[Points, Ints]], queries: Points, logs: Floats) -> None:
        images, order = join([image for image, _ in chunk])
        rows = np.concatenate([rows for _, rows in chunk])[order]
        at, starts = np.column_stack(self.whitening(images).columns), images.starts
        originals, log_kernel = at[:0], np.zeros(1)
        if self.leave_one_out and self.images:
            originals = np.column_stack(self.whitening(queries).columns)[rows]
            log_kernel = self.smoothing.kernel.log_at(at - originals)
        negligible = max(self.settings.tolerance, _EXACT) / self.weight
        reductions = [
            ExactSums(self.whitening, at[k], firsts, negligible, self.leave_one_out, originals[k])
            for k, firsts in chunks_of_queries(starts, at.shape[1], self.moments.rows)
        ]
        state = np.concatenate(self.scanner.scan_each("Summing exactly", reductions))
        assert images.weights is not None
        np.logaddexp.at(logs, rows, log_sums(state, images.weights, log_kernel))
