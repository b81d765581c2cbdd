"""Spread rows onto a lattice, convolve it, and interpolate the sums at many points.

Each kind of spline knows where its sums are sure to meet the tolerance. Lengths are in bandwidths.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cache, partial

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import plus_row, polynomials_at
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Combined, Scanner
from pipeline.kde.spaces.images import Images
from pipeline.kde.spaces.metrics.whitening import Whitening
from pipeline.kde.summation.flat.gaussian_lattice import FlatLattice
from pipeline.kde.summation.shared.lattice import Layout
from pipeline.kde.summation.shared.spline import pieces
from pipeline.kde.summation.shared.spread import locate

_BLOCK = 512


@cache
def interpolator(order: int) -> Callable[..., None]:
    stencil, zeros = pieces(order), (0.0,) * order

    @jit(reorder=True, variant=order)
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
            line = intervals[group, -1] + order - 1
            plane = line * (intervals[group, dimensions // 2] + order - 1)
            for begin in range(starts[group], starts[group + 1] if len(spline) else 0, _BLOCK):
                count = min(_BLOCK, starts[group + 1] - begin)
                for i in range(count):
                    offsets[i] = 0
                for axis in range(dimensions):
                    values, spans = columns[axis][begin : begin + count], intervals[group, axis]
                    low, nodes = origin[group, axis], spans + order - 1
                    locate(values, low, step, spans, nodes, 0.0, offsets, fractions[axis])
                for i in range(count):
                    at, row = offsets[i], zeros
                    if at < 0:
                        continue
                    outer = polynomials_at(stencil, fractions[0, i])
                    if dimensions == 1:
                        row = plus_row(row, spline, at, 1.0)
                    elif dimensions == 2:
                        for a in range(order):
                            row = plus_row(row, spline, at + a * line, outer[a])
                    else:
                        middle = polynomials_at(stencil, fractions[1, i])
                        for a in range(order):
                            for b in range(order):
                                first = at + a * plane + b * line
                                row = plus_row(row, spline, first, outer[a] * middle[b])
                    inner, total = polynomials_at(stencil, fractions[dimensions - 1, i]), 0.0
                    for k in range(order):
                        total += row[k] * inner[k]
                    out[begin + i] = total

    return interpolate


class ScoreSpline(ABC):
    """A spline gives kernel sums in whitened coordinates, with the kernel's peak at 1."""

    order: int
    layers = 1  # The sums, and then whatever else `is_sure` needs.
    step: float
    far: float  # No sum is sure further than this from every row.
    reach: float  # The kernel is cut here.
    node_cost = 15.0  # Nanoseconds to convolve a node along one axis.
    most_nodes: int  # Over all groups.

    @abstractmethod
    def fit_group(self, nodes: Floats) -> list[Floats]:
        """Return the coefficients of each layer, from the weights at one group's nodes."""

    @abstractmethod
    def is_sure(self, queries: Points, layers: Floats, left_out: Floats, copies: float) -> Flags:
        """Return which sums meet the tolerance. Each row has up to so many `copies`, as images."""

    def lay_out(
        self, low: Floats, middle: Floats, high: Floats, rows: Ints, mirrors: Images | None
    ) -> None:
        """Lay a lattice over each group's box of rows, or over as much of its middle as fits."""
        groups, self.mirrors = len(low), mirrors
        # A sum beyond `far` is never sure by itself, but an image's may be part of one that is.
        margin = self.reach if mirrors else self.far
        low, high, steps = low - margin, high + margin, np.full(low.shape, self.step)
        radius = np.maximum(high - middle, middle - low).max(axis=1, keepdims=True) * 1.001
        room = self.most_nodes * np.maximum(rows / rows.sum(), 1 / groups)
        while True:
            self.low = np.maximum(low, middle - radius)
            self.high = np.minimum(high, middle + radius)
            # Where the box was cut, the rows just outside it must be on the lattice too.
            self.cut = np.array([self.low > low, self.high < high])
            cut_low, cut_high = self.reach * self.cut
            self.layout = Layout(self.low - cut_low, self.high + cut_high, steps)
            with np.errstate(over="ignore"):
                self.fits: Flags = self.layout.storage(self.order) <= room
            shrinking = ~self.fits & (radius[:, 0] > self.far)
            if not shrinking.any():
                return
            radius[shrinking] = np.minimum(0.8 * radius, self.most_nodes * self.step)[shrinking]

    def gather(self, scanner: Scanner, whitening: Whitening, weight: Floats, chosen: Flags) -> None:
        """Spread the rows of the `chosen` groups onto the lattice, and fit their splines."""
        self.whitening, self.weight = whitening, weight
        self.lattice = FlatLattice(self.layout, self.order, chosen)
        (nodes,) = scanner.scan(
            "Summing kernels for scores", Combined(self.lattice, view=whitening)
        )
        self.splines = [nodes, *(np.empty(len(nodes)) for _ in range(1, self.layers))]
        groups = np.flatnonzero(chosen).tolist()
        scanner.run("Fitting splines", [partial(self._fit_in_place, group) for group in groups])

    def _fit_in_place(self, group: int) -> None:
        first = self.lattice.first_node[group]
        layers = self.fit_group(self.lattice.nodes(self.splines[0], group))
        for spline, layer in zip(self.splines, layers, strict=True):
            spline[first : first + layer.size] = layer.ravel()

    def at(self, queries: Points, left_out: Floats) -> tuple[Floats, Flags]:
        """Return the sums less `left_out`, and where they are sure to meet the tolerance."""
        whitened, copies = self.whitening(queries), 1.0
        layers, sure = self._at(whitened)
        if self.mirrors:
            copies = self.mirrors.most_images
            row_weights = np.broadcast_to(left_out, len(sure))
            leaves_out, left_out = left_out.any(), row_weights.copy()
            for image, rows in self.mirrors.of(queries):
                image = self.whitening(image)
                more, known = self._at(image)
                layers[:, rows] += more
                sure[rows] &= known
                if leaves_out:
                    gaps = np.array(image.columns) - np.array(whitened.take(rows).columns)
                    kernel = np.exp(self.whitening.smoothing.kernel.log_at(gaps.T))
                    left_out[rows] += row_weights[rows] * kernel
        if left_out.any():
            layers[0] -= left_out
        return layers[0], sure & self.is_sure(queries, layers, left_out, copies)

    def _at(self, whitened: Points) -> tuple[Floats, Flags]:
        """Return the layers, and where no row that matters is missing from the lattice."""
        columns, starts = whitened.columns, whitened.starts
        layers, interpolate = np.zeros((self.layers, starts[-1])), interpolator(self.order)
        origin, intervals, first = self.layout.low, self.lattice.intervals, self.lattice.first_node
        for spline, layer in zip(self.splines, layers, strict=True):
            interpolate(columns, starts, origin, self.step, intervals, first, spline, layer)
        known = np.ones(starts[-1], bool)
        low = np.where(self.cut[0], self.low, -np.inf)
        high = np.where(self.cut[1], self.high, np.inf)
        for axis, column in enumerate(columns):
            if self.cut[:, :, axis].any():
                known &= column >= whitened.per_row(low[:, axis])
                known &= column <= whitened.per_row(high[:, axis])
        return layers, known
