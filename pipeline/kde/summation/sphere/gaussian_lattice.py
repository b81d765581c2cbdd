"""Sum Gaussians on the sphere, from a lattice in plain latitude and longitude.

Between two rings of latitude the kernel depends only on the difference in longitude, so each output
ring is a sum of convolutions over the lattice rings in reach: a product, in Fourier space. The
lattice runs past the poles, where the formula for distance goes on holding and stays smooth.
"""

import math

import numpy as np
import scipy

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.compiled.elementary import sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.core.quadrature import PANEL, gauss_legendre, nodes_for_gaussian
from pipeline.kde.spaces.great_circles import longitude_reach, widest_cosine
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.costs import typical_cosine
from pipeline.kde.summation.shared.fourier import Spectra, series_at
from pipeline.kde.summation.shared.gaussian_lattice import GaussianLattice
from pipeline.kde.summation.shared.lattice import SPLINE_SHARE, Layout
from pipeline.kde.summation.shared.spline import sharpen, sharpening_gain, sharpening_taps, step_for

# Cutting the kernel or its spectrum sends ripples right round a ring, so both are cut far below the
# tolerance, and values under the ripples' share of their ring's peak are set to 0.
_CUT, _RIPPLES = 1e-5, 1e-4  # As shares of the tolerance.
_KERNEL_VALUES = 1 << 18  # Held at a time.


def antipode_matters(h: Floats, tolerance: float) -> Flags:
    """Return whether a Gaussian so many radians wide is too wide for any spline.

    Great-circle distance comes to a point at the antipode, and so does the kernel. A spline misses
    such a corner by a third of the rise over one step, and steps are below h.
    """
    slope = np.pi / h**2 * np.exp(-0.5 * (np.pi / h) ** 2)
    return np.asarray(slope * np.minimum(h, 1.0) / 3 > tolerance / 10)


def _sphere_layout(problem: Problem, order: int) -> Layout:
    h = np.radians(problem.bandwidth[:, 1])
    (west, east), (south, north) = problem.grid.bounds
    reach = np.minimum(problem.reach * h, np.pi)
    low = np.maximum(south - np.degrees(reach), -90.0)
    high = np.minimum(north + np.degrees(reach), 90.0)
    cosine = widest_cosine(np.radians(low), np.radians(high))

    error = SPLINE_SHARE * problem.tolerance / 2
    # Even on a ring round the pole, the kernel varies within a radian of longitude.
    lon_width = 1 / np.sqrt((cosine / h) ** 2 + 4)
    step = np.column_stack([h, lon_width]) * step_for(order, error)

    # Rings that see no pole need only a stretch of longitude, taken as one period.
    furthest = math.radians(max(-south, north))
    margin = np.degrees(longitude_reach(reach, furthest))
    sees_pole = longitude_reach(_cut_at(problem) * h, furthest) >= np.pi
    whole = sees_pole | (east - west + 2 * margin > 330)
    lows = [np.maximum(low, problem.low[:, 1]), np.where(whole, -180.0, west - margin)]
    highs = [np.minimum(high, problem.high[:, 1]), np.where(whole, 180.0, east + margin)]
    return Layout(np.column_stack(lows), np.column_stack(highs), np.degrees(step))


def _cut_at(problem: Problem) -> float:
    """Return where the kernel is cut, in standard deviations. It is never short of the reach."""
    return max(math.sqrt(-2 * math.log(_CUT * problem.tolerance)), problem.reach)


