"""Estimate a density from nearest neighbours (Loftsgaarden and Quesenberry, 1965).

It is the weight of the k nearest rows, over the volume of the ball that reaches the last of them.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points, join
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.estimators.estimator import Estimator, Scores, Summed
from pipeline.kde.estimators.grids.bin_width import freedman_diaconis
from pipeline.kde.estimators.grids.chooser import GridChooser
from pipeline.kde.estimators.grids.row_spans import RowSpans
from pipeline.kde.estimators.nearest import FindNearest, in_space
from pipeline.kde.fit import Fit
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.limits import check_grid, check_scale
from pipeline.kde.scoring.queries import chunks_of_queries, weight_left_out
from pipeline.kde.settings import Settings
from pipeline.kde.spaces.great_circles import RADIUS_KM
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.summary.scan_plan import TakeEarlySums
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics

_CHUNKS_AT_A_TIME = 8
_CELL_COST = 16  # Each cell is a search, so an automatic grid is this many times smaller.
_REASON = "A k-d tree over each batch of rows finds the exact neighbours."


class NearestNeighbours(Estimator):
    """This estimate adapts to the rows, but its integral is not finite."""

    integrates = tiles = False
    why_infinite = "tied rows fill a ball of no size"

    def title(self, settings: Settings) -> str:
        return f"{settings.neighbours:,} nearest neighbours"

    def fit(self, statistics: Statistics, source: RowSource) -> Fit:
        settings, moments, grid = statistics.settings, statistics.moments, None
        if (rows := _rows_to_count(statistics).max()) < settings.neighbours:
            raise DataError(
                f"estimate.neighbors is {settings.neighbours}, but no group has more than "
                f"{rows:g} rows. Lower it."
            )
        ranges = (moments.max - moments.min)[moments.present].max(axis=0)
        if ranges.any():  # Distances are squared, whether or not there is a grid.
            check_scale(ranges.max(keepdims=True), "The columns")
        if settings.grid:
            grid, statistics = _choose_grid(statistics, source)
            check_grid(grid, len(moments.rows), settings)
        no_bandwidth = np.full(moments.mean.shape, np.nan)
        return Fit(statistics, grid, no_bandwidth, None, np.zeros(moments.mean.shape, bool))

    def sum_grid(self, fit: Fit, scanner: Scanner, take_early_sums: TakeEarlySums) -> Summed:
        grid, present = fit.grid, fit.moments.present
        assert grid is not None
        centres = np.meshgrid(*map(grid.centres, range(len(grid.size))), indexing="ij")
        columns = tuple(np.tile(axis.ravel(), present.sum()) for axis in centres)
        queries = Points(columns, None, np.append(0, present.cumsum()) * grid.cells, 0)
        logs = _log_intensities(scanner, fit, queries, np.zeros(1))
        sums = np.zeros((len(present), *grid.size))
        with np.errstate(over="ignore"):
            sums[present] = np.exp(logs).reshape(-1, *grid.size)
        return Summed(sums, [{"name": "nearest neighbours", "groups": int(present.sum())}], _REASON)

    def scorer(self, fit: Fit, scanner: Scanner, queries: int, leave_one_out: bool) -> Scores:
        return NeighbourScorer(scanner, fit, leave_one_out)

    def shortfall(self, fit: Fit) -> tuple[Flags, str]:
        small = _rows_to_count(fit.statistics) < fit.settings.neighbours
        return small, "have fewer rows than estimate.neighbors, and use them all"

    def numbers_per_cell(self, settings: Settings) -> int:
        return 3 * settings.neighbours


def _rows_to_count(statistics: Statistics) -> Floats:
    moments = statistics.moments
    return moments.weight if statistics.settings.weights_are_counts else moments.rows.astype(float)


def _choose_grid(statistics: Statistics, source: RowSource) -> tuple[Grid, Statistics]:
    given, rows = statistics.settings.grid, RowSpans(statistics)
    assert given is not None
    if given.has_cells:  # Then the width serves only for a margin.
        lengths = np.ones(1) if given.bounds else rows.extent.lengths
        width = np.where(lengths > 0, lengths, 1.0) / 32
    else:
        width = freedman_diaconis(statistics, source)
    space, groups = statistics.settings.space, len(statistics.moments.groups) * _CELL_COST
    chooser = GridChooser(given, space, groups, width, 8 * width, 2 * width, width)
    return chooser.choose(rows, source)


class NeighbourScorer:
    """This scorer scans the rows for the neighbours of every point."""

    def __init__(self, scanner: Scanner, fit: Fit, leave_one_out: bool) -> None:
        self.scanner, self.fit, self.leave_one_out = scanner, fit, leave_one_out

    def describe(self) -> dict[str, object]:
        return {"reason": _REASON}

    def look_ahead(self, chunks: Iterator[Sequence[Points]]) -> None:
        """Do nothing, since every point needs the rows."""

    def score(self, batches: Sequence[Points]) -> list[Floats]:
        if not batches:
            return []
        (queries, order), counts = join(batches), self.fit.settings.weights_are_counts
        left_out = weight_left_out(queries, self.leave_one_out, counts)
        rest = queries.per_row(self.fit.moments.weight) - left_out
        scores = np.empty(len(order))
        logs = _log_intensities(self.scanner, self.fit, queries, left_out)
        scores[order] = logs - np.log(np.where(rest > 0, rest, np.nan))
        return np.split(scores, np.cumsum([batch.starts[-1] for batch in batches])[:-1])


def _log_intensities(scanner: Scanner, fit: Fit, queries: Points, left_out: Floats) -> Floats:
    settings = fit.settings
    at, count = np.column_stack(in_space(queries, settings.space.geographic)), settings.neighbours
    count += bool(left_out.any())
    logs, left_out = np.empty(len(at)), np.broadcast_to(left_out, len(at))
    rows = fit.moments.rows
    least = int(rows.sum()) // 8 + 256  # Queries that are worth building another task's trees for.
    chunks = chunks_of_queries(queries.starts, at.shape[1] + count, rows, least)
    geographic = settings.space.geographic
    while len(at) and (pending := list(itertools.islice(chunks, _CHUNKS_AT_A_TIME))):
        searches = [FindNearest(at[chunk], starts, count, geographic) for chunk, starts in pending]
        states = scanner.scan_each("Finding neighbours", searches)
        for (chunk, _), heaps in zip(pending, states, strict=True):
            logs[chunk] = _log_weight_per_volume(heaps, left_out[chunk], settings)
    return logs


def _log_weight_per_volume(heaps: Floats, left_out: Floats, settings: Settings) -> Floats:
    """Return each query's log intensity. A group with too few rows uses all that it has."""
    squared, weights = heaps[..., 0], heaps[..., 1]
    weight, furthest = np.einsum("qk->q", weights) - left_out, squared[:, 0]
    if settings.weights_are_counts:  # Fewer rows may be enough.
        order = np.argsort(squared, axis=1)
        squared, weights = (np.take_along_axis(array, order, 1) for array in (squared, weights))
        weights *= weights.cumsum(axis=1) - weights - left_out[:, None] < settings.neighbours
        weight = weight.clip(0, settings.neighbours)
    if settings.weights_are_counts or np.isinf(furthest).any():
        furthest = np.where(weights > 0, squared, 0.0).max(axis=1)
    d = len(settings.names)  # A cap of the sphere has the area of a disc as wide as its chord.
    log_ball = Kernel.named("tophat", d).log_mass
    if settings.space.geographic:
        log_ball = log_ball + 2 * math.log(RADIUS_KM)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(weight) - log_ball - d / 2 * np.log(furthest)
