"""Go from rows to a density in three steps: summarise, fit and evaluate."""

import numpy as np

from pipeline.kde.compiled.arrays import Ints
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.estimators.adaptive.estimator import AdaptiveEstimator
from pipeline.kde.estimators.estimator import Estimator
from pipeline.kde.estimators.grids.framing import overviews_of
from pipeline.kde.estimators.histogram import Histogram
from pipeline.kde.estimators.kde import KernelEstimator
from pipeline.kde.estimators.knn import NearestNeighbours
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.finishing import Finisher
from pipeline.kde.fields.summand import GridSums
from pipeline.kde.fields.tiles.sums import Tiled
from pipeline.kde.fields.tiling import Tiling
from pipeline.kde.fit import Fit
from pipeline.kde.limits import check_requested
from pipeline.kde.settings import Settings
from pipeline.kde.summary.scan_plan import TakeEarlySums, summarise
from pipeline.kde.summary.scanned_rows import ScannedRows

ESTIMATORS: dict[str, Estimator] = {
    "kde": KernelEstimator(),
    "adaptive": AdaptiveEstimator(),
    "histogram": Histogram(),
    "knn": NearestNeighbours(),
}


def estimator_of(settings: Settings) -> Estimator:
    return ESTIMATORS[settings.estimator]


def fit_rows(scanner: Scanner, settings: Settings) -> tuple[Fit, TakeEarlySums]:
    """Take the first two steps at once. A job takes them one scan at a time instead."""
    check_requested(settings, len(scanner.group_rows))
    estimator, source = estimator_of(settings), ScannedRows(scanner)
    summariser = summarise(source, settings, estimator)
    return estimator.fit(summariser.statistics, source), summariser.take_early_sums


def evaluate(fit: Fit, scanner: Scanner, take_early_sums: TakeEarlySums = lambda: None) -> Field:
    """Return the field of a grid that can be held in memory, as one block."""
    assert fit.grid is not None
    estimator = estimator_of(fit.settings)
    tiling = Tiling.whole(fit.grid, fit.moments.groups, len(fit.settings.adjust))
    values, methods, reason = estimator.sum_grid(fit, scanner, take_early_sums)
    block = tiling.block_of(0, values if fit.moments.present.all() else values[tiling.published])
    finisher = Finisher(fit, tiling, {}, estimator.integrates)
    return finisher.field([finisher(block)], [0], [block].__getitem__, methods, reason)


def sums_for(fit: Fit, rows: Ints) -> GridSums:
    """Return the sums that would fill the whole grid, if each group had so many rows."""
    assert fit.grid is not None
    return estimator_of(fit.settings).summand(fit).sums(fit.grid.whole, np.arange(len(rows)), rows)


def in_tiles(fit: Fit) -> Tiled:
    return Tiled(fit, estimator_of(fit.settings).summand(fit))


def tile_finisher(fit: Fit, tiling: Tiling) -> Finisher:
    return Finisher(fit, tiling, overviews_of(fit), estimator_of(fit.settings).integrates)
