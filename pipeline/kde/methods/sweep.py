"""Centre values of the kernels (1 - r^2)^p, at a cost that grows with their height and not their
area.

Along one line of the grid a point adds a polynomial over an interval. So its coefficients are added
at one end and taken away at the other, and a running sum gives each cell's polynomial. To keep the
powers small, a line is cut into blocks one kernel wide, each with its own origin and with room for
the intervals that start in it to end.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.arrays import Floats, Ints
from pipeline.kde.jit import jit
from pipeline.kde.methods.cells import FlatCells, flat_cells
from pipeline.kde.methods.part import Stamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points, order_by_label
from pipeline.kde.profiles import Profile
from pipeline.kde.simd import add_row, polynomials_at

_LANES = 8  # Seven coefficients, then the weight of the points whose intervals are open.
_MAX_POWER = 3
_NOISE = 1e-13  # What rounding may leave of a weight that was added and taken away.


@cache
def power_of(profile: Profile) -> int | None:
    """p, if the profile is (1 - r^2)^p on the unit ball."""
    r2 = np.linspace(0, 0.9, 7)
    matches = (
        p for p in range(_MAX_POWER + 1) if np.allclose(profile.shape(r2), (1 - r2) ** p, 1e-14, 0)
    )
    return next(matches, None) if profile.support == 1 else None


def can_sweep(model: Model) -> bool:
    grid, kernel = model.grid, model.kernel
    plain = not (grid.sphere or model.cell_means) and model.smoothing.correlation is None
    plain = plain and model.marks.even
    if (
        not plain
        or power_of(kernel.profile) is None
        or kernel.metric != "euclidean"
        or kernel.dimensions > 2
    ):
        return False
    # The centres must be evenly spaced, which far from 0 they are not. A block must be neither
    # many bandwidths long, for the sake of the powers, nor many lines long, for the memory.
    h, length = model.bandwidth, grid.high - grid.low
    even = np.spacing(np.abs(grid.bounds).max(axis=1)) < 1e-10 * h
    fitting = (h[:, -1] >= 2 * grid.cell[-1]).all() and (h < 4 * length).all()
    return bool(model.tolerance and even.all() and fitting)


def _term(power: int, j: int) -> tuple[tuple[float, ...], ...]:
    """In (s - (t + q)^2)^p, the factor of s^(p - j): by power of q, highest first, then of t."""
    if j < 0:
        return ((0.0,) * _LANES,)
    sign = (-1) ** j * math.comb(power, j)
    table = np.zeros((2 * j + 1, _LANES))
    table[:, : 2 * j + 1] = np.diag([sign * math.comb(2 * j, k) for k in range(2 * j + 1)])
    table[-1, -1] = j == power
    return tuple(map(tuple, table.tolist()))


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
def _sweeper(power: int, edge: float) -> Callable[..., None]:
    cubic, square, linear, constant = (_term(power, power - k) for k in range(_MAX_POWER, -1, -1))

    @jit(variant=power)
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
        cell, size, marks = cells[1], cells[2], cells[3][0]
        running, opens, closes = (
            np.empty(_LANES),
            np.empty(len(z), np.int64),
            np.empty(len(z), np.int64),
        )
        for group in range(len(starts) - 1):
            begin, end = starts[group], starts[group + 1]
            if slots[group] < 0 or begin == end:
                continue
            y_step, step = cell[1] / bandwidth[group, 0], cell[2] / bandwidth[group, -1]
            tall, wide = math.ceil(1 / y_step) if size[1] > 1 else 0, math.ceil(1 / step) + 1
            block = 2 * wide
            blocks = (size[2] + block) // block + 1

            # By nearest line, so that the points in reach of any line are consecutive.
            labels = np.empty(end - begin, np.int64)
            for i in range(end - begin):
                up, along = (
                    (y[begin + i] - marks[1, 0]) / cell[1],
                    (z[begin + i] - marks[2, 0]) / cell[2],
                )
                near = (
                    -wide < along < size[2] + wide - 1
                    and up * y_step > -1
                    and (up - size[1] + 1) * y_step < 1
                )
                labels[i] = int(min(max(up + 0.5, 0.0), size[1] - 1.0)) if near else -1
            order, line_starts = order_by_label(labels, size[1])
            heights, places, shares = (
                np.empty(len(order)),
                np.empty(len(order)),
                np.ones(len(order)),
            )
            bases = np.empty(len(order), np.int64)
            for i, row in enumerate(order):
                along = (z[begin + row] - marks[2, 0]) / cell[2] + wide
                own = int(along / block)
                heights[i], places[i], bases[i] = (
                    y[begin + row],
                    along - own * block + wide,
                    own * 2 * block,
                )
                if weights is not None:
                    shares[i] = weights[begin + row]

            ends, per_h = np.zeros((blocks * 2 * block + 1) * _LANES), 1 / bandwidth[group, 0]
            for line in range(size[1]):
                first, last = (
                    line_starts[max(line - tall, 0)],
                    line_starts[min(line + tall + 1, size[1])],
                )
                centre, lowest, highest = marks[1, line], blocks * 2 * block, -1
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

    def add(self, state: Floats, points: Points) -> None:
        self.stamp(state, points)  # It puts the rows in order itself.

    def stamp(self, state: Floats, points: Points) -> None:
        model, profile = self.model, self.model.kernel.profile
        bandwidth = model.bandwidth
        if len(points.columns) == 1:  # One line, with every point on it.
            points = points.with_columns([np.zeros(points.starts[-1]), *points.columns])
            bandwidth = np.column_stack([np.ones(len(bandwidth)), bandwidth])
        _sweeper(power_of(profile), profile.edge)(
            *points.columns,
            points.weights,
            points.starts,
            self.slots,
            bandwidth,
            flat_cells(model.marks, edges=False),
            state,
        )
