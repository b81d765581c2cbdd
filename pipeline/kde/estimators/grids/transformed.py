"""Choose a grid where a transform makes the kernel's width vary along an axis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.estimators.grids.chooser import GridChooser
from pipeline.kde.estimators.grids.row_spans import RowSpans
from pipeline.kde.spaces.smoothing import Smoothing
from pipeline.kde.summary.statistics import Statistics

# How far from the mean, in deviations of the transformed rows, cells must resolve the kernel: when
# they are to be fine, as a rule, and when covering the rows would otherwise take too many.
_FINE, _USUAL, _COARSE = 2.5, 1.5, 0.5
_MOST_MARGIN = 1e3  # In ranges of the rows. A kernel's tail may map to infinity.


def chooser_through(
    statistics: Statistics, smoothings: Sequence[Smoothing]
) -> tuple[GridChooser, RowSpans]:
    """Return a chooser in the data's units, and the rows' spans with the margins that it needs."""
    transform, present = statistics.transform, statistics.moments.present
    plain = GridChooser.of(statistics.settings, smoothings, statistics.moments.rows)
    if transform is None or not transform.transformed:
        return replace(plain, domain=transform.domain) if transform else plain, RowSpans(statistics)
    h = np.array([smoothing.h for smoothing in smoothings])
    least_h = np.min([smoothing.narrowest for smoothing in smoothings], axis=0)

    def widths(deviations: float, share: Floats) -> Floats:
        """Return, per group, the least length in the data's units of a share of the bandwidth."""
        steps = np.array([-deviations, 0, deviations])[:, None]
        places = statistics.mean[:, None] + steps * statistics.std[:, None]
        places = places.clip(statistics.min[:, None], statistics.max[:, None])
        half = (least_h * share / 2)[:, None]
        lengths = transform.inverse(places + half) - transform.inverse(places - half)
        return lengths.min(axis=1)[present]

    least, most = least_h[present].min(axis=0), h.max(axis=0)[present].max(axis=0)
    narrowest = widths(_USUAL, plain.narrowest / least).min(axis=0)
    widest = np.maximum(widths(_COARSE, plain.widest / most).max(axis=0), narrowest)
    fine = widths(_FINE, plain.fine / least).min(axis=0)
    chooser = replace(plain, narrowest=narrowest, widest=widest, fine=fine, domain=transform.domain)

    def pad(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        margin = h.max(axis=0) * (plain.margin / most)
        room = _MOST_MARGIN * (np.abs(low) + np.abs(high) + plain.margin)
        lowest = transform.inverse(statistics.forward(low) - margin)
        highest = transform.inverse(statistics.forward(high) + margin)
        return np.maximum(lowest, low - room), np.minimum(highest, high + room)

    return replace(chooser, margin=0 * plain.margin), RowSpans(statistics, pad)
