"""Centre values, in two columns, of a kernel that is a cubic in r^2. The cost grows with its
height and not its area.

Along one line of the grid a point adds a polynomial over an interval. So its coefficients are added
at one end and taken away at the other, and a running sum gives each cell's polynomial. To keep the
powers small, a line is cut into blocks one kernel wide, each with its own origin and with room for
the intervals that start in it to end.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.simd import add_row, polynomials_at
from pipeline.kde.core.points import Points, order_by_label
from pipeline.kde.kernels.profiles import Profile
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import FlatCells, flat_cells
from pipeline.kde.summation.shared.method import Stamp

_LANES = 8  # Seven coefficients, then the weight of the points whose intervals are open.
_MAX_POWER = 3
_NOISE = 1e-13  # What rounding may leave of a weight that was added and taken away.


@lru_cache
def cubic_of(profile: Profile, most: float = 1.0) -> tuple[tuple[float, ...], float]:
    """The profile as a cubic in 1 - r^2 up to `most`, lowest power first, and that cubic's
    error."""
    if profile.support != 1:
        return (0.0,) * (_MAX_POWER + 1), math.inf
    series = np.polynomial.Chebyshev.interpolate(
        lambda s: profile.shape(1 - s), _MAX_POWER, [0, most]
    )
    cubic: Floats = series.convert(kind=np.polynomial.Polynomial).coef.astype(np.float64).round(12)
    s = np.linspace(0, most, 65)
    error = np.abs(np.polyval(cubic[::-1], s) - profile.shape(1 - s)).max()
    return tuple(np.pad(cubic, (0, _MAX_POWER + 1 - len(cubic))).tolist()), float(error)


def can_sweep(problem: Problem) -> Flags:
    """Per group, given a cubic. A block must be neither many bandwidths long, for the sake of the
    powers, nor many lines long, for the memory."""
    grid, kernel, h = problem.grid, problem.kernel, problem.bandwidth
    upright = kernel.metric == "euclidean" and problem.smoothing.correlation is None
    if problem.cell_means or not upright or kernel.dimensions != 2:
        return np.zeros(len(h), bool)
    fitting = (h[:, 1] >= 2 * grid.cell[1]) & (h < 4 * (grid.high - grid.low)).all(axis=1)
    return problem.repeats & fitting


def _factor(cubic: tuple[float, ...], k: int) -> tuple[tuple[float, ...], ...]:
    """In the cubic of s - (t + q)^2, the factor of s^k: by power of q, highest first, then of t."""
    table = np.zeros((2 * _MAX_POWER + 1, _LANES))
    for j, coefficient in enumerate(cubic[k:]):
        for power in range(2 * j + 1):
            term = (-1) ** j * math.comb(j + k, j) * math.comb(2 * j, power)
            table[-1 - (2 * j - power), power] += coefficient * term
    table[-1, -1] = k == 0
    used = np.flatnonzero(np.abs(table).sum(axis=1))
    return tuple(map(tuple, table[used[0] if len(used) else -1 :].tolist()))


@jit(inline=True)
def _run_through(
    ends: Floats, at: int, count: int, step: float, first: int, line: Floats, running: Floats
) -> None:
    """Add one block's values to the line, from cell `first`, and clear the block."""
    running[:] = 0.0
    most = 0.0
    for k in range(count):
        for lane in range(_LANES):
            running[lane] += ends[np.uint64(at + k * _LANES + lane)]
            ends[np.uint64(at + k * _LANES + lane)] = 0.0
        most = max(most, running[_LANES - 1])
        if 0 <= first + k < len(line) and running[_LANES - 1] > _NOISE * most:
            value = 0.0
            for lane in range(_LANES - 2, -1, -1):
                value = value * (k * step) + running[lane]
            line[first + k] += value


