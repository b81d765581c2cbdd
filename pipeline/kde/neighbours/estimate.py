"""The weight of the k nearest rows, over the volume of the ball that reaches the last of them."""

import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.auto_grid import GridChooser
from pipeline.kde.bins import freedman_diaconis
from pipeline.kde.fit import Fit, GridValues
from pipeline.kde.grid import Grid, check_grid, check_scale
from pipeline.kde.kernel import Kernel
from pipeline.kde.neighbours.search import FindNearest, in_space
from pipeline.kde.points import Points, join
from pipeline.kde.reduction import Scanner
from pipeline.kde.scoring.queries import chunks_of_queries, weight_left_out
from pipeline.kde.settings import Settings
from pipeline.kde.sphere import RADIUS_KM
from pipeline.kde.summary import Summary
from pipeline.kde.whereabouts import Whereabouts

_CHUNKS_AT_A_TIME = 8
_CELL_COST = 16  # Each cell is a search, so an automatic grid is this many times smaller.
_REASON = "A k-d tree over each batch of rows finds the exact neighbours."


def head_start(scanner: Scanner, settings: Settings) -> None:
    return None


def fit(summary: Summary) -> Fit:
    settings, census = summary.survey.settings, summary.survey.census
    rows = (census.weight if settings.weights_are_counts else census.rows).max()
    if rows < settings.neighbours:
        raise DataError(
            f"estimate.neighbors is {settings.neighbours}, but no group has more than {rows:g} "
            "rows. Lower it."
        )
    ranges = (census.max - census.min)[census.present].max(axis=0)
    if ranges.any():  # Distances are squared, whether or not there is a grid.
        check_scale(ranges.max(keepdims=True), "The columns")
    nothing = np.full(census.mean.shape, np.nan)
    return Fit(
        summary, _choose_grid(summary) if settings.grid else None, nothing, None, nothing > 0
    )


def _choose_grid(summary: Summary) -> Grid:
    survey, given = summary.survey, summary.survey.settings.grid
    assert given is not None
    rows = Whereabouts(survey)
    if given.has_cells:  # Then the width serves only for a margin.
        lengths = np.ones(1) if given.bounds else rows.extent.lengths
        width = np.where(lengths > 0, lengths, 1.0) / 32
    else:
        width = freedman_diaconis(summary)
    sphere, groups = survey.settings.sphere, len(survey.census.groups)
    chooser = GridChooser(given, sphere, groups * _CELL_COST, width, 8 * width, 2 * width, width)
    grid = chooser.choose(rows)
    check_grid(grid, len(survey.census.rows), survey.settings)
    return grid


def evaluate(fitted: Fit) -> GridValues:
    grid, present = fitted.grid, fitted.census.present
    assert grid is not None
    centres = np.meshgrid(*map(grid.centres, range(len(grid.size))), indexing="ij")
    columns = tuple(np.tile(axis.ravel(), present.sum()) for axis in centres)
    queries = Points(columns, None, np.append(0, present.cumsum()) * grid.cells, 0)
    logs = _log_intensities(fitted.summed, fitted, queries, np.zeros(1))
    sums = np.zeros((len(present), *grid.size))
    with np.errstate(over="ignore"):
        sums[present] = np.exp(logs).reshape(-1, *grid.size)
    parts = [{"name": "nearest neighbours", "groups": int(present.sum())}]
    return GridValues.of_sums(fitted, False, sums, parts, _REASON)


class NeighbourScorer:
    def __init__(self, scanner: Scanner, fitted: Fit, leave_one_out: bool) -> None:
        self.scanner, self.fit, self.leave_one_out = scanner, fitted, leave_one_out

    def describe(self) -> dict[str, object]:
        return {"reason": _REASON}

    def look_ahead(self, lots: Iterator[Sequence[Points]]) -> None:
        """Every point needs the rows, so there is nothing to save."""

    def score(self, batches: Sequence[Points]) -> list[Floats]:
        if not batches:
            return []
        (queries, order), counts = join(batches), self.fit.settings.weights_are_counts
        left_out = weight_left_out(queries, self.leave_one_out, counts)
        rest = queries.per_row(self.fit.census.weight) - left_out
        scores = np.empty(len(order))
        logs = _log_intensities(self.scanner, self.fit, queries, left_out)
        scores[order] = logs - np.log(np.where(rest > 0, rest, np.nan))
        return np.split(scores, np.cumsum([batch.starts[-1] for batch in batches])[:-1])


def _log_intensities(scanner: Scanner, fitted: Fit, queries: Points, left_out: Floats) -> Floats:
    settings = fitted.settings
    at, count = np.column_stack(in_space(queries, settings.sphere)), settings.neighbours
    count += bool(left_out.any())
    logs, left_out = np.empty(len(at)), np.broadcast_to(left_out, len(at))
    rows = fitted.census.rows
    least = int(rows.sum()) // 8 + 256  # Queries that are worth building another task's trees for.
    chunks = chunks_of_queries(queries.starts, at.shape[1] + count, rows, least)
    while len(at) and (lot := list(itertools.islice(chunks, _CHUNKS_AT_A_TIME))):
        searches = [FindNearest(at[own], starts, count, settings.sphere) for own, starts in lot]
        for (own, _), heaps in zip(
            lot, scanner.scan_each("Finding neighbours", searches), strict=True
        ):
            logs[own] = _log_weight_per_volume(heaps, left_out[own], settings)
    return logs


def _log_weight_per_volume(heaps: Floats, left_out: Floats, settings: Settings) -> Floats:
    """A group with too few rows uses all that it has."""
    squared, weights = heaps[..., 0], heaps[..., 1]
    weight, furthest = np.einsum("qk->q", weights) - left_out, squared[:, 0]
    if settings.weights_are_counts:  # Fewer rows may be enough.
        order = np.argsort(squared, axis=1)
        squared, weights = (np.take_along_axis(own, order, 1) for own in (squared, weights))
        weights *= weights.cumsum(axis=1) - weights - left_out[:, None] < settings.neighbours
        weight = weight.clip(0, settings.neighbours)
    if settings.weights_are_counts or np.isinf(furthest).any():
        furthest = np.where(weights > 0, squared, 0.0).max(axis=1)
    d = len(settings.names)  # A cap of the sphere has the area of a disc as wide as its chord.
    log_ball = Kernel.named("tophat", d).log_mass + 2 * math.log(RADIUS_KM) * settings.sphere
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(weight) - log_ball - d / 2 * np.log(furthest)
