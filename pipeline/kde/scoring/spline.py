"""Interpolate Gaussian sums at many points from a B-spline of the density (Unser, 1999).

Spreading the rows, convolving and interpolating leaves each row's kernel, at distance z, with a
relative error near 4 (step * sqrt(z^2 + order) / 2 pi)^order. The step makes that small out to a
distance `far`. Rows beyond can add at most the total weight times exp(-far^2 / 2), so any sum above
that is sure to be within the tolerance. Smaller sums are left for the exact method.
"""

import math
from functools import partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import plus_row, polynomials_at
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Combined, Scanner
from pipeline.kde.spaces.images import Images
from pipeline.kde.spaces.metrics.whitening import Whitening
from pipeline.kde.summation.flat.gaussian_lattice import FlatLattice, contract
from pipeline.kde.summation.shared.lattice import Layout
from pipeline.kde.summation.shared.spline import pieces
from pipeline.kde.summation.shared.spread import locate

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
    """Write the spline's values to `out`. Points beyond their group's lattice are skipped."""
    dimensions = len(columns)
    offsets, fractions = np.zeros(_BLOCK, np.int64), np.empty((dimensions, _BLOCK))
    for group in range(len(starts) - 1):
        spline = splines[first_node[group] : first_node[group + 1]]
        line = intervals[group, -1] + ORDER - 1
        plane = line * (intervals[group, dimensions // 2] + ORDER - 1)
        for begin in range(starts[group], starts[group + 1] if len(spline) else 0, _BLOCK):
            count = min(_BLOCK, starts[group + 1] - begin)
            offsets[:count] = 0
            for axis in range(dimensions):
                values, spans = columns[axis][begin : begin + count], intervals[group, axis]
                low, nodes = origin[group, axis], spans + ORDER - 1
                locate(values, low, step, spans, nodes, 0.0, offsets, fractions[axis])
            for i in range(count):
                at, row = offsets[i], _ZEROS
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
                            first = at + a * plane + b * line
                            row = plus_row(row, spline, first, outer[a] * middle[b])
                inner, total = polynomials_at(_SPLINE, fractions[dimensions - 1, i]), 0.0
                for k in range(ORDER):
                    total += row[k] * inner[k]
                out[begin + i] = total


def _unblurred_kernel(step: float, reach: int) -> Floats:
    """Return the Gaussian at the nodes, with the blur of both splines undone.

    Moving the Fourier integral onto the line through its saddle gives exp(-t^2 / 2) times a mean
    over a normal variable, which keeps its relative accuracy far into the tails.
    """
    distance = np.arange(-reach, reach + 1) * step
    places, weights = np.polynomial.hermite_e.hermegauss(20)
    sharpening = np.sinc((places + 1j * distance[:, None]) * step / (2 * np.pi)) ** (-2 * ORDER)
    return np.exp(-0.5 * distance**2) * (sharpening.real @ weights) / weights.sum()


class SplineSums:
    """This spline gives kernel sums in whitened coordinates, with the kernel's peak at 1."""

    def __init__(
        self,
        low: Floats,
        middle: Floats,
        high: Floats,
        rows: Ints,
        tolerance: float,
        mirrors: Images | None,
    ) -> None:
        """Lay a lattice over each group's box of rows, or over as much of its middle as fits."""
        groups, axes = low.shape
        # Far enough that a row's own kernel is enough to make its score sure.
        self.far = math.sqrt(2 * math.log(rows.max()) + 6)
        share = min(3 * tolerance, 1e-3) / 4
        self.step = 2 * math.pi * share ** (1 / ORDER) / math.sqrt(self.far**2 + ORDER * axes)
        self.reach = math.sqrt(self.far**2 - 2 * math.log(share))
        self.peak_error = 4 * axes * (self.step * math.sqrt(ORDER) / (2 * math.pi)) ** ORDER + 1e-15
        self.tolerance, self.mirrors = tolerance, mirrors

        # A sum beyond `far` is never sure by itself, but an image's may be part of one that is.
        margin = self.reach if mirrors else self.far
        low, high, steps = low - margin, high + margin, np.full(low.shape, self.step)
        radius = np.maximum(high - middle, middle - low).max(axis=1, keepdims=True) * 1.001
        most = MAX_NODES * (4 if axes == 3 else 1)
        room = most * np.maximum(rows / rows.sum(), 1 / groups)
        while True:
            self.low = np.maximum(low, middle - radius)
            self.high = np.minimum(high, middle + radius)
            # Where the box was cut, the rows just outside it must be on the lattice too.
            self.cut = np.array([self.low > low, self.high < high])
            cut_low, cut_high = self.reach * self.cut
            self.layout = Layout(self.low - cut_low, self.high + cut_high, steps)
            with np.errstate(over="ignore"):
                self.fits: Flags = self.layout.storage(ORDER) <= room
            shrinking = ~self.fits & (radius[:, 0] > self.far)
            if not shrinking.any():
                return
            radius[shrinking] = np.minimum(0.8 * radius, most * self.step)[shrinking]

    def gather(self, scanner: Scanner, whitening: Whitening, weight: Floats, chosen: Flags) -> None:
        """Spread the rows of the `chosen` groups onto the lattice, and fit their splines."""
        self.whitening, self.weight = whitening, weight
        self.lattice = FlatLattice(self.layout, ORDER, chosen)
        spreading = Combined(self.lattice, view=whitening)
        (self.splines,) = scanner.scan("Summing kernels for scores", spreading)
        kernel = _unblurred_kernel(self.step, math.ceil(self.reach / self.step))
        jobs = [partial(self._convolve, group, kernel) for group in np.flatnonzero(chosen).tolist()]
        scanner.run("Fitting splines", jobs)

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
        """Return the sums less `left_out`, and where they are sure to meet the tolerance."""
        whitened, copies = self.whitening(queries), 1.0
        sums, sure = self._at(whitened)
        if self.mirrors:
            copies = self.mirrors.most_images
            row_weights = np.broadcast_to(left_out, len(sums))
            leaves_out, left_out = left_out.any(), row_weights.copy()
            for image, rows in self.mirrors.of(queries):
                image = self.whitening(image)
                more, known = self._at(image)
                sums[rows] += more
                sure[rows] &= known
                if leaves_out:
                    gaps = np.array(image.columns) - np.array(whitened.take(rows).columns)
                    kernel = np.exp(self.whitening.smoothing.kernel.log_at(gaps.T))
                    left_out[rows] += row_weights[rows] * kernel
        if left_out.any():
            sums -= left_out
        least = queries.per_row(self.weight * (copies * math.exp(-0.5 * self.far**2)))
        return sums, sure & (sums > least + left_out * (self.peak_error / self.tolerance))

    def _at(self, whitened: Points) -> tuple[Floats, Flags]:
        """Return the sums, and where no row that matters is missing from the lattice."""
        columns, starts, sums = whitened.columns, whitened.starts, np.zeros(whitened.starts[-1])
        origin, intervals, first = self.layout.low, self.lattice.intervals, self.lattice.first_node
        interpolate(columns, starts, origin, self.step, intervals, first, self.splines, sums)
        known = np.ones(len(sums), bool)
        low = np.where(self.cut[0], self.low, -np.inf)
        high = np.where(self.cut[1], self.high, np.inf)
        for axis, column in enumerate(columns):
            if self.cut[:, :, axis].any():
                known &= column >= whitened.per_row(low[:, axis])
                known &= column <= whitened.per_row(high[:, axis])
        return sums, known
