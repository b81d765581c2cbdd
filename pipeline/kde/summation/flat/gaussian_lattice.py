"""Sum Gaussians from a lattice in flat space, one axis at a time, as the kernel is separable."""

import math

import numpy as np
import scipy

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.kernels.gaussian import normal_cdf, normal_pdf
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.gaussian_lattice import GaussianLattice
from pipeline.kde.summation.shared.lattice import SPLINE_SHARE, Layout
from pipeline.kde.summation.shared.spline import sharpen, sharpening_taps, step_for


def _kernel_rows(
    lows: Floats, highs: Floats, h: float, reach: float, nodes: int, spare: int
) -> tuple[Ints, Floats]:
    """Return each cell's first node in reach, and the kernel at the nodes from `spare` before it.

    Lengths are in steps from node 0. A cell whose ends coincide is a point; others are averaged.
    """
    band = min(nodes, math.ceil(min((highs - lows).max(), nodes) + 2 * reach * h) + 2)
    first = np.floor(lows - reach * h).clip(0, nodes - band).astype(np.int64)
    _fill_rows(lows, highs, h, first - spare, rows := np.empty((len(lows), band + 2 * spare)))
    return first, rows


@jit()
def _fill_rows(lows: Floats, highs: Floats, h: float, starts: Ints, rows: Floats) -> None:
    for cell in range(len(lows)):
        low, high, start = lows[cell], highs[cell], starts[cell]
        if high - low < 0.03 * h:  # Here a short series is good to 1e-9, and safe from cancelling.
            curvature = ((high - low) / h) ** 2 / 24
            for k in range(rows.shape[1]):
                z = min(abs((low + high) / 2 - (start + k)) / h, 100.0)
                rows[cell, k] = normal_pdf(z) * (1 + curvature * (z * z - 1)) / h
        else:
            for k in range(rows.shape[1]):
                a, b = (low - (start + k)) / h, (high - (start + k)) / h
                a, b = (-b, -a) if a > 0 else (a, b)  # The lower tail keeps its digits.
                rows[cell, k] = (normal_cdf(b) - normal_cdf(a)) / (high - low)


def contract(source: Floats, first: Ints, rows: Floats) -> Floats:
    """Replace the middle axis of `source`, nodes, by cells."""
    result = np.zeros((source.shape[0], len(first), source.shape[2]))
    _contract(source.reshape(-1), source.shape[1], first, rows, result)
    return result


@jit(reorder=True)
def _contract(flat: Floats, nodes: int, first: Ints, rows: Floats, result: Floats) -> None:
    outer, inner, band = result.shape[0], result.shape[2], rows.shape[1]
    for a in range(outer):
        for cell in range(len(first)):
            at = (a * nodes + first[cell]) * inner
            if inner == 1:
                total = 0.0
                for k in range(band):
                    total += rows[cell, k] * flat[np.uint64(at + k)]
                result[a, cell, 0] = total
            else:
                for k in range(band):
                    weight = rows[cell, k]
                    for b in range(inner):
                        result[a, cell, b] += weight * flat[np.uint64(at + k * inner + b)]


def _runs_of_like_width(widths: Floats) -> list[slice]:
    """Split the cells into runs of similar width, so that a vast one lengthens no other's row."""
    cuts = (np.flatnonzero(np.diff(np.log2(widths + 8).astype(int))) + 1).tolist()
    return list(map(slice, [0, *cuts], [*cuts, None]))


def _blur_by_correlation(
    nodes: Floats, problem: Problem, group: int, step: Floats
) -> tuple[Floats, Ints]:
    """Convolve the nodes with what a correlated Gaussian has beyond the widest uncorrelated one
    inside it, as variances add. Return the new nodes, and the margins that they spread into."""
    smoothing, root = problem.smoothing, problem.smoothing.root[group]
    remainder = root @ root.T - np.diag(smoothing.narrowest[group] ** 2)
    remainder /= np.outer(step, step)
    margins = np.ceil(problem.reach * smoothing.h[group] / step).astype(np.int64)
    shape = [scipy.fft.next_fast_len(int(n), real=True) for n in nodes.shape + 2 * margins]
    waves = np.ix_(*map(np.fft.fftfreq, shape[:-1]), np.fft.rfftfreq(shape[-1]))
    exponent = sum(remainder[i, j] * waves[i] * waves[j] for i, j in np.ndindex(remainder.shape))
    spectrum = scipy.fft.rfftn(np.pad(nodes, [(margin, 0) for margin in margins]), shape)
    spectrum *= np.exp(-2 * np.pi**2 * exponent)
    return scipy.fft.irfftn(spectrum, shape, overwrite_x=True), margins


