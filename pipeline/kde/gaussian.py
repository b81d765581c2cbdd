"""The Gaussian kernel: its values, its integrals, and how far it matters."""

import math
from functools import cache

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.jit import jit
from pipeline.kde.simd import float_from_bits

# Beyond this many standard deviations the kernel, and likewise its spectrum, is below 1e-12.
NEGLIGIBLE = 7.5

_EXP_SERIES = tuple(1 / math.factorial(k) for k in reversed(range(13)))


def reach(tolerance: float) -> float:
    """The distance, in standard deviations, beyond which all points together are negligible.

    Two layouts are the worst. A shell of points at distance r adds about r^2 exp(-r^2 / 2) of its
    own peak at its centre. A heap at distance r from the grid adds exp(4.5 - 3r) of the density it
    has three bandwidths from the grid, which is what the tolerance is measured against.
    """
    budget = math.log(10 / tolerance)
    return max(math.sqrt(2 * (budget + math.log(2 * budget))), (budget + 4.5) / 3)


@jit(inline=True)
def bell(z: float) -> float:
    """The standard normal density, written so that loops over it vectorise."""
    exponent = max(-0.5 * z * z, -700.0)
    twos = np.floor(exponent * (1 / math.log(2)) + 0.5)
    rest = exponent - twos * math.log(2)
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return float(series * float_from_bits((int(twos) + 1023) << 52) / math.sqrt(2 * math.pi))


@jit(inline=True)
def share_below(z: float) -> float:
    """The standard normal distribution function."""
    return 0.5 * math.erfc(-z / math.sqrt(2))


@cache
def gauss_legendre(nodes: int) -> tuple[Floats, Floats]:
    """Quadrature nodes on [0, 1], and weights that sum to 1."""
    places, weights = np.polynomial.legendre.leggauss(nodes)
    return (places + 1) / 2, weights / 2


PANEL = 1.5  # The widest stretch, in standard deviations, that one quadrature rule covers.


def quadrature_nodes(width: float, tolerance: float) -> int:
    """Nodes that average a Gaussian over `width` standard deviations to within the tolerance."""
    for n in range(1, 8):
        derivative = math.prod(range(1, 2 * n, 2))
        constant = math.factorial(n) ** 4 / ((2 * n + 1) * math.factorial(2 * n) ** 3)
        if width ** (2 * n) * derivative * constant <= tolerance:
            return n
    return 8


def sphere_mass(bandwidth: Floats) -> Floats:
    """The integral of exp(-d^2 / 2h^2) over the unit sphere, for each h in radians."""
    places, weights = gauss_legendre(48)
    extent = np.minimum(np.pi, 9 * bandwidth)
    distance = extent[:, None] * places
    integrand = np.exp(-0.5 * (distance / bandwidth[:, None]) ** 2) * np.sin(distance)
    return np.asarray(2 * np.pi * extent * (integrand @ weights))