class SphereLattice(GaussianLattice):
    """This lattice sums Gaussians on the sphere. Its axes are degrees of latitude and longitude."""

    banded_axis = 1

    @classmethod
    def suits(cls, problem: Problem) -> Flags:
        if not problem.grid.space.geographic:
            return np.zeros(len(problem.rows), bool)
        return ~antipode_matters(np.radians(problem.bandwidth[:, 1]), problem.tolerance)

    @classmethod
    def layout_for(cls, problem: Problem, order: int, padded: bool = False) -> Layout:
        layout, room = _sphere_layout(problem, order), 3 * problem.grid.cell[::-1]
        # An automatic grid's edges may round outward by a cell, and then some.
        with_room = Layout(layout.low - room, layout.high + room, layout.step * 0.99)
        return with_room if padded else layout

    @classmethod
    def convolving_cost(cls, problem: Problem, layout: Layout, order: int) -> Floats:
        columns, lines = problem.grid.size
        h, nodes = problem.bandwidth[:, 1], layout.intervals + order
        height = problem.grid.cell[1] if problem.cell_means else 0.0
        span = 2 * problem.reach * h + height
        rings = np.minimum(span / layout.step[:, 0], nodes[:, 0]) + 4 * order
        modes = 1.2 * nodes[:, 1] * layout.step[:, 1] / h * typical_cosine(problem)
        samples = 18 * np.minimum(h, 24) / h
        places = np.maximum(2, 2.5 * height / h) if problem.cell_means else 1
        per_ring = samples * (rings * (6 * places + 0.06 * modes) + modes) + 12 * (modes + columns)
        return np.asarray(lines * (per_ring + 10_000) + 500_000)

    def __init__(self, layout: Layout, order: int, chosen: Flags) -> None:
        # A whole ring must be a whole number of steps, and a good length for the FFT.
        low, high, step = layout.low.copy(), layout.high.copy(), layout.step.copy()
        self.whole = high[:, 1] - low[:, 1] >= 360
        for group in np.flatnonzero(self.whole & chosen):
            count = scipy.fft.next_fast_len(math.ceil(360 / step[group, 1]), real=True)
            low[group, 1], high[group, 1], step[group, 1] = -180.0, 180.0, 360 / count
        super().__init__(Layout(low, high, step), order, chosen)

    def add(self, state: Floats, points: Points) -> None:
        self.spread(state, points._replace(columns=points.columns[::-1]), np.array([0.0, 360.0]))

    def serves(self, problem: Problem) -> bool:
        needed = self.layout_for(problem, self.order)
        needed.low[self.whole, 1], needed.high[self.whole, 1] = -180.0, 180.0
        return self.covers(needed)

    def convolve(
        self, state: Floats, problem: Problem, group: int, band: slice, out: Floats
    ) -> None:
        rings = _Rings(self, problem, group)
        latitudes = np.radians(problem.grid.centres(1)[band])
        nodes = self.nodes(state, group)
        near = rings.in_reach(latitudes, len(nodes))
        if not nodes[near].any():
            return
        spectra = rings.transform(nodes[near], rings.modes(latitudes))

        sums = np.zeros((len(latitudes), spectra.shape[1]), np.complex128)
        for begin in range(0, len(latitudes), rings.block):
            block = slice(begin, begin + rings.block)
            rows = rings.in_reach(latitudes[block], len(nodes))
            if rows.start < rows.stop:
                source = spectra[rows.start - near.start : rows.stop - near.start]
                result = rings.convolve(latitudes[block], rows, source)
                sums[block, : result.shape[1]] = result

        values = rings.at_cells(sums)
        ripples = _RIPPLES * problem.tolerance * np.abs(sums).sum(axis=1, keepdims=True)
        values[values < ripples * rings.scale] = 0.0
        out[:, band] += values.T


@jit()
def _add_waves(mixed: Floats, turns: Floats, shares: Floats, sums: Floats) -> None:
    """Add each sample of the kernel along a ring, which turns so many degrees from one mode to the
    next. A mode has two numbers."""
    wave = np.empty(sums.shape[1])
    for sample in range(len(turns)):
        for k in range(len(wave)):
            wave[k] = shares[sample] * sine_of_degrees(90 - turns[sample] * (k >> 1))
        for ring in range(len(sums)):
            for k in range(len(wave)):
                sums[ring, k] += mixed[ring, sample, k] * wave[k]


