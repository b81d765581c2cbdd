"""Gaussian sums at many points, from a spline of the density.

Spreading the rows, convolving and interpolating leaves each row's kernel, at distance z, with a
relative error near 4 (step * sqrt(z^2 + order) / 2 pi)^order. The step makes that small out to a
distance `far`. Rows beyond can add at most the total weight times exp(-far^2 / 2), so any sum above
that is sure to be within the tolerance. Smaller sums are left for the exact method.
"""

import math
from functools import partial

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.methods.flat_lattice import FlatLattice, contract
from pipeline.kde.methods.lattice import Layout
from pipeline.kde.methods.spline import pieces
from pipeline.kde.methods.spread import locate
from pipeline.kde.points import Points
from pipeline.kde.reduction import Scanner, Viewed
from pipeline.kde.scoring.whitening import Whitening
from pipeline.kde.simd import plus_row, polynomials_at

ORDER = 8
MAX_NODES = 1 << 22  # Over all groups. Rows beyond such a lattice are few, and are summed exactly.

_SPLINE = pieces(ORDER)
_ZEROS = (0.0,) * ORDER
_BLOCK = 512


@jit(reorder=True)
def interpolate(
    columns: tuple[Floats, ...],
    starts: Ints,
    origin: Floats,
    step: float,
    intervals: Ints,
    first_node: Ints,
    splines: Floats,
    out: Floats,
) -> None:
    """Points beyond their group's lattice keep the value they have."""
    dimensions = len(columns)
    offsets, fractions = np.zeros(_BLOCK), np.empty((dimensions, _BLOCK))
    for group in range(len(starts) - 1):
        spline = splines[first_node[group] : first_node[group + 1]]
        line = intervals[group, -1] + ORDER - 1
        plane = line * (intervals[group, dimensions // 2] + ORDER - 1)
        for begin in range(starts[group], starts[group + 1] if len(spline) else 0, _BLOCK):
            count = min(_BLOCK, starts[group + 1] - begin)
            offsets[:count] = 0.0
            for axis in range(dimensions):
                values, spans = columns[axis][begin : begin + count], intervals[group, axis]
                locate(
                    values,
                    origin[group, axis],
                    step,
                    spans,
                    spans + ORDER - 1,
                    0.0,
                    offsets,
                    fractions[axis],
                )
            for i in range(count):
                at, row = int(offsets[i]), _ZEROS
                if at < 0:
                    continue
                outer = polynomials_at(_SPLINE, fractions[0, i])
                if dimensions == 1:
                    row = plus_row(row, spline, at, 1.0)
                elif dimensions == 2:
                    for a in range(ORDER):
                        row = plus_row(row, spline, at + a * line, outer[a])
                else:
                    middle = polynomials_at(_SPLINE, fractions[1, i])
                    for a in range(ORDER):
                        for b in range(ORDER):
                            row = plus_row(
                                row, spline, at + a * plane + b * line, outer[a] * middle[b]
                            )
                inner, total = polynomials_at(_SPLINE, fractions[dimensions - 1, i]), 0.0
                for k in range(ORDER):
                    total += row[k] * inner[k]
                out[begin + i] = total


def _unblurred_kernel(step: float, reach: int) -> Floats:
    """The Gaussian at the nodes, with the blur of both splines undone.

    Moving the Fourier integral onto the line through its saddle gives exp(-t^2 / 2) times a mean
    over a normal variable, which keeps its relative accuracy far into the tails.
    """
    distance = np.arange(-reach, reach + 1) * step
    places, weights = np.polynomial.hermite_e.hermegauss(20)
    sharpening = np.sinc((places + 1j * distance[:, None]) * step / (2 * np.pi)) ** (-2 * ORDER)
    return np.exp(-0.5 * distance**2) * (sharpening.real @ weights) / weights.sum()


class SplineSums:
    """Sums with the kernel's peak at 1, in whitened coordinates."""

    def __init__(
        self, low: Floats, middle: Floats, high: Floats, rows: Ints, tolerance: float
    ) -> None:
        """Lays out a lattice for each group's box of rows, or for as much round the middle as
        fits."""
        groups, axes = low.shape
        # Far enough that a row's own kernel is enough to make its score sure.
        self.far = math.sqrt(2 * math.log(rows.max()) + 6)
        share = min(3 * tolerance, 1e-3) / 4
        self.step = 2 * math.pi * share ** (1 / ORDER) / math.sqrt(self.far**2 + ORDER * axes)
        self.reach = math.sqrt(self.far**2 - 2 * math.log(share))
        self.peak_error = 4 * axes * (self.step * math.sqrt(ORDER) / (2 * math.pi)) ** ORDER + 1e-15
        self.tolerance = tolerance

        low, high, steps = low - self.far, high + self.far, np.full(low.shape, self.step)
        radius = np.maximum(high - middle, middle - low).max(axis=1, keepdims=True)
        most = MAX_NODES * (4 if axes == 3 else 1)
        room = most * np.maximum(rows / rows.sum(), 1 / groups)
        while True:
            self.low, self.high = (
                np.maximum(low, middle - radius),
                np.minimum(high, middle + radius),
            )
            # Where the box was cut, the rows just outside it must be on the lattice too.
            cut_low, cut_high = self.reach * (self.low > low), self.reach * (self.high < high)
            self.layout = Layout(self.low - cut_low, self.high + cut_high, steps)
            with np.errstate(over="ignore"):
                self.fits: Flags = self.layout.storage(ORDER) <= room
            shrinking = ~self.fits & (radius[:, 0] > self.far)
            if not shrinking.any():
                return
            radius[shrinking] = np.minimum(0.8 * radius, most * self.step)[shrinking]

    def gather(self, scanner: Scanner, whitening: Whitening, weight: Floats, chosen: Flags) -> None:
        self.whitening, self.weight = whitening, weight
        self.lattice = FlatLattice(self.layout, ORDER, chosen)
        (self.splines,) = scanner.scan(
            "Summing kernels for scores", Viewed(whitening, self.lattice)
        )
        reach = math.ceil(self.reach / self.step)
        kernel = _unblurred_kernel(self.step, reach)
        scanner.run(
            "Fitting splines",
            [partial(self._convolve, group, kernel) for group in np.flatnonzero(chosen).tolist()],
        )

    def _convolve(self, group: int, kernel: Floats) -> None:
        nodes = self.lattice.nodes(self.splines, group)
        shape, reach = nodes.shape, len(kernel) // 2
        for axis, length in enumerate(shape):
            source = nodes.reshape(math.prod(shape[:axis]), length, -1)
            source = np.pad(source, [(0, 0), (reach, reach), (0, 0)])
            nodes = contract(source, np.arange(length), np.tile(kernel, (length, 1)))
        first = self.lattice.first_node[group]
        self.splines[first : first + nodes.size] = nodes.ravel()

    def at(self, queries: Points, left_out: Floats) -> tuple[Floats, Flags]:
        """The sums less `left_out`, and where they are sure."""
        queries = self.whitening(queries)
        lattice, sums = self.lattice, np.zeros(queries.starts[-1])
        interpolate(
            queries.columns,
            queries.starts,
            self.layout.low,
            self.step,
            lattice.intervals,
            lattice.first_node,
            self.splines,
            sums,
        )
        if left_out.any():
            sums -= left_out
        least = queries.per_row(self.weight * math.exp(-0.5 * self.far**2))
        sure = sums > least + left_out * (self.peak_error / self.tolerance)
        for axis, column in enumerate(queries.columns):
            sure &= column >= queries.per_row(self.low[:, axis])
            sure &= column <= queries.per_row(self.high[:, axis])
        return sums, sure
