"""Compute B-splines' pieces, their error, and a filter that undoes their blur (Unser et al., 1993).

Spreading a point p onto nodes t_j with weights B((p - t_j) / step) blurs it by sinc^order in
Fourier space. Convolving the lattice with a kernel sharpened by the inverse of that blur gives the
kernel sum back; what remains is aliasing, which falls as step^order.
"""

import math
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.jit import jit

ORDERS = (4, 6, 8)  # Nodes that a point touches on each axis: cubic, quintic, septic.


# Each touched node's weight as a polynomial in the point's place between two nodes:
# `stencil[k][node]` is a coefficient, highest power first.
Stencil = tuple[tuple[float, ...], ...]


@cache
def lagrange_pieces(nodes: tuple[float, ...]) -> Stencil:
    """Return Lagrange's weights, which interpolate between nodes at these places."""
    basis = []
    for k, node in enumerate(nodes):
        others = np.delete(nodes, k)
        basis.append(np.atleast_1d(np.poly(others)) / (node - others).prod())
    return tuple(map(tuple, np.array(basis).T.tolist()))


@cache
def pieces(order: int) -> Stencil:
    """Return the weights of the B-spline of this order."""

    def coefficient(power: int, node: int) -> float:
        span = order - 1 - node
        total = sum(
            (-1) ** k * math.comb(order, k) * (span - k) ** (order - 1 - power)
            for k in range(span + 1)
        )
        return float(math.comb(order - 1, power) * total / math.factorial(order - 1))

    return tuple(
        tuple(coefficient(power, node) for node in range(order)) for power in reversed(range(order))
    )


@cache
def sharpening_taps(order: int) -> Floats:
    """Return a short symmetric filter with response close to 1 / sinc^order.

    With s = sin(w / 2) that response is (arcsin(s) / s)^order, and s^2 is a second difference, so
    the leading terms of its series in s^2 make a finite filter. Being finite keeps the sum local.
    """
    terms = 2 * order - 4
    arcsine = [math.comb(2 * k, k) / 4**k / (2 * k + 1) for k in range(terms + 1)]
    series = np.polynomial.polynomial.polypow(arcsine, order)
    taps = np.zeros(2 * terms + 1)
    difference = np.ones(1)
    for k in range(terms + 1):
        taps[terms - k : terms + k + 1] += series[k] * difference
        difference = np.convolve(difference, [-0.25, 0.5, -0.25])
    return taps


def sharpening_gain(order: int, frequency: Floats) -> Floats:
    """Return the sharpening filter's response, at frequencies in radians per node."""
    taps = sharpening_taps(order)
    lags = np.arange(len(taps)) - len(taps) // 2
    return np.asarray(np.cos(frequency[..., None] * lags) @ taps)


def sharpen(rows: Floats, taps: Floats) -> Floats:
    """Filter each row, dropping the ends where the filter does not fit."""
    result = np.zeros((rows.shape[0], rows.shape[1] - len(taps) + 1))
    _add_filtered(rows, taps, result)
    return result


@jit(reorder=True)
def _add_filtered(rows: Floats, taps: Floats, result: Floats) -> None:
    for row in range(rows.shape[0]):
        for lag in range(len(taps)):
            for node in range(result.shape[1]):
                result[row, node] += taps[lag] * rows[row, np.uint64(node + lag)]


@cache
def _error_curve(order: int) -> tuple[Floats, Floats]:
    """Return steps, in standard deviations, and bounds on one Gaussian's error over its peak."""
    steps = np.geomspace(0.01 if order == 4 else order / 80, 1.0, 48)
    wavenumber = np.linspace(0.0, 9.0, 64)
    spectrum = np.exp(-0.5 * wavenumber**2)
    spectrum[0] /= 2
    frequency = steps[:, None] * wavenumber
    gain = sharpening_gain(order, frequency)
    copies = np.sinc(frequency[..., None] / (2 * np.pi) + np.arange(-4, 5)) ** order
    blur = copies[..., 4]
    error = np.abs(1 - gain * blur) + gain * (copies.sum(axis=-1) - blur)
    return steps, error @ spectrum / spectrum.sum()


def steps_for(order: int, allowed: Floats) -> Floats:
    """Return the widest steps, in standard deviations, that keep one axis within these errors."""
    steps, errors = _error_curve(order)
    return np.asarray(np.exp(np.interp(np.log(allowed), np.log(errors), np.log(steps))))


@cache
def step_for(order: int, error: float) -> float:
    return float(steps_for(order, np.array(error)))
