"""Log densities: from a spline where that is cheaper and sure, and by exact sums elsewhere."""

import itertools
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Points, join
from pipeline.kde.core.reduction import Scanner, ViewedScanner
from pipeline.kde.fit import Fit
from pipeline.kde.scoring.costs import map_cost, pairs_cost, spline_cost
from pipeline.kde.scoring.exact import ExactSums, log_sums
from pipeline.kde.scoring.queries import QUERY_VALUES, chunks_of_queries, weight_left_out
from pipeline.kde.scoring.sphere_spline import SphereSpline, map_for
from pipeline.kde.scoring.spline import ORDER, SplineSums
from pipeline.kde.spaces.metrics.whitening import Whitening
from pipeline.kde.spaces.transforms.transformation import Transformation
from pipeline.kde.summation.problem import FINEST_LATTICE

_EXACT = 1e-12  # The share of a sum that may be skipped when the tolerance is 0.

_NOT_WORTH_IT = "A spline would cost more time than exact sums, or too much memory."


class Scorer:
    def __init__(
        self, scanner: Scanner, fit: Fit, queries: int, leave_one_out: bool = False
    ) -> None:
        """`queries` is about how many points will be scored in all."""
        statistics, smoothing = fit.statistics, fit.smoothing
        self.transform, self.settings, self.moments = (
            statistics.transform,
            fit.settings,
            fit.moments,
        )
        self.scanner: Scanner = (
            ViewedScanner(scanner, self.transform) if self.transform else scanner
        )
        reach = smoothing.kernel.reach(self.settings.tolerance) * smoothing.h
        endless = not smoothing.kernel.profile.compact
        self.images = self.transform.images(reach, endless) if self.transform else None
        self.smoothing, self.leave_one_out = smoothing, leave_one_out
        self.whitening = Whitening(smoothing, np.clip(0.0, statistics.min, statistics.max))
        self.weight = self.moments.divisor
        self.by_spline = self.by_exact_sums = 0
        self._ahead = np.empty(0)  # The exact sums of the next unsure points, in order.
        self.spline: SplineSums | SphereSpline | None = None
        self._fit, self._queries, self.reason = fit, queries, self._why_no_spline()

    def describe(self) -> dict[str, object]:
        return {
            "by_spline": self.by_spline,
            "by_exact_sums": self.by_exact_sums,
            "reason": self.reason,
        }

    def score(self, batches: Sequence[Points]) -> list[Floats]:
        """NaN where there is no estimate: the group has no rows, or none but the one left out."""
        scores, unsure = self._first_pass(batches)
        counts = [len(rows) for rows, _ in unsure]
        if sum(counts):
            if len(self._ahead) < sum(counts):
                self._ahead = self._sum_exactly([points for _, points in unsure])
            *exact, self._ahead = np.split(self._ahead, np.cumsum(counts))
            for own, (rows, _), logs in zip(scores, unsure, exact, strict=True):
                own[rows] += logs
        self.by_exact_sums += sum(counts)
        self.by_spline += sum(map(len, scores)) - sum(counts)

        def add_jacobian(transform: Transformation, k: int) -> None:
            reached = scores[k] > -np.inf  # Elsewhere even an infinite slope changes nothing.
            np.add(scores[k], transform.log_jacobian(batches[k]), out=scores[k], where=reached)

        if self.transform and self.transform.transformed:
            self.scanner.run(
                "", [partial(add_jacobian, self.transform, k) for k in range(len(batches))]
            )
        return scores

    def look_ahead(self, lots: Iterator[Sequence[Points]]) -> None:
        """At the lots that `score` will be given next. A few unsure points in each would cost a
        scan of the rows apiece, so they are summed together."""
        scored, held = self.by_spline + self.by_exact_sums, 0
        unsure: list[Points] = []
        if len(self._ahead) or not 0 < 8 * self.by_exact_sums < scored < self._queries / 3:
            return
        for batches in lots:
            found = [points for _, points in self._first_pass(batches)[1]]
            unsure, held = unsure + found, held + sum(points.starts[-1] for points in found)
            if held > QUERY_VALUES:
                break
        self._ahead = self._sum_exactly(unsure) if held else self._ahead

    def _first_pass(
        self, batches: Sequence[Points]
    ) -> tuple[list[Floats], list[tuple[Ints, Points]]]:
        if self.reason is None and any(batch.starts[-1] for batch in batches):
            self.reason = (
                self._try_map(batches) if self.settings.space.geographic else self._try_spline()
            )
        scores = [np.empty(batch.starts[-1]) for batch in batches]
        unsure: list[tuple[Ints, Points]] = [(np.empty(0, np.int64), batch) for batch in batches]

        def interpolate(k: int) -> None:
            transformed = self.transform(batches[k]) if self.transform else batches[k]
            unsure[k] = self._interpolate(transformed, scores[k])

        self.scanner.run("Scoring", [partial(interpolate, k) for k in range(len(batches))])
        return scores, unsure

    def _why_no_spline(self) -> str | None:
        kernel = self.smoothing.kernel
        if self.settings.tolerance < FINEST_LATTICE:
            return f"A tolerance below {FINEST_LATTICE:g} takes direct sums."
        if kernel.dimensions > 3 or not (kernel.is_gaussian and kernel.factors):
            return "Splines serve only the Gaussian kernel on the sphere or in up to three columns."
        return None

    def _try_spline(self) -> str:
        fit, queries = self._fit, self._queries
        statistics, rows = fit.statistics, self.moments.rows
        groups, axes = statistics.mean.shape

        def whitened(places: Floats) -> Floats:
            points = Points(tuple(places.T), None, np.arange(groups + 1), 0)
            return np.column_stack(self.whitening(points).columns)

        corners = [
            whitened(np.where(up, statistics.max, statistics.min))
            for up in itertools.product((0, 1), repeat=axes)
        ]
        middle = (
            statistics.kernel_quartiles[..., 1] if statistics.quartile_ranks else statistics.mean
        )
        middle = whitened(middle.clip(statistics.min, statistics.max))  # A frame may lie past them.
        spline = SplineSums(
            np.min(corners, axis=0),
            middle,
            np.max(corners, axis=0),
            rows,
            self.settings.tolerance,
            self.images,
        )
        asked = queries * rows / rows.sum()
        exactly = pairs_cost(rows, asked, axes)
        interpolated = spline_cost(rows, asked, spline.layout, ORDER)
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
        """The map is laid over the first lot of queries, as the rows may have far outliers."""
        rows, tolerance = self.moments.rows, self.settings.tolerance
        columns = [
            np.concatenate([batch.columns[axis][::8] for batch in batches]) for axis in (0, 1)
        ]
        model = map_for(batches[0].with_columns(columns), self._fit)
        exactly = pairs_cost(rows, self._queries * rows / rows.sum(), 3).sum()
        # Exact sums skip most rows of a map that is many bandwidths wide.
        if model is None or tolerance < 10 * FINEST_LATTICE or map_cost(model) > exactly / 10:
            return _NOT_WORTH_IT
        self.spline = SphereSpline(self.scanner, model, self.weight, tolerance)
        return "A spline of a fine map is the cheaper. Points in sparse places are summed exactly."

    def _interpolate(self, queries: Points, scores: Floats) -> tuple[Ints, Points]:
        """Fill in the scores that are sure, and for the rest all but the log of the kernel sum.

        Returns the rest: their places, and their points with the weight to leave out.
        """
        left_out = weight_left_out(queries, self.leave_one_out, self.settings.weights_are_counts)
        weight = queries.per_row(self.moments.weight) - left_out
        with np.errstate(divide="ignore", invalid="ignore"):
            scores[:] = np.where(weight > 0, -np.log(weight), np.nan) - queries.per_row(
                self.smoothing.log_mass
            )
            if self.spline is None:
                rows = np.arange(len(scores))
            else:
                sums, sure = self.spline.at(queries, left_out)
                rows = np.flatnonzero(~sure)
                sums[rows] = 1.0
                scores += np.log(sums, out=sums)
        own = np.broadcast_to(left_out, len(scores))[rows]
        return rows, queries.take(rows).with_weights(own)

    def _sum_exactly(self, batches: Sequence[Points]) -> Floats:
        """Reflecting the queries gives the same sums as reflecting the rows."""
        queries, order = join(batches)
        logs = np.full(len(order), -np.inf)
        images = self.images.of(queries) if self.images else ()
        lot, held = [], 0
        for image, rows in itertools.chain([(queries, np.arange(len(order)))], images):
            lot.append((image, rows))
            if (held := held + len(rows) * len(image.columns)) > 8 * QUERY_VALUES:
                self._add_sums(lot, queries, logs)
                lot, held = [], 0
        if lot:
            self._add_sums(lot, queries, logs)
        in_place = np.empty(len(order))
        in_place[order] = logs
        return in_place

    def _add_sums(self, lot: Sequence[tuple[Points, Ints]], queries: Points, logs: Floats) -> None:
        images, order = join([image for image, _ in lot])
        rows = np.concatenate([rows for _, rows in lot])[order]
        at, starts = np.column_stack(self.whitening(images).columns), images.starts
        twins, log_kernel = at[:0], np.zeros(1)
        if self.leave_one_out and self.images:
            twins = np.column_stack(self.whitening(queries).columns)[rows]
            log_kernel = self.smoothing.kernel.log_at(at - twins)
        negligible = max(self.settings.tolerance, _EXACT) / self.weight
        reductions = [
            ExactSums(self.whitening, at[own], part, negligible, self.leave_one_out, twins[own])
            for own, part in chunks_of_queries(starts, at.shape[1], self.moments.rows)
        ]
        state = np.concatenate(self.scanner.scan_each("Summing exactly", reductions))
        assert images.weights is not None
        np.logaddexp.at(logs, rows, log_sums(state, images.weights, log_kernel))
