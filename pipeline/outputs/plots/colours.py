"""Choose the range of densities that the colours span."""

from collections.abc import Sequence

import numpy as np

from pipeline.kde.compiled.arrays import Floats

COLOURS = "inferno"  # Its lightness rises evenly.
_DEEPEST = 1e-6  # The scale starts no lower than this share of the peak.
_RISE = 5  # The lowest local maximum is this many times the bottom of the scale.


def _lowest_local_maximum(image: Floats, floor: float) -> float:
    padded = np.pad(image, 1, constant_values=np.inf)  # A rise to the edge is no maximum.
    rows = np.maximum(np.maximum(padded[:-2], padded[2:]), padded[1:-1])
    highest = np.maximum(np.maximum(rows[:, :-2], rows[:, 2:]), rows[:, 1:-1])
    return float(image[(image >= highest) & (image > floor)].min(initial=np.inf))


def colour_scale(images: Sequence[Floats], is_map: bool) -> tuple[float, float]:
    """Return the ends of the colour scale, which is logarithmic unless it starts at 0.

    It is linear unless that would leave most of the mass, or an isolated place on a map, dark.
    """
    peak = max(float(image.max()) for image in images) or 1.0
    samples = [image.ravel()[:: image.size // 100_000 + 1] for image in images]
    levels = np.sort(np.concatenate(samples))
    mass = np.cumsum(levels)
    faint, dim = levels[np.searchsorted(mass, np.array([0.002, 0.1]) * mass[-1])]
    if is_map:
        floor = _RISE * _DEEPEST * peak
        lowest = min(peak, *(_lowest_local_maximum(image, floor) for image in images))
        faint, dim = min(faint or peak, lowest / _RISE), min(dim or peak, lowest)
    return (max(float(faint), peak * _DEEPEST) if peak > 25 * dim > 0 else 0.0), peak
