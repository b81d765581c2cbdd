"""Compute elementary functions in a way that vectorises, which the C library's do not."""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import Real, floor, if_below, two_to_the
from pipeline.kde.compiled.simd import bits_of_float, float_from_bits, smaller

_TINY_ARC, _SHORT_ARC = 4e-4, 0.01  # The haversines of 2.3° and 11°.

_BITS_OF_ROOT_HALF = int(np.float64(0.5**0.5).view(np.int64))
_ARTANH_SERIES = tuple(2 / (2 * k + 1) for k in reversed(range(9)))
_EXP_SERIES = tuple(1 / math.factorial(k) for k in reversed(range(13)))
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_ARCSINE_SERIES = tuple(math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in reversed(range(22)))
_ARCSINE_ODD, _ARCSINE_EVEN = _ARCSINE_SERIES[::2], _ARCSINE_SERIES[1::2]
_SQUARED_ARC_SERIES = tuple(2 * 4**k / (k * k * math.comb(2 * k, k)) for k in range(7, 0, -1))
_TINY_ARC_SERIES = _SQUARED_ARC_SERIES[-4:]


@jit(inline=True)
def polynomial(coefficients: tuple[float, ...], x: Real) -> Real:
    """Evaluate a polynomial by Horner's rule. The highest power comes first."""
    total = x * coefficients[0] + coefficients[1]
    for k in range(2, len(coefficients)):
        total = total * x + coefficients[k]
    return total


@jit(inline=True)
def exp_of_minus(x: Real) -> Real:
    """Return exp(-x) for x above -700. From 700 on it is 0, to avoid slow subnormal numbers."""
    capped = if_below(x, 700.0, x, 700.0)
    twos = floor(0.5 - capped * (1 / math.log(2)))
    series = polynomial(_EXP_SERIES, twos * -math.log(2) - capped)
    return if_below(x, 700.0, series * two_to_the(twos), 0.0)


@jit(inline=True)
def logarithm(x: float) -> float:
    """Return the natural logarithm of a normal positive number, by the series of artanh."""
    twos = (bits_of_float(x) - _BITS_OF_ROOT_HALF) >> 52
    mantissa = float_from_bits(bits_of_float(x) - (twos << 52))  # Within √2 of 1, either way.
    ratio = (mantissa - 1) / (mantissa + 1)
    return np.int32(twos) * math.log(2) + ratio * polynomial(_ARTANH_SERIES, ratio * ratio)


@jit(inline=True)
def sine_of_degrees(degrees: Real) -> Real:
    half_turns = floor(degrees * (1 / 180) + 0.5)
    angle = (degrees - 180 * half_turns) * (math.pi / 180)
    series = polynomial(_SINE_SERIES, angle * angle)
    return angle * series * (1 - 2 * (half_turns - 2 * floor(half_turns * 0.5)))


@jit(inline=True)
def cosine_of_degrees(degrees: float) -> Real:
    return sine_of_degrees(90 - abs(degrees))


@jit(inline=True)
def near_meridian(lon: float, middle: float) -> float:
    """Return the same longitude, within half a turn of `middle`."""
    return float(lon - 360 * floor((lon - middle) * (1 / 360) + 0.5))


@jit(inline=True)
def arc_of_haversine(haversine: Real) -> Real:
    """Return the angle in radians. Past 60° the half-angle formula keeps the series short."""
    clipped = if_below(haversine, 0.0, 0.0, if_below(haversine, 1.0, haversine, 1.0))
    square = if_below(clipped, 0.25, clipped, 0.5 - 0.5 * clipped**0.5)
    # In two halves, as a longer loop is not unrolled, and so not vectorised.
    odd = polynomial(_ARCSINE_ODD, square * square)
    arcsine = square**0.5 * (polynomial(_ARCSINE_EVEN, square * square) + square * odd)
    return if_below(clipped, 0.25, 2 * arcsine, math.pi - 4 * arcsine)


def arc_terms(degrees: float) -> int:
    """Return the `terms` that `squared_arc` needs for arcs of up to twice this angle."""
    haversine = math.sin(math.radians(min(degrees, 90.0))) ** 2
    return 4 if haversine < _TINY_ARC else 7 if haversine < _SHORT_ARC else 0


@jit(inline=True)
def squared_arc(terms: int, haversine: Real) -> Real:
    """Return the squared angle. For short arcs, 4 or 7 terms with no square root are exact."""
    if terms == 4:
        return haversine * polynomial(_TINY_ARC_SERIES, haversine)
    if terms == 7:
        return haversine * polynomial(_SQUARED_ARC_SERIES, haversine)
    arc = arc_of_haversine(haversine)
    return arc * arc


@jit(inline=True)
def squared_arcs(values: Floats, count: int, scale: float) -> None:
    """Replace haversines by their squared angles, times `scale`."""
    negated_greatest = 0.0
    for k in range(count):
        negated_greatest = smaller(negated_greatest, -values[k])
    if negated_greatest < -_SHORT_ARC:
        for k in range(count):
            values[k] = squared_arc(0, values[k]) * scale
        return
    for k in range(count):
        values[k] = max(squared_arc(7, values[k]) * scale, 0.0)
