"""The corner that a wide Gaussian has on the far side of the sphere.

Great-circle distance comes to a point at the antipode, and no spline follows a point. At distance
r from there the kernel is K(pi - r); its odd part in r is the corner. Fading that part out over a
`width` leaves a smooth kernel for the lattice, and a small remainder that is stamped exactly.
"""

import numpy as np
from scipy.special import erfc

from pipeline.kde.compiled.arrays import Flags, Floats

WIDTHS = (0.1, 0.07, 0.05, 0.035, 0.025)  # Radians. Narrower: smaller stamps, a finer lattice.


def slope(h: Floats) -> Floats:
    """The kernel's steepness at the antipode, per radian, with its peak at 1."""
    return np.asarray(np.pi / h**2 * np.exp(-0.5 * (np.pi / h) ** 2))


def corner_matters(h: Floats, tolerance: float) -> Flags:
    # A spline misses a corner by a third of the rise over one step, and steps are below h.
    return slope(h) * np.minimum(h, 1.0) / 3 > tolerance / 10


def remainder(r: Floats, h: float, width: float) -> Floats:
    """What the smooth kernel lacks, at distance r from the antipode."""
    odd = np.exp(-0.5 * ((np.pi - r) / h) ** 2) - np.exp(-0.5 * ((np.pi + r) / h) ** 2)
    return np.asarray(odd / 2 * erfc(r / width))


def remainder_reach(h: float, width: float, tolerance: float) -> float:
    """How far from the antipode the remainder matters; 0 if it matters nowhere."""
    r = np.linspace(0, 6 * width, 97)
    (large,) = (remainder(r, h, width) > tolerance / 8).nonzero()
    return float(r[min(large[-1] + 1, len(r) - 1)]) if len(large) else 0.0