@cache
def _sweeper(shape: tuple[float, ...], edge: float) -> Callable[..., None]:
    constant, linear, square, cubic = (_factor(shape, k) for k in range(_MAX_POWER + 1))

    @jit(variant=abs(hash(shape)))
    def sweep(
        y: Floats,
        z: Floats,
        weights: Floats | None,
        starts: Ints,
        slots: Ints,
        bandwidth: Floats,
        cells: FlatCells,
        sums: Floats,
    ) -> None:
        """Lines run along z. Places are in cells from the first centre."""
        cell, size, coordinates = cells[1], cells[2], cells[3][0]
        running = np.empty(_LANES)
        opens = np.empty(len(z), np.int64)
        closes = np.empty(len(z), np.int64)
        for group in range(len(starts) - 1):
            begin, end = starts[group], starts[group + 1]
            if slots[group] < 0 or begin == end:
                continue
            y_step, step = cell[1] / bandwidth[group, 0], cell[2] / bandwidth[group, -1]
            tall, wide = math.ceil(1 / y_step), math.ceil(1 / step) + 1
            block = 2 * wide
            blocks = (size[2] + block) // block + 1

            # By nearest line, so that the points in reach of any line are consecutive.
            labels = np.empty(end - begin, np.int64)
            for i in range(end - begin):
                up = (y[begin + i] - coordinates[1, 0]) / cell[1]
                along = (z[begin + i] - coordinates[2, 0]) / cell[2]
                near = (
                    -wide < along < size[2] + wide - 1
                    and up * y_step > -1
                    and (up - size[1] + 1) * y_step < 1
                )
                labels[i] = int(min(max(up + 0.5, 0.0), size[1] - 1.0)) if near else -1
            order, line_starts = order_by_label(labels, size[1])
            heights = np.empty(len(order))
            places = np.empty(len(order))
            shares = np.ones(len(order))
            bases = np.empty(len(order), np.int64)
            for i, row in enumerate(order):
                along = (z[begin + row] - coordinates[2, 0]) / cell[2] + wide
                own = int(along / block)
                heights[i] = y[begin + row]
                places[i] = along - own * block + wide
                bases[i] = own * 2 * block
                if weights is not None:
                    shares[i] = weights[begin + row]

            ends, per_h = np.zeros((blocks * 2 * block + 1) * _LANES), 1 / bandwidth[group, 0]
            for line in range(size[1]):
                first = line_starts[max(line - tall, 0)]
                last = line_starts[min(line + tall + 1, size[1])]
                centre, lowest, highest = coordinates[1, line], blocks * 2 * block, -1
                for i in range(np.uint64(first), np.uint64(last)):
                    half = math.sqrt(max(edge - ((heights[i] - centre) * per_h) ** 2, 0.0)) * (
                        1 / step
                    )
                    opens[i] = bases[i] + int(np.floor(places[i] - half)) + 1
                    closes[i] = bases[i] + int(np.ceil(places[i] + half))
                    lowest, highest = min(lowest, bases[i]), max(highest, bases[i])
                for i in range(np.uint64(first), np.uint64(last)):
                    if opens[i] < closes[i]:
                        q = -places[i] * step
                        terms = (
                            polynomials_at(cubic, q),
                            polynomials_at(square, q),
                            polynomials_at(linear, q),
                            polynomials_at(constant, q),
                        )
                        coefficients = polynomials_at(
                            terms, 1 - ((heights[i] - centre) * per_h) ** 2
                        )
                        add_row(ends, opens[i] * _LANES, coefficients, shares[i])
                        add_row(ends, closes[i] * _LANES, coefficients, -shares[i])
                at = (slots[group] * size[1] + line) * size[2]
                for base in range(lowest, highest + 1, 2 * block):
                    _run_through(
                        ends,
                        base * _LANES,
                        2 * block,
                        step,
                        base // 2 - block,
                        sums[at : at + size[2]],
                        running,
                    )

    return sweep


class Sweep(Stamp):
    name = "polynomial sweep"
    long_batches = True

    def __init__(self, problem: Problem, chosen: Flags, cubic: tuple[float, ...]) -> None:
        super().__init__(problem, chosen)
        self.cells, self.cubic = flat_cells(problem.coordinates, edges=False), cubic

    def add(self, state: Floats, points: Points) -> None:
        self.stamp(state, points)  # It puts the rows in order itself.

    def stamp(self, state: Floats, points: Points) -> None:
        _sweeper(self.cubic, self.problem.kernel.profile.edge)(
            *points.columns,
            points.weights,
            points.starts,
            self.slots,
            self.problem.bandwidth,
            self.cells,
            state,
        )
