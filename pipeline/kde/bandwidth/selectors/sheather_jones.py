"""Select the solve-the-equation bandwidth (Sheather and Jones, 1991), as R's `bw.SJ` does."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from pipeline.kde.bandwidth.searching import Request, Selected
from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.elementary import exp_of_minus
from pipeline.kde.compiled.jit import jit
from pipeline.kde.summary.reductions.binning import Cells
from pipeline.kde.summary.searches import Binned, Search

_REACH = 9.0  # In pilot bandwidths. The sums cancel to a tiny share of their terms.
_RESOLVED = 6.0  # Cells to a pilot bandwidth, from which binning moves the answer under 0.1%.
_STEP = 1.5  # The ratio between the bandwidths that are tried to bracket a root.
_FOURTH, _SIXTH = (0.0, 1.0, -6.0, 3.0), (1.0, -15.0, 45.0, -15.0)  # Hermite, in powers of z².


@jit(reorder=True)
def _pair_sum(x: Floats, weights: Floats, pilot: float, hermite: tuple[float, ...]) -> float:
    """Sum a derivative of the Gaussian over all pairs of ascending x, each with itself too."""
    total, end, per_pilot = 0.0, 0, 1 / pilot
    for i in range(len(x)):
        while end < len(x) and x[end] - x[i] < _REACH * pilot:
            end += 1
        row_sum = 0.0
        for j in range(np.uint64(i + 1), np.uint64(end)):
            z2 = ((x[j] - x[i]) * per_pilot) ** 2
            polynomial = ((hermite[0] * z2 + hermite[1]) * z2 + hermite[2]) * z2 + hermite[3]
            row_sum += weights[j] * polynomial * exp_of_minus(z2 / 2)
        total += weights[i] * (2 * row_sum + weights[i] * hermite[3])
    return total


def _roughness(cells: Cells, scale: float, n: float, pilot: float, derivative: int) -> float:
    """Return the integral of the square of the density's second or third derivative."""
    shares, hermite = cells.weights / cells.weights.sum(), (_FOURTH, _SIXTH)[derivative - 2]
    total = abs(_pair_sum(cells.places[0] / scale, shares, pilot, hermite))
    return total * n / (n - 1) / (pilot ** (2 * derivative + 1) * math.sqrt(2 * math.pi))


def select(request: Request) -> Selected:
    statistics, spread, reference, groups, _ = request
    scale, rows = spread.robust_scale(1.349)[:, 0], statistics.moments.rows
    least = spread.least_bandwidth[:, 0]
    searches = {g: _search(scale[g], spread.n[g, 0], rows[g], least[g]) for g in groups}
    roots = request.rounds.answer(searches)
    bandwidth = reference.bandwidth.copy()
    bandwidth[list(roots), 0] = list(roots.values())
    return replace(reference, bandwidth=bandwidth), {}


def _search(scale: float, n: float, rows: int, least: float) -> Search[float]:
    """Return the root nearest to the oversmoothed bandwidth, or `least` if that is wider.

    Ties can give the equation several roots. `scale` is the lesser of s and IQR / 1.349.
    """
    from scipy.optimize import brentq

    a, b = 1.24 * n ** (-1 / 7), 1.23 * n ** (-1 / 9)  # Lengths are in units of the scale.
    width, cells = a / (32 if rows > 50_000 else 128), None
    while cells is None:
        width *= 2
        cells = yield Binned(np.array([width * scale / 2]))
    width /= 2
    ratio = _roughness(cells, scale, n, a, 2) / _roughness(cells, scale, n, b, 3)

    def pilot(h: float) -> float:
        return float(1.357 * ratio ** (1 / 7) * h ** (5 / 7))

    @cache
    def excess(h: float) -> float:
        assert cells is not None
        roughness = _roughness(cells, scale, n, pilot(h), 2)
        return float((2 * math.sqrt(math.pi) * n * roughness) ** -0.2 - h)

    high, refinable = 1.144 * n**-0.2, True
    while excess(high) > 0:
        high *= _STEP
    while True:
        if scale * high <= least:
            return least
        if refinable and cells.scatter > 1e-6 and pilot(high / _STEP) < _RESOLVED * width:
            width /= 8
            finer = yield Binned(np.array([width * scale]))
            cells, refinable = finer or cells, finer is not None
            excess.cache_clear()
            high *= _STEP if excess(high) > 0 else 1
        elif excess(high / _STEP) < 0:
            high /= _STEP
        else:
            return max(scale * float(brentq(excess, high / _STEP, high, xtol=1e-7 * high)), least)