class _Rings:
    """This convolves one group's lattice with its kernel, ring by ring. Angles are in radians."""

    def __init__(self, lattice: SphereLattice, problem: Problem, group: int) -> None:
        self.problem, self.order = problem, lattice.order
        self.taps = sharpening_taps(self.order)
        self.h = math.radians(problem.bandwidth[group, 1])
        self.reach = problem.reach * self.h
        self.lat_step, self.lon_step = np.radians(lattice.layout.step[group])
        before = self.order // 2 - 1
        self.first_lat = math.radians(lattice.layout.low[group, 0]) - before * self.lat_step

        # The period, in steps, and the first cell's centre, as a share of it from node 0.
        grid, west = problem.grid, lattice.layout.low[group, 1]
        degrees = lattice.layout.step[group, 1]
        self.length = round(360 / degrees)
        if not lattice.whole[group]:
            nodes = int(lattice.intervals[group, 1]) + self.order
            self.length = scipy.fft.next_fast_len(nodes, real=True)
        self.period = self.length * self.lon_step
        self.first_cell = ((grid.centres(0)[0] - west) / degrees + before) / self.length
        self.cell = grid.cell[0] / degrees / self.length
        self.scale = math.exp(-problem.smoothing.log_mass[group]) / self.period

        # Where to take the kernel across an output ring, and each place's share of the mean.
        height = math.radians(grid.cell[1])
        self.offsets, self.shares = np.zeros(1), np.ones(1)
        if problem.cell_means:
            smooth = min(self.h, 0.5)
            panels = math.ceil(height / (PANEL * smooth))
            count = max(2, nodes_for_gaussian(height / panels / smooth, problem.tolerance))
            places, shares = gauss_legendre(count)
            self.offsets = ((np.arange(panels)[:, None] + places).ravel() / panels - 0.5) * height
            self.shares = np.tile(shares, panels)
        self.block = int(np.clip(min(self.reach, 0.3) / height, 1, 32))

    def in_reach(self, latitudes: Floats, rows: int) -> slice:
        reach = self.reach + self.offsets[-1]
        first = math.floor((latitudes[0] - reach - self.first_lat) / self.lat_step)
        last = math.ceil((latitudes[-1] + reach - self.first_lat) / self.lat_step) + 1
        return slice(min(max(first, 0), rows), min(max(last, 0), rows))

    def bandlimit(self, latitudes: Floats) -> float:
        """Return the highest frequency in longitude, per radian, that these output rings hold."""
        south, north = latitudes[0] + self.offsets[0], latitudes[-1] + self.offsets[-1]
        cosine = widest_cosine(south, north)
        reached = widest_cosine(south - self.reach, north + self.reach)
        return _cut_at(self.problem) * math.sqrt(cosine * reached) / self.h + 10

    def modes(self, latitudes: Floats) -> int:
        return math.ceil(self.bandlimit(latitudes) * self.period / (2 * np.pi)) + 1

    def transform(self, nodes: Floats, modes: int) -> Spectra:
        """Return each lattice ring's first modes. Nodes are points, so their spectrum repeats."""
        length = self.length
        rings = np.zeros((len(nodes), length))
        for start in range(0, nodes.shape[1], length):
            lap = nodes[:, start : start + length]
            rings[:, : lap.shape[1]] += lap
        half = scipy.fft.rfft(rings, overwrite_x=True)
        if modes <= half.shape[1]:
            return np.asarray(half[:, :modes])
        mode = np.arange(modes) % length
        spectra = half.take(np.minimum(mode, length - mode), axis=1)
        spectra.imag *= np.where(mode > length // 2, -1.0, 1.0)
        return np.asarray(spectra)

    def convolve(self, latitudes: Floats, rows: slice, spectra: Spectra) -> Spectra:
        """Return the output rings' spectra. The kernel's comes from the trapezoid rule, which is
        exact for a band-limited function and needs only some twenty samples along a ring."""
        half = math.ceil(self.bandlimit(latitudes))
        furthest = np.abs(latitudes).max() + self.offsets[-1]
        sideways = longitude_reach(_cut_at(self.problem) * self.h, furthest)
        samples = np.arange(min(half, math.ceil(sideways / np.pi * half)) + 1)
        shares = np.where((samples == 0) | (samples == half), 1.0, 2.0) * (np.pi / half)
        longitudes: Floats = np.multiply(samples, np.pi / half)
        modes = min(self.modes(latitudes), spectra.shape[1])
        source = spectra[:, :modes].view(np.float64)

        spare = len(self.taps) // 2
        sources = self.first_lat + np.arange(rows.start - spare, rows.stop + spare) * self.lat_step
        chunk = max(1, _KERNEL_VALUES // (len(latitudes) * max(len(sources), modes)))
        sums = np.zeros((len(latitudes), 2 * modes))
        for begin in range(0, len(samples), chunk):
            batch = slice(begin, begin + chunk)
            kernel = self._kernel(latitudes, longitudes[batch], sources)
            mixed = sharpen(kernel.reshape(-1, len(sources)), self.taps) @ source
            turns = longitudes[batch] * math.degrees(2 * np.pi / self.period)
            _add_waves(mixed.reshape(len(latitudes), len(turns), -1), turns, shares[batch], sums)
        return sums.view(np.complex128)

    def _kernel(self, latitudes: Floats, longitudes: Floats, sources: Floats) -> Floats:
        """Return the kernel per output ring, difference in longitude and lattice ring."""
        areas = self.shares * np.cos(latitudes[:, None] + self.offsets)
        areas /= areas.sum(axis=1, keepdims=True)
        across = np.sin(longitudes / 2)[:, None] ** 2
        kernel = np.zeros((len(latitudes), len(longitudes), len(sources)))
        for offset, area in zip(self.offsets, areas.T, strict=True):
            ring = (latitudes + offset)[:, None, None]
            angle = across * (np.cos(ring) * np.cos(sources))
            angle += np.sin((ring - sources) / 2) ** 2
            np.arcsin(np.sqrt(np.clip(angle, 0, 1, out=angle), out=angle), out=angle)
            values = np.exp(np.maximum(angle * angle * (-2 / self.h**2), -200.0))
            kernel += area[:, None, None] * values
        return kernel

    def at_cells(self, sums: Spectra) -> Floats:
        mode = np.arange(sums.shape[1])
        gain = sharpening_gain(self.order, mode * (2 * np.pi / self.length)) * self.scale
        if self.problem.cell_means:
            gain *= np.sinc(mode * self.cell)
        return series_at(sums, gain, self.first_cell, self.cell, self.problem.grid.size[0])
