"""A row has images at hard limits (Schuster, 1985) or round a circle.

Between two limits a point has images without end, as between two mirrors. Near a corner its images
have images.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pipeline.errors import ConfigError
from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.core.points import Points

MAX_IMAGES = 10_000  # Of one point.


@dataclass(frozen=True)
class Images:
    """Arrays are per group and axis. A limit is infinite where there is none."""

    low: Floats
    high: Floats
    reach: Floats  # An image further than this outside the limits is left out.
    periodic: Sequence[bool]  # Per axis: whether images are shifted, and not mirrored.

    def __post_init__(self) -> None:
        if self.most_images > MAX_IMAGES:
            raise ConfigError(
                f"The limits would give a row up to {self.most_images:.3g} images; the limit is "
                f"{MAX_IMAGES:,}. Use a bandwidth that is small beside the support or the period, "
                "or give fewer columns limits."
            )

    @cached_property
    def _laps(self) -> Floats:
        """Return, for each axis, how many images lie on each side."""
        return np.floor(np.fmax(self.reach / (self.high - self.low), 0)).max(axis=0) + 1

    @cached_property
    def most_images(self) -> float:
        """Return how many images a point can have, counting the point itself."""
        sides = np.isfinite(self.low).any(axis=0) * 1 + np.isfinite(self.high).any(axis=0)
        return float(math.prod((1 + sides * self._laps).tolist()))

    def extent(self, low: Floats, high: Floats, reach: Floats) -> tuple[Floats, Floats]:
        """Return where rows between `low` and `high` lie, with their images within `reach`."""
        with np.errstate(invalid="ignore"):
            near_low, near_high = low - self.low < reach, self.high - high < reach
        below = np.where(self.periodic, near_high, near_low)
        above = np.where(self.periodic, near_low, near_high)
        return np.where(below, self.low - reach, low), np.where(above, self.high + reach, high)

    def of(
        self, points: Points, rows: Ints | None = None, first_axis: int = 0
    ) -> Iterator[tuple[Points, Ints]]:
        """Yield batches of images, each with the rows that they are images of."""
        for axis in range(first_axis, len(points.columns)):
            for moved, near in self._along(points, axis):
                (taken,) = near.nonzero()
                if len(taken):
                    columns = [*points.columns[:axis], moved, *points.columns[axis + 1 :]]
                    image = points.with_columns(columns).take(taken)
                    sources = taken if rows is None else rows[taken]
                    yield image, sources
                    yield from self.of(image, sources, axis + 1)

    def _along(self, points: Points, axis: int) -> Iterator[tuple[Floats, Flags]]:
        low, high, reach = self.low[:, axis], self.high[:, axis], self.reach[:, axis]
        x = points.columns[axis]
        for near, far, outward in ((low, high, -1.0), (high, low, 1.0)):
            for lap in range(int(self._laps[axis]) if np.isfinite(near).any() else 0):
                shifted = lap % 2 or self.periodic[axis]  # Two reflections make a shift.
                with np.errstate(invalid="ignore"):
                    offset = x - points.per_row(far) if shifted else points.per_row(near) - x
                    beyond = offset * outward
                    if lap:
                        beyond += points.per_row(lap * (high - low))
                    image = points.per_row(near) + outward * beyond
                yield image, beyond < points.per_row(reach)


def fold(values: Floats, low: Floats, high: Floats) -> Floats:
    """Return where each value lands after as many reflections as bring it between the limits."""
    width = high - low
    with np.errstate(invalid="ignore"):
        turned = np.where(values < low, 2 * low - values, values)
        turned = np.where(turned > high, 2 * high - turned, turned)
        lapped = high - np.abs((values - low) % (2 * width) - width)
        return np.where(turned < low, lapped, turned)
