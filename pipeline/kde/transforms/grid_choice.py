"""Automatic grids where a transform makes the kernel's width vary along an axis."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.auto_grid import GridChooser
from pipeline.kde.smoothing import Smoothing
from pipeline.kde.warped import Warped
from pipeline.kde.whereabouts import Whereabouts

# How far from the mean, in deviations of the transformed rows, cells must resolve the kernel: when
# they are to be fine, as a rule, and when covering the rows would otherwise take too many.
_FINE, _USUAL, _COARSE = 2.5, 1.5, 0.5
_MOST_MARGIN = 1e3  # In ranges of the rows. A kernel's tail may map to infinity.


def chooser_through(
    warped: Warped, smoothings: Sequence[Smoothing]
) -> tuple[GridChooser, Whereabouts]:
    """A chooser in the data's units, and the rows' spans with the margins that it needs."""
    survey, warp, present = warped.survey, warped.warp, warped.survey.census.present
    plain = GridChooser.of(survey.settings, smoothings, survey.census.rows)
    if warp is None or not warp.transformed:
        return replace(plain, domain=warp.domain) if warp else plain, Whereabouts(survey)
    h = np.array([each.h for each in smoothings])
    thinnest = np.min([each.thinnest for each in smoothings], axis=0)

    def widths(deviations: float, share: Floats, bandwidth: Floats) -> Floats:
        """Per group, the least of a stretch's lengths in the data's units."""
        steps = np.array([-deviations, 0, deviations])[:, None]
        places = warped.mean[:, None] + steps * warped.std[:, None]
        places = places.clip(warped.min[:, None], warped.max[:, None])
        half = (bandwidth * share / 2)[:, None]
        return (warp.inverse(places + half) - warp.inverse(places - half)).min(axis=1)[present]

    least, most = thinnest[present].min(axis=0), h.max(axis=0)[present].max(axis=0)
    narrowest = widths(_USUAL, plain.narrowest / least, thinnest).min(axis=0)
    chooser = replace(
        plain,
        narrowest=narrowest,
        widest=np.maximum(widths(_COARSE, plain.widest / most, thinnest).max(axis=0), narrowest),
        margin=0 * plain.margin,
        fine=widths(_FINE, plain.fine / least, thinnest).min(axis=0),
        domain=warp.domain,
    )

    def pad(low: Floats, high: Floats) -> tuple[Floats, Floats]:
        margin = h.max(axis=0) * (plain.margin / most)
        room = _MOST_MARGIN * (np.abs(low) + np.abs(high) + plain.margin)
        return (
            np.maximum(warp.inverse(warped.forward(low) - margin), low - room),
            np.minimum(warp.inverse(warped.forward(high) + margin), high + room),
        )

    return chooser, Whereabouts(survey, pad)
