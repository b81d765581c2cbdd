"""Approximate a compact kernel's profile by a cubic, which is quicker to evaluate."""

import math
from functools import lru_cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.kernels.profiles import Profile

_DEGREE = 3


@lru_cache
def cubic_of(profile: Profile, most: float = 1.0) -> tuple[tuple[float, ...], float]:
    """Return a cubic in 1 - r^2 up to `most`, with the lowest power first, and its error."""
    if profile.support != 1:
        return (0.0,) * (_DEGREE + 1), math.inf
    series = np.polynomial.Chebyshev.interpolate(lambda s: profile.shape(1 - s), _DEGREE, [0, most])
    cubic: Floats = series.convert(kind=np.polynomial.Polynomial).coef.astype(np.float64).round(12)
    s = np.linspace(0, most, 65)
    error = np.abs(np.polyval(cubic[::-1], s) - profile.shape(1 - s)).max()
    return tuple(np.pad(cubic, (0, _DEGREE + 1 - len(cubic))).tolist()), float(error)
