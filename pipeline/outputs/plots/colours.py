"""The range of densities that the colours span."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pipeline.kde.compiled.arrays import Floats

COLOURS = "inferno"  # Its lightness rises evenly.
_DEEPEST = 1e-6  # Of the peak.
_RISE = 5  # How far the faintest place stands above the scale's foot.


class Scale(NamedTuple):
    low: float  # 0 on a linear scale; otherwise it is logarithmic.
    high: float


def _lowest_summit(image: Floats, floor: float) -> float:
    padded = np.pad(image, 1, constant_values=np.inf)  # What rises to the edge is no summit.
    rows = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    highest = np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])
    return float(image[(image >= highest) & (image > floor)].min(initial=np.inf))


def colour_scale(images: Sequence[Floats], is_map: bool) -> Scale:
    """Linear, unless the peak would leave most of the mass in the dark, or on a map any place that
    stands by itself."""
    peak = max(float(image.max()) for image in images) or 1.0
    levels = np.sort(np.concatenate([own.ravel()[:: own.size // 100_000 + 1] for own in images]))
    mass = np.cumsum(levels)
    faint, dim = levels[np.searchsorted(mass, np.array([0.002, 0.1]) * mass[-1])]
    if is_map:
        summit = min(peak, *(_lowest_summit(image, _RISE * _DEEPEST * peak) for image in images))
        faint, dim = min(faint or peak, summit / _RISE), min(dim or peak, summit)
    return Scale(max(float(faint), peak * _DEEPEST) if peak > 25 * dim > 0 else 0.0, peak)
