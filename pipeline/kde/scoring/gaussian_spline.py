"""Interpolate Gaussian sums at many points from a B-spline of the density (Unser, 1999).

Spreading the rows, convolving and interpolating leaves each row's kernel, at distance z, with a
relative error near 4 (step * sqrt(z^2 + order) / 2 pi)^order. The step makes that small out to a
distance `far`. Rows beyond can add at most the total weight times exp(-far^2 / 2), so any sum above
that is sure to be within the tolerance. Smaller sums are left for the exact method.
"""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.scoring.spline import ScoreSpline
from pipeline.kde.summation.flat.gaussian_lattice import contract

ORDER = 8
MAX_NODES = 1 << 22  # Over all groups. Rows beyond such a lattice are few, and are summed exactly.


def _unblurred_kernel(step: float, reach: int) -> Floats:
    """Return the Gaussian at the nodes, with the blur of both splines undone.

    Moving the Fourier integral onto the line through its saddle gives exp(-t^2 / 2) times a mean
    over a normal variable, which keeps its relative accuracy far into the tails.
    """
    distance = np.arange(-reach, reach + 1) * step
    places, weights = np.polynomial.hermite_e.hermegauss(20)
    sharpening = np.sinc((places + 1j * distance[:, None]) * step / (2 * np.pi)) ** (-2 * ORDER)
    return np.exp(-0.5 * distance**2) * (sharpening.real @ weights) / weights.sum()


class GaussianSpline(ScoreSpline):
    """This spline serves the Gaussian, in up to three columns."""

    order = ORDER

    def __init__(self, axes: int, rows: int, tolerance: float) -> None:
        # Far enough that a row's own kernel is enough to make its score sure.
        self.far = math.sqrt(2 * math.log(rows) + 6)
        share = min(3 * tolerance, 1e-3) / 4
        self.step = 2 * math.pi * share ** (1 / ORDER) / math.sqrt(self.far**2 + ORDER * axes)
        self.reach = math.sqrt(self.far**2 - 2 * math.log(share))
        self.peak_error = 4 * axes * (self.step * math.sqrt(ORDER) / (2 * math.pi)) ** ORDER + 1e-15
        self.tolerance, self.most_nodes = tolerance, MAX_NODES * (4 if axes == 3 else 1)
        self._kernel = _unblurred_kernel(self.step, math.ceil(self.reach / self.step))

    def fit_group(self, nodes: Floats) -> list[Floats]:
        shape, reach = nodes.shape, len(self._kernel) // 2
        for axis, length in enumerate(shape):
            source = nodes.reshape(math.prod(shape[:axis]), length, -1)
            source = np.pad(source, [(0, 0), (reach, reach), (0, 0)])
            nodes = contract(source, np.arange(length), np.tile(self._kernel, (length, 1)))
        return [nodes]

    def is_sure(self, queries: Points, layers: Floats, left_out: Floats, copies: float) -> Flags:
        least = queries.per_row(self.weight * (copies * math.exp(-0.5 * self.far**2)))
        return np.asarray(layers[0] > least + left_out * (self.peak_error / self.tolerance))
