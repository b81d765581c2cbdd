"""A space tells the set-up code about periods, reach, cell volumes and the frame of statistics.

Compiled loops never ask a space anything. Each is written for one kind of distance.
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Protocol

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.core.points import Points
from pipeline.kde.core.reduction import Reduction

if TYPE_CHECKING:
    from pipeline.kde.spaces.grid import Grid
    from pipeline.kde.spaces.smoothing import Smoothing

Bounds = tuple[tuple[float, float], ...]  # The low and the high end of each axis.


def as_bounds(low: Floats, high: Floats) -> Bounds:
    return tuple(zip(low.tolist(), high.tolist(), strict=True))


class Frame(Protocol):
    """A frame shows each group in flat coordinates round its own centre."""

    @property
    def centres(self) -> Floats: ...

    def __call__(self, points: Points) -> Points: ...


class Locate(Reduction[Floats]):
    """Find where each group lies, in a space that has no natural origin."""

    @abstractmethod
    def merge_entries(self, groups: Ints, entries: Floats) -> Floats:
        """Merge rows of states, each of which belongs to one group, into a state."""

    @abstractmethod
    def centres(self, state: Floats, weight: Floats) -> Floats:
        """Return each group's mean direction."""

    @abstractmethod
    def frame(self, centres: Floats) -> Frame: ...

    @abstractmethod
    def frame_error(self, centres: Floats, state: Floats, weight: Floats) -> Floats:
        """Return the share by which a frame round these centres may misstate each spread."""


@dataclass(frozen=True)
class Space:
    """The base is flat space with straight axes. Other spaces override what differs from it."""

    geographic: ClassVar[bool] = False  # Whether the axes are longitude and latitude.
    is_map: ClassVar[bool] = False  # Whether they are places, with a known unit of length.
    isotropic: ClassVar[bool] = False  # Whether all axes share one bandwidth, which is a length.
    length_per_unit: ClassVar[float] = 1.0  # That length, for one unit of a coordinate.
    spread_columns: ClassVar[slice] = slice(None)  # Those of a frame that a rule measures.
    extra_frame_columns: ClassVar[int] = 0  # How many a frame adds to the coordinates.

    @property
    def unit(self) -> str:
        """This names a map's unit of length, in which its bandwidths and areas are given."""
        return ""

    def from_kilometres(self, length: float) -> float:
        """Return a length in a map's own unit."""
        return length

    def period(self, axis: int) -> float:
        """Return after how far an axis comes round to its start, or 0 if it never does."""
        return 0.0

    def periods(self, axes: int) -> Floats:
        return np.array([self.period(axis) for axis in range(axes)])

    def wrapped(self, axis: int, coordinates: Floats) -> Floats:
        """Return coordinates within the one period in which they are published."""
        return coordinates

    def support(self, limits: Bounds) -> Bounds:
        """Return the ends past which each column's rows have images, given the user's limits."""
        return limits

    def locating(self, groups: int, for_spread: bool = True) -> Locate | None:
        """Return the reduction that leads to a frame, or None if the statistics need no frame.

        Unless it is `for_spread`, only the rows' extent is wanted.
        """
        return None

    def extent(self, low: Floats, high: Floats, located: Floats | None) -> tuple[Floats, Floats]:
        """Return where each group lies, given the extremes of its coordinates."""
        return low, high

    def aligned(self, lows: Floats, highs: Floats) -> tuple[Floats, Floats]:
        """Move boxes by whole periods, so that the box round them all is as small as can be."""
        return lows, highs

    def reach_along_axes(self, radii: list[Floats], place: list[Floats]) -> list[Floats]:
        """Return how far each coordinate can change within a kernel's radius of a place."""
        return radii

    def log_kernel_mass(self, smoothing: "Smoothing") -> Floats:
        """Return, per group, the log of the kernel's integral when its peak is 1."""
        slanted = smoothing.correlation is not None
        scales = np.diagonal(smoothing.root, axis1=1, axis2=2) if slanted else smoothing.h
        return smoothing.kernel.log_mass + np.log(scales).sum(axis=1)

    def padded(self, low: Floats, high: Floats, margin: Floats) -> Bounds:
        """Return bounds that lie a margin outside a box."""
        return as_bounds(low - margin, high + margin)

    def clipped(self, bounds: Bounds) -> Bounds:
        """Return the part of the bounds that lies within the space."""
        return bounds

    def upper_limit(self, axis: int, low: float) -> float:
        """Return how far a grid that starts at `low` may go."""
        return math.inf

    def cell_of_width(self, width: Floats, bounds: Bounds, at_middle: bool = False) -> Floats:
        """Return the cell, in coordinates, that is nowhere in the bounds wider than `width`.

        With `at_middle`, it has that width in the middle of the bounds instead.
        """
        return width

    def smooth_cell(self, bounds: Bounds, cells: int) -> Floats:
        """Return the width at which about so many cells cover the bounds."""
        return np.diff(bounds)[:, 0] / cells ** (1 / len(bounds))

    def neat_cell(self, width: Floats, bounds: Bounds, groups: int) -> Floats:
        """Return the cell that an automatic grid aims for, given the widest that it may be."""
        return width

    def cell_volumes(self, grid: "Grid") -> Floats:
        """Return the volume of a cell, for each place along the grid's last axis."""
        return np.broadcast_to(math.prod(grid.cell.tolist()), grid.size[-1])

    def cell_lengths(self, grid: "Grid") -> Floats:
        """Return the sides of a cell in the middle of the grid, in the space's unit of length."""
        return grid.cell


FLAT = Space()