def _extend_period(
    nodes: Floats, axis: int, lows: Floats, highs: Floats, reach: int
) -> tuple[Floats, Floats, Floats, Floats]:
    """Prepare one axis of an FFT's result for the kernel that is applied to it next.

    A blur narrower than a step rings from node to node, all round the FFT's period. The next
    kernel cancels the ringing only where it sees it on both sides. So the period is continued by
    that kernel's `reach`, and the cells are cut back to the period itself, beyond which no row
    reaches. Return the nodes, the cells' new ends, and the share of each cell that is left.
    """
    last = nodes.shape[axis] - 1
    padding = [(reach, reach) if k == axis else (0, 0) for k in range(nodes.ndim)]
    cut_lows, cut_highs = lows.clip(0, last), highs.clip(0, last)
    shares = 1.0 * (cut_lows == lows)  # A point is kept whole, or not at all.
    np.divide(cut_highs - cut_lows, highs - lows, out=shares, where=highs > lows)
    return np.pad(nodes, padding, mode="wrap"), cut_lows + reach, cut_highs + reach, shares


class FlatLattice(GaussianLattice):
    """This lattice sums Gaussians in one to three flat columns."""

    banded_axis = 0

    @classmethod
    def suits(cls, problem: Problem) -> Flags:
        return np.full(len(problem.rows), not problem.grid.space.geographic)

    @classmethod
    def layout_for(cls, problem: Problem, order: int, padded: bool = False) -> Layout:
        margin = problem.reach * problem.bandwidth
        error = SPLINE_SHARE * problem.tolerance / len(problem.grid.size)
        (low, high), (least, most) = problem.coordinates.ends, problem.extent
        step = problem.smoothing.narrowest * step_for(order, error)
        return Layout(np.maximum(low - margin, least), np.minimum(high + margin, most), step)

    @classmethod
    def convolving_cost(cls, problem: Problem, layout: Layout, order: int) -> Floats:
        size, nodes, cost = np.array(problem.grid.size), layout.intervals + order, np.zeros(1)
        cell = problem.typical_cell if problem.cell_means else 0
        span = 2 * problem.reach * problem.bandwidth + cell
        if problem.smoothing.correlation is not None:
            nodes = nodes + span / layout.step
            cost = 30 * nodes.prod(axis=1)
        band = np.minimum(span / layout.step, nodes)
        for axis in range(len(size)):
            others = size[:axis].prod() * nodes[:, axis + 1 :].prod(axis=1)
            weights = (band[:, axis] + 4 * order) * (12 if problem.cell_means else 3)
            cost = cost + size[axis] * (weights + 0.2 * band[:, axis] * others) + 30_000
        return cost

    def bands(self, problem: Problem) -> int:
        """Return the number of jobs. A correlated kernel takes one FFT of the whole lattice."""
        return super().bands(problem) if problem.smoothing.correlation is None else 1

    def serves(self, problem: Problem) -> bool:
        return self.covers(self.layout_for(problem, self.order))

    def convolve(
        self, state: Floats, problem: Problem, group: int, band: slice, out: Floats
    ) -> None:
        sums, grid, taps = self.nodes(state, group), problem.grid, sharpening_taps(self.order)
        before = np.full(sums.ndim, self.order // 2 - 1)
        correlated = problem.smoothing.correlation is not None
        if correlated:
            sums, margins = _blur_by_correlation(sums, problem, group, self.layout.step[group])
            before += margins
        for axis in range(sums.ndim):
            places = problem.coordinates.along(axis, edges=problem.cell_means)
            places = places[min(group, len(places) - 1)]
            lows, highs = (places[:-1], places[1:]) if problem.cell_means else (places, places)
            cells = band if axis == 0 else slice(None)
            origin, step = self.layout.low[group, axis], self.layout.step[group, axis]
            lows, highs = ((end[cells] - origin) / step + before[axis] for end in (lows, highs))
            h, widths = problem.smoothing.narrowest[group, axis] / step, highs - lows
            if correlated:
                reach = math.ceil(problem.reach * h) + 2
                sums, lows, highs, shares = _extend_period(sums, axis, lows, highs, reach)
            shape = sums.shape
            source, blocks = sums.reshape(math.prod(shape[:axis]), shape[axis], -1), []
            uneven = problem.cell_means and not problem.coordinates.even
            for run in _runs_of_like_width(widths / h) if uneven else [slice(None)]:
                first, rows = _kernel_rows(
                    lows[run], highs[run], h, problem.reach, shape[axis], len(taps) // 2
                )
                if uneven:  # The same mass, over the cell's width in the data's units.
                    rows *= widths[run, None] * (step / grid.cell[axis])
                if correlated:
                    rows *= shares[run, None]
                blocks.append(contract(source, first, sharpen(rows, taps / step)))
            sums = np.concatenate(blocks, axis=1) if len(blocks) > 1 else blocks[0]
            sums = sums.reshape(*shape[:axis], -1, *shape[axis + 1 :])
        out[band] += sums
