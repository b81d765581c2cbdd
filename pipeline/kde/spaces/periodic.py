"""Some columns of a flat space may be circular, such as a bearing or the hour of the day.

A kernel there is the wrapped one (Mardia and Jupp, 2000, section 3.5.7): the sum over a row's
images, which lie whole periods apart. Statistics are of the circle cut opposite its mean direction,
so they do not depend on where zero lies.
"""

from dataclasses import dataclass

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.compiled.elementary import cosine_of_degrees, sine_of_degrees
from pipeline.kde.compiled.jit import jit
from pipeline.kde.core.points import Points
from pipeline.kde.spaces.space import Bounds, Locate, Space, as_bounds


@dataclass(frozen=True)
class Periodic(Space):
    ends: tuple[tuple[float, float] | None, ...]  # Of each column's period. None is a straight one.

    def period(self, axis: int) -> float:
        low, high = self.ends[axis] or (0.0, 0.0)
        return high - low

    def wrapped(self, axis: int, coordinates: Floats) -> Floats:
        if (ends := self.ends[axis]) is None:
            return coordinates
        low, high = ends
        if not (outside := (coordinates < low) | (coordinates >= high)).any():
            return coordinates
        folded = low + (coordinates[outside] - low) % (high - low)
        coordinates = coordinates.copy()
        coordinates[outside] = np.where(folded < high, folded, low)  # It may round up to the end.
        return coordinates

    def locating(self, groups: int, for_spread: bool = True) -> Locate | None:
        return LocateOnCircles(self, groups) if for_spread else None

    def clipped(self, bounds: Bounds) -> Bounds:
        """An automatic grid covers the whole of each period."""
        return tuple(ends or pair for ends, pair in zip(self.ends, bounds, strict=True))

    def padded(self, low: Floats, high: Floats, margin: Floats) -> Bounds:
        return self.clipped(as_bounds(low - margin, high + margin))

    def aligned(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
        low, high = np.transpose(self.clipped(as_bounds(lows.min(axis=0), highs.max(axis=0))))
        return low[None], high[None]

    def upper_limit(self, axis: int, low: float) -> float:
        return (self.ends[axis] or (low, np.inf))[1]

    def support(self, limits: Bounds) -> Bounds:
        return self.clipped(limits)


@jit(reorder=True)
def _add_harmonics(
    values: Floats, weights: Floats | None, starts: Ints, middle: float, period: float, sums: Floats
) -> None:
    """Add each group's weighted cosines and sines of the angle, and then of twice the angle."""
    for group in range(len(starts) - 1):
        x = y = double_x = double_y = 0.0
        for row in range(np.uint64(starts[group]), np.uint64(starts[group + 1])):
            weight = 1.0 if weights is None else weights[row]
            angle = (values[row] - middle) * (360 / period)
            cosine, sine = cosine_of_degrees(angle), sine_of_degrees(angle)
            x += weight * cosine
            y += weight * sine
            double_x += weight * (cosine * cosine - sine * sine)
            double_y += weight * 2 * cosine * sine
        for k, total in enumerate((x, y, double_x, double_y)):
            sums[group, k] += total


class LocateOnCircles(Locate):
    """Its state has four sums for each column, which stay 0 for a straight one."""

    def __init__(self, space: Periodic, groups: int) -> None:
        self.groups, self.periods = groups, space.periods(len(space.ends))
        self.middles = np.array([sum(ends or (0, 0)) / 2 for ends in space.ends])
        self.size = 4 * groups * len(self.periods)

    def start(self) -> Floats:
        return np.zeros((self.groups, 4 * len(self.periods)))

    def add(self, state: Floats, points: Points) -> None:
        for axis in np.flatnonzero(self.periods).tolist():
            sums, column = np.zeros((self.groups, 4)), points.columns[axis]
            middle, period = self.middles[axis], self.periods[axis]
            _add_harmonics(column, points.weights, points.starts, middle, period, sums)
            state[:, 4 * axis : 4 * axis + 4] += sums

    def merge(self, first: Floats, second: Floats) -> Floats:
        return first + second

    def merge_entries(self, groups: Ints, entries: Floats) -> Floats:
        np.add.at(state := self.start(), groups, entries)
        return state

    def centres(self, state: Floats, weight: Floats) -> Floats:
        """Rows that balance round the circle have no mean, and are cut between their two modes."""
        x, y, double_x, double_y = state.reshape(self.groups, -1, 4).transpose(2, 0, 1)
        between_modes = np.arctan2(-double_y, -double_x) / 2
        angle = np.where(np.hypot(x, y) > 1e-9 * weight[:, None], np.arctan2(y, x), between_modes)
        # The nudge keeps rows that lie just opposite on one side, whichever way the sums rounded.
        return np.asarray(self.middles + self.periods * (angle / (2 * np.pi) + 1e-9))

    def frame(self, centres: Floats) -> "Unwrapped":
        return Unwrapped(centres, self.periods)

    def frame_error(self, centres: Floats, state: Floats, weight: Floats) -> Floats:
        turns = (centres - self.centres(state, weight)) / np.where(self.periods, self.periods, 1)
        return np.asarray(2 * np.pi * np.abs(turns - np.round(turns)).max(axis=1))


@dataclass(frozen=True)
class Unwrapped:
    """Show each circular value within half a period of its group's centre."""

    centres: Floats
    periods: Floats

    def __call__(self, points: Points) -> Points:
        columns = list(points.columns)
        for axis in np.flatnonzero(self.periods).tolist():
            period, centres = self.periods[axis], points.per_row(self.centres[:, axis])
            columns[axis] = columns[axis] + period * np.rint((centres - columns[axis]) / period)
        return points.with_columns(columns)
