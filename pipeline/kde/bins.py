"""Automatic cells for the methods that have no kernel to size them by."""

import numpy as np

from pipeline.errors import DataError
from pipeline.kde.arrays import Floats
from pipeline.kde.sphere import KM_PER_DEGREE
from pipeline.kde.summary import Summary


def freedman_diaconis(summary: Summary) -> Floats:
    """2 IQR n^(-1 / (d + 2)) for each axis, in the grid's units. Groups share one grid, so it is
    the width of the group that holds the median row, when they are ranked by width."""
    survey, spread = summary.survey, summary.spread
    iqr = np.where(spread.tied, 1.349 * spread.std, spread.iqr)
    widths = 2 * iqr * np.maximum(spread.n, 1) ** (-1 / (spread.dimensions + 2))
    usable = survey.census.present[:, None] & ~spread.constant
    if not usable.any(axis=0).all():
        if summary.pooled is not summary:
            return freedman_diaconis(summary.pooled)
        column = survey.settings.names[usable[0].argmin()]
        raise DataError(
            f"Cannot choose the cells: column {column!r} is constant. Give grid.cell, or "
            "grid.bounds and grid.size."
        )
    weights = usable * survey.census.rows[:, None]
    width = np.quantile(widths, 0.5, axis=0, weights=weights, method="inverted_cdf")
    return width / KM_PER_DEGREE if survey.settings.sphere else width
