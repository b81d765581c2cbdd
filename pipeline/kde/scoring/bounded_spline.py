"""Interpolate the sums of a kernel that has corners, with a bound on the error at each point.

Rows and queries both meet a lattice through cubic B-splines. The error for one row and one query is
large only where the kernel has a corner between them. Its envelope, found by trial, is convolved
with the rows just as the kernel is. That bounds the error of each sum, so a crowded place passes
where a single row could not. The others are left for the exact method.
"""

import itertools
import math
from functools import cache
from typing import NamedTuple

import numpy as np
import scipy

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points
from pipeline.kde.kernels.kernel import Kernel
from pipeline.kde.scoring.spline import ScoreSpline
from pipeline.kde.summation.shared.spline import pieces

_ORDER = 4
_PHASES = (0.0, 1 / 3, 2 / 3)  # The places between two nodes at which rows and queries are tried.
_SAFETY = 1.5  # For the places in between.
_SHARPENING = np.array([-1, 5, -1]) / 3  # It undoes the variance of both splines.
_MOST_STEPS = (1 << 15, 600)  # In a kernel's reach, for one column and for two.
_FFT_NOISE = 1e-13  # As a share of the whole weight.


class Windows(NamedTuple):
    """These hold the kernel and its error's envelope, at each offset from node to node."""

    step: float
    reach: float
    kernel: Floats
    envelope: Floats


def _filtered(values: Floats, taps: list[Floats]) -> Floats:
    for axis, along in enumerate(taps):
        values = scipy.ndimage.correlate1d(values, along, axis, mode="constant")
    return values


def _windows_at(kernel: Kernel, step: float, reach: float) -> Windows:
    axes, steps = kernel.dimensions, math.ceil(reach / step) + 2 * _ORDER
    offsets = np.stack(np.meshgrid(*[np.arange(-steps, steps + 1.0)] * axes, indexing="ij"), -1)

    @cache
    def exact(shift: tuple[float, ...]) -> Floats:
        return np.exp(kernel.log_at((offsets + shift) * step))

    window = _filtered(exact((0.0,) * axes), [_SHARPENING] * axes)
    weights = {phase: np.vander([phase], _ORDER)[0] @ np.array(pieces(_ORDER)) for phase in _PHASES}
    # Swapping a row with its query mirrors the errors, so only half of the pairs are tried.
    pairs = [
        (round(b - a, 9), np.correlate(weights[b], weights[a], "full"))
        for a, b in itertools.combinations_with_replacement(_PHASES, 2)
    ]
    within = (slice(_ORDER, -_ORDER),) * axes  # Further out, the window's own end shows.
    trials, worst = [], np.zeros(window.shape)
    for along_axes in itertools.product(pairs, repeat=axes):
        shift, taps = zip(*along_axes, strict=True)
        errors = np.zeros(window.shape)
        errors[within] = np.abs(_filtered(window, list(taps)) - exact(shift))[within]
        trials.append((errors, list(taps)))
        np.maximum(worst, errors, out=worst)
    for axis in range(axes):
        worst = np.maximum(worst, np.flip(worst, axis))
    scale = max((e / (_filtered(worst, taps) + _FFT_NOISE)).max() for e, taps in trials)
    return Windows(step, reach, window, _SAFETY * scale * worst)


@cache
def windows_for(kernel: Kernel, tolerance: float, reach: float) -> Windows | None:
    """Return the coarsest windows with which evenly spread rows pass, if there are any."""
    step, profile = kernel.deviation / 4, kernel.profile
    # The error falls no faster than this power of the step, so no trial overshoots.
    power = 1 if profile.jumps else 2 if profile.has_sharp_edge else 3
    # A heavy tail makes each exact sum dear, and its cusp fails sparse places. It gets more room.
    allowed = tolerance * (1.5 if kernel.heavy_tailed else 7)
    while reach / step <= _MOST_STEPS[kernel.dimensions - 1]:
        windows = _windows_at(kernel, step, reach)
        excess = windows.envelope.sum() / windows.kernel.sum() / allowed
        if excess <= 1:
            return windows
        step /= 1.04 * excess ** (1 / power)
    return None


def suits_bounded_spline(kernel: Kernel) -> bool:
    """Return whether some lattice can do. Round a step in two columns, too much lies in doubt."""
    return kernel.dimensions == 1 or (kernel.dimensions == 2 and not kernel.profile.jumps)


def reach_for(kernel: Kernel, rows: int, tolerance: float) -> float:
    """Return where to cut the kernel, so that all rows beyond add little beside a few near ones."""
    if kernel.profile.compact:
        return kernel.profile.support
    return math.ceil(math.log(max(rows, 1 / tolerance))) + 4.0


class BoundedSpline(ScoreSpline):
    """This spline serves any kernel in one column, and any without a step in two."""

    order, layers, node_cost = _ORDER, 2, 40.0

    def __init__(self, kernel: Kernel, windows: Windows, tolerance: float) -> None:
        self.windows, self.tolerance = windows, tolerance
        self.step = windows.step
        self.far = self.reach = windows.reach + 3 * _ORDER * windows.step
        self.most_nodes = 1 << 23
        self._beyond = _FFT_NOISE + (0.0 if kernel.profile.compact else math.exp(-windows.reach))

    def fit_group(self, nodes: Floats) -> list[Floats]:
        windows = self.windows.kernel, self.windows.envelope
        half = len(windows[0]) // 2
        shape = [scipy.fft.next_fast_len(max(n, half + 1) + half, real=True) for n in nodes.shape]
        spectrum, inside = (
            scipy.fft.rfftn(nodes, shape),
            tuple(slice(half, half + n) for n in nodes.shape),
        )
        return [
            scipy.fft.irfftn(scipy.fft.rfftn(window, shape) * spectrum, shape, overwrite_x=True)[
                inside
            ]
            for window in windows
        ]

    def is_sure(self, queries: Points, layers: Floats, left_out: Floats, copies: float) -> Flags:
        sums, errors = layers
        errors = errors + queries.per_row(self.weight * (copies * self._beyond))
        return np.asarray(errors < 9 * self.tolerance * (sums - errors))
