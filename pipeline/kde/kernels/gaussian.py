"""Evaluate the standard normal distribution inside compiled loops."""

import math

from pipeline.kde.compiled.jit import jit
from pipeline.kde.kernels.compiled_profiles import value_at
from pipeline.kde.kernels.profiles import gaussian

_PROFILE = gaussian.index


@jit(inline=True)
def normal_pdf(z: float) -> float:
    """Return the standard normal density."""
    return value_at(_PROFILE, z * z) * (1 / math.sqrt(2 * math.pi))


@jit(inline=True)
def normal_cdf(z: float) -> float:
    """Return the standard normal distribution function."""
    return 0.5 * math.erfc(-z / math.sqrt(2))
