"""Choose cells for the estimators that have no kernel (Freedman and Diaconis, 1981)."""

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.bandwidth.spread import find_spread
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.summary.scan_plan import pooled_statistics
from pipeline.kde.summary.source import RowSource
from pipeline.kde.summary.statistics import Statistics


def freedman_diaconis(statistics: Statistics, source: RowSource) -> Floats:
    """Return 2 IQR n^(-1 / (d + 2)) for each axis, in coordinates.

    Groups share one grid. So they are ranked by width, and the one with the median row decides.
    """
    settings, moments = statistics.settings, statistics.moments
    spread = find_spread(statistics, source)
    iqr = np.where(spread.tied, 1.349 * spread.std, spread.iqr)
    widths = 2 * iqr * np.maximum(spread.n, 1) ** (-1 / (spread.dimensions + 2))
    usable = moments.present[:, None] & ~spread.constant
    if not usable.any(axis=0).all():
        if len(moments.rows) > 1:
            return freedman_diaconis(pooled_statistics(source, settings), source.pooled)
        column = settings.names[usable[0].argmin()]
        raise DataError(
            f"Cannot choose the cells: column {column!r} is constant. Give grid.cell, or "
            "grid.bounds and grid.size."
        )
    weights = usable * moments.rows[:, None]
    width = np.quantile(widths, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return np.asarray(width / settings.space.length_per_unit)
