"""Integrate by Gauss-Legendre quadrature, and tabulate functions for compiled loops."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.jit import jit

PANEL = 1.5  # The widest stretch, in bandwidths, that one rule covers.

_PIECE_PLACES = np.array([0.0, 0.25, 0.75, 1.0])


@cache
def gauss_legendre(nodes: int) -> Floats:
    """Return two rows: nodes on [0, 1], and weights that sum to 1."""
    places, weights = np.polynomial.legendre.leggauss(nodes)
    return np.array([(places + 1) / 2, weights / 2])


def chebyshev_nodes(count: int) -> Floats:
    """Return the Chebyshev nodes of the first kind on [0, 1]."""
    return (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2


def nodes_for_gaussian(width: float, tolerance: float) -> int:
    """Return how many nodes average a Gaussian over `width` deviations within the tolerance."""
    for n in range(1, 8):
        derivative = math.prod(range(1, 2 * n, 2))
        constant = math.factorial(n) ** 4 / ((2 * n + 1) * math.factorial(2 * n) ** 3)
        if width ** (2 * n) * derivative * constant <= tolerance:
            return n
    return 8


def nodes_for_corners(tolerance: float) -> int:
    """Return how many nodes a panel needs if a kink near its end slows the error to nodes^-6."""
    return max(4, math.ceil(1.1 * tolerance ** (-1 / 6)))


def integral(function: Callable[[Floats], Floats], ends: Floats) -> Floats:
    """Integrate from 0 to each end. The ends must ascend, in steps small for the function."""
    places, weights = gauss_legendre(4)
    widths = np.diff(ends.ravel(), prepend=0.0)
    values = function(ends.reshape(-1, 1) - widths[:, None] * places)
    return np.cumsum(values @ weights * widths).reshape(ends.shape)


def tabulate(function: Callable[[Floats], Floats], end: float, pieces: int) -> Floats:
    """Return cubic pieces that follow the function over [0, end], for `look_up`."""
    values = function((np.arange(pieces)[:, None] + _PIECE_PLACES) * (end / pieces))
    return np.ascontiguousarray(values @ np.linalg.inv(np.vander(_PIECE_PLACES)).T)


@jit(inline=True)
def look_up(table: Floats, share: float) -> float:
    """Return the tabulated function at this share of its range, or past it the last value."""
    place = min(share, 1.0) * len(table)
    piece = np.uint64(min(int(place), len(table) - 1))
    u = place - piece
    return ((table[piece, 0] * u + table[piece, 1]) * u + table[piece, 2]) * u + table[piece, 3]
