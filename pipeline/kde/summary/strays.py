"""Tell the main body of a column from far outliers, and from placeholders such as 9999."""

import math
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats

_MAIN_SHARE = 0.9  # No less than this is ever called the main body.
_GAP = 3.0  # A gap that is so many times as wide as the main body ends it.
_FAR = 10.0  # A placeholder lies so many times the other rows' spread from them.
_LEAST_PILE_ROWS, _LEAST_PILE_SHARE = 3, 0.001
_CANDIDATES = 8  # The most repeated values that are looked at.


def main_body(places: Floats, weights: Floats | None, least_width: float = 0.0) -> slice:
    """Return which of the ascending places lie together with most of the weight.

    The body starts as the shortest stretch with nine tenths of the weight. It grows outward until
    it meets a gap far wider than itself, or than `least_width`.
    """
    upto = np.arange(1.0, len(places) + 1) if weights is None else weights.cumsum()
    lasts = upto.searchsorted(np.append(0, upto[:-1]) + _MAIN_SHARE * upto[-1])
    lasts = lasts[lasts < len(places)]
    first = int((places[lasts] - places[: len(lasts)]).argmin())
    last = int(lasts[first])

    def steps_outward(distances: Floats) -> int:
        """Count the places that follow, given their distances from the body's other end."""
        widths = np.maximum(distances[:-1], least_width)
        return int(np.append(np.diff(distances) > _GAP * widths, True).argmax())

    if places[last] == places[first] and not least_width:  # One value has no width to go by.
        return slice(0, len(places))
    last += steps_outward(places[last:] - places[first])
    first -= steps_outward(places[last] - places[first::-1])
    return slice(first, last + 1)


def repeated_outliers(ascending: Floats) -> Iterator[tuple[float, float]]:
    """Yield each often repeated value that lies far from all others, with its share of the rows."""
    least = max(_LEAST_PILE_ROWS, math.ceil(_LEAST_PILE_SHARE * len(ascending)))
    # A value that so many rows share is met twice when every half as many is looked at.
    probes = ascending[:: max(least // 2, 1)]
    values = np.unique(probes[1:][probes[1:] == probes[:-1]])
    counts = ascending.searchsorted(values, "right") - ascending.searchsorted(values)
    # A rounded column repeats most of its values, so the two ends are looked at as well.
    candidates = {0, len(values) - 1, *np.argsort(-counts)[:_CANDIDATES].tolist()}
    for place in sorted(candidates) if len(values) else ():
        if counts[place] >= least and stands_alone(ascending, values[place]):
            yield float(values[place]), counts[place] / len(ascending)


def stands_alone(ascending: Floats, value: float) -> bool:
    """Return whether a value lies far from the other rows, with no tail that leads up to it."""
    first, stop = ascending.searchsorted(value), ascending.searchsorted(value, "right")
    if (others := len(ascending) - (stop - first)) < 5:
        return False
    ranks = np.arange(1, 4) * others // 4
    low, middle, high = ascending[np.where(ranks < first, ranks, ranks + stop - first)].tolist()
    distance = abs(float(value) - middle)
    nearest = float(ascending[first - 1 if value > middle else stop])
    return 0 < _FAR * (high - low) < distance and abs(float(value) - nearest) > 0.6 * distance
