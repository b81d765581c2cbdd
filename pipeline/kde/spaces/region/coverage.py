"""Give each of many places its coverage: the share of a kernel there that lies inside the region.

Two tables spare most places the integral, and are filled only where places fall. A coarse one marks
where no edge is in reach, and a fine one is interpolated. Threads may fill them at once, since they
would write the same numbers.
"""

import math
import threading
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.bicubic import bicubic
from pipeline.kde.core.points import Points, read_only
from pipeline.kde.spaces.great_circles import widest_cosine
from pipeline.kde.spaces.region.kernel_mass import LEAST_MASS, KernelMass, mass_at
from pipeline.kde.spaces.region.polygon import BLOCK, Region, cell_number, folded
from pipeline.kde.spaces.smoothing import Smoothing

FINEST_TOLERANCE = 1e-7
ROW_COST = 100  # Nanoseconds, while the tables are being filled.
_MOST_NODES = 1 << 25  # In the fine tables of all kernels. Only those that are filled take memory.
_MOST_COARSE_SIDE = 512


class _Table(NamedTuple):
    values: Floats  # 0 until a value is needed.
    low: Floats
    step: Floats


@dataclass(frozen=True)
class Coverage:
    """A coverage serves any smoothing, and remembers what it has worked out for each."""

    region: Region
    tolerance: float
    places: int  # About how many each kernel will be asked for.
    kernels: int  # About how many different ones there will be.
    _known: dict[bytes, tuple[KernelMass, _Table, _Table, float]] = field(
        default_factory=dict, compare=False, repr=False
    )

    _preparing: threading.Lock = field(default_factory=threading.Lock, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Coverage, (self.region, self.tolerance, self.places, self.kernels)

    def at(self, points: Points, smoothing: Smoothing) -> Floats:
        shares = np.empty(points.starts[-1])
        for group, rows in points.runs():
            key = smoothing.root[group].tobytes()
            with self._preparing:
                if key not in self._known:
                    self._known[key] = self._prepare(smoothing.of(np.array([group])))
            x, y = (read_only(column[rows]) for column in points.columns)
            _look_up(x, y, *self._known[key], shares[rows])
        return shares

    def corrected(self, points: Points, smoothing: Smoothing) -> Points:
        """Divide each row's weight by its coverage (Diggle, 1985)."""
        weights = 1.0 if points.weights is None else points.weights
        return points.with_weights(weights / self.at(points, smoothing))

    def _prepare(self, smoothing: Smoothing) -> tuple[KernelMass, _Table, _Table, float]:
        """Return the integral's parts, both tables, and a coarse cell's radius in bandwidths."""
        region, kernel, h = self.region, smoothing.kernel, smoothing.narrowest[0]
        tolerance, (low, high) = max(self.tolerance, FINEST_TOLERANCE), np.transpose(region.bounds)
        side = min(math.isqrt(self.places) // 8 + 1, _MOST_COARSE_SIDE)
        cell = (high - low) / side
        unknown = np.pad(np.zeros((side, side)), 1, constant_values=np.nan)
        coarse = _Table(unknown, low - cell, cell)

        step = h * kernel.deviation * min(3 * tolerance**0.25, 0.5)
        if region.geographic:
            cosine = widest_cosine(*np.radians(region.bounds[1] + 3 * step[1] * np.array([-1, 1])))
            step = np.minimum(step / [cosine, 1], 30 * tolerance**0.25)
        size = np.ceil((high - low) / step) + 4
        # Cubics cannot follow a kernel with a corner, or reach the finest tolerances with any edge.
        smooth = kernel.is_gaussian or not (
            kernel.profile.has_sharp_edge or kernel.profile.has_cusp or tolerance < 1e-5
        )
        pays = smooth and size.prod() <= min(2 * self.places, _MOST_NODES / self.kernels)
        fine = _Table(np.zeros(size.astype(int) * pays), low - 1.5 * step, step)
        radius = float(np.hypot(*(coarse.step / h)) / 2)
        return KernelMass.of(region, smoothing, tolerance), coarse, fine, radius


@jit()
def _fill(shape: KernelMass, table: _Table, i: int, j: int) -> None:
    """Work out the 16 nodes from (i, j) on."""
    for a in range(i, i + 4):
        for b in range(j, j + 4):
            if table.values[a, b] == 0:
                x, y = table.low[0] + a * table.step[0], table.low[1] + b * table.step[1]
                table.values[a, b] = mass_at(shape, x, y, 0.0)


@jit()
def _look_up(
    xs: Floats,
    ys: Floats,
    shape: KernelMass,
    coarse: _Table,
    fine: _Table,
    radius: float,
    shares: Floats,
) -> None:
    west, period, side = shape.corner[0], 360.0 if shape.arc else 0.0, len(coarse.values)
    left, bottom, width, height = coarse.low[0], coarse.low[1], coarse.step[0], coarse.step[1]
    known, cells = coarse.values.reshape(-1), np.empty(BLOCK, np.uint32)
    near = np.empty(BLOCK, np.uint64)
    for first in range(0, len(xs), BLOCK):
        count, near_count = min(BLOCK, len(xs) - first), 0
        for k in range(count):
            i = (folded(xs[np.uint64(first + k)], west, period) - left) * (1 / width)
            cells[k] = cell_number(i, (ys[np.uint64(first + k)] - bottom) * (1 / height), side)
        for k in range(count):
            if known[cells[k]] == 0:
                i, j = divmod(int(cells[k]), side)
                x, y = left + (i + 0.5) * width, bottom + (j + 0.5) * height
                known[cells[k]] = mass_at(shape, x, y, radius)
        for k in range(count):  # A cell is NaN if an edge is near.
            shares[np.uint64(first + k)], near[np.uint64(near_count)] = known[cells[k]], first + k
            near_count += not known[cells[k]] > 0
        _interpolate(xs, ys, near[:near_count], shape, fine, shares)


@jit()
def _interpolate(
    xs: Floats,
    ys: Floats,
    rows: NDArray[np.uint64],
    shape: KernelMass,
    fine: _Table,
    shares: Floats,
) -> None:
    west, period, (lines, length) = shape.corner[0], 360.0 if shape.arc else 0.0, fine.values.shape
    left, bottom, per_across, per_up = fine.low[0], fine.low[1], 1 / fine.step[0], 1 / fine.step[1]
    nodes = fine.values.reshape(-1)
    for row in rows:
        x, y = folded(xs[row], west, period), ys[row]
        u, v = (x - left) * per_across - 1, (y - bottom) * per_up - 1
        if not ((u >= 0) & (u < lines - 3) & (v >= 0) & (v < length - 3)):
            shares[row] = mass_at(shape, x, y, 0.0)
            continue
        i, j = int(u), int(v)
        empty = False
        for a in range(4):
            for b in range(4):
                empty |= nodes[np.uint64((i + a) * length + j + b)] == 0
        if empty:
            _fill(shape, fine, i, j)
        shares[row] = max(bicubic(nodes, i * length + j, length, u - i, v - j), LEAST_MASS)
