"""Elementary functions written so that loops over them vectorise, which the C library's do not."""

import math

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.jit import jit
from pipeline.kde.simd import float_from_bits, smaller

_EXP_SERIES = tuple(1 / math.factorial(k) for k in reversed(range(13)))
_SINE_SERIES = tuple((-1) ** k / math.factorial(2 * k + 1) for k in reversed(range(11)))
_ARCSINE_SERIES = tuple(math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in reversed(range(22)))
_ARCSINE_ODD, _ARCSINE_EVEN = _ARCSINE_SERIES[::2], _ARCSINE_SERIES[1::2]
_SQUARED_ARC_SERIES = tuple(2 * 4**k / (k * k * math.comb(2 * k, k)) for k in range(7, 0, -1))


@jit(inline=True)
def exp_of_minus(x: float) -> float:
    """exp(-x) for x above -700; exactly 0 from 700 on, short of the slow subnormal numbers."""
    exponent = max(-x, -700.0)
    twos = np.floor(exponent * (1 / math.log(2)) + 0.5)
    rest = exponent - twos * math.log(2)
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return series * float_from_bits((int(twos) + 1023) << 52) if x < 700.0 else 0.0


@jit(inline=True)
def sine_of_degrees(degrees: float) -> float:
    half_turns = np.floor(degrees * (1 / 180) + 0.5)
    angle = (degrees - 180 * half_turns) * (math.pi / 180)
    series = 0.0
    for coefficient in _SINE_SERIES:
        series = series * (angle * angle) + coefficient
    return angle * series * (1 - 2 * (half_turns - 2 * np.floor(half_turns * 0.5)))


@jit(inline=True)
def cosine_of_degrees(degrees: float) -> float:
    return sine_of_degrees(90 - abs(degrees))


@jit(inline=True)
def arc_of_haversine(haversine: float) -> float:
    """The angle, in radians. Past 60° the half-angle formula keeps the series short."""
    square = min(max(haversine, 0.0), 1.0)
    sine, wide = math.sqrt(square), square > 0.25
    square = (1 - sine) / 2 if wide else square
    odd = even = 0.0  # In two halves, as a longer loop is not unrolled, and so not vectorised.
    for coefficient in _ARCSINE_ODD:
        odd = odd * (square * square) + coefficient
    for coefficient in _ARCSINE_EVEN:
        even = even * (square * square) + coefficient
    series = even + square * odd
    return math.pi - 4 * math.sqrt(square) * series if wide else 2 * sine * series


@jit(inline=True)
def squared_arcs(values: Floats, count: int, scale: float) -> None:
    """Replace haversines by their squared angles, times `scale`."""
    negated_greatest = 0.0
    for k in range(count):
        negated_greatest = smaller(negated_greatest, -values[k])
    if negated_greatest < -0.01:
        for k in range(count):
            values[k] = arc_of_haversine(values[k]) ** 2 * scale
        return
    for k in range(count):  # Within 11°, a short series with no square root is exact.
        series = 0.0
        for coefficient in _SQUARED_ARC_SERIES:
            series = series * values[k] + coefficient
        values[k] = max(values[k] * series * scale, 0.0)
