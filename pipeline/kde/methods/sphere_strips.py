"""Centre values on the sphere, stamped a vector of cells wide and one ring after another.

Lengths are in degrees of arc.
"""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.elementary import (
    SHORT_ARC,
    arc_of_haversine,
    cosine_of_degrees,
    sine_of_degrees,
    squared_short_arc,
)
from pipeline.kde.jit import jit
from pipeline.kde.lanes import LANES, load, store
from pipeline.kde.methods.cells import (
    FlatCells,
    centres_between,
    flat_cells,
    padded_line,
    strips_start,
)
from pipeline.kde.methods.part import Stamp
from pipeline.kde.methods.sphere_nodes import half_width
from pipeline.kde.methods.strips import value_or_tip
from pipeline.kde.methods.tip import TipStamp, tip_polynomials, tip_radius
from pipeline.kde.model import Model
from pipeline.kde.points import Points

_SHORT = (
    math.degrees(2 * math.asin(math.sqrt(SHORT_ARC))) / 2
)  # No cell in the box is twice as far.


@cache
def _stamper(profile: int) -> Callable[..., None]:
    @jit(variant=profile)
    def stamp(
        lon: Floats,
        lat: Floats,
        weights: Floats | None,
        further: Floats | None,
        starts: Ints,
        slots: Ints,
        bandwidth: Floats,
        reaches: Floats,
        tips: Floats | None,
        cells: FlatCells,
        cosines: Floats,
        sums: Floats,
    ) -> None:
        """The axes of `cells` end with longitude and latitude. Strips run along a meridian, where
        a kernel's cells are all in one stretch."""
        origin, cell, size, marks = cells[0], cells[1], cells[2], cells[3][0]
        line, middle = padded_line(size[2]), origin[1] + cell[1] * size[1] / 2
        lons, lats, across = marks[1], marks[2], np.empty(size[1] + LANES)
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            h, reach = bandwidth[group, 1], reaches[group]
            per_h2 = 1 / math.radians(h) ** 2
            for row in range(starts[group], starts[group + 1]):
                radius = reach * h
                if further is not None:
                    if further[row] < 0:
                        continue
                    radius += further[row] * h
                weight, y = (1.0 if weights is None else weights[row]), lat[row]
                x = lon[row] - 360 * np.floor((lon[row] - middle) * (1 / 360) + 0.5)
                cosine, half = cosine_of_degrees(y), half_width(y, radius)
                first, count = centres_between(
                    y - radius, y + radius, origin[2], cell[2], size[2], marks, 2
                )
                # Round a pole, or on a coarse grid, one lap takes in every meridian.
                whole = half + cell[1] >= 180
                laps = int(abs(x - middle) + half > 180 - cell[1] and not whole)
                for lap in range(-laps, laps + 1) if count else range(0):
                    low, high = x + 360 * lap - half, x + 360 * lap + half
                    west, meridians = centres_between(
                        low, high, origin[1], cell[1], size[1], marks, 1
                    )
                    west, meridians = (0, size[1]) if whole else (west, meridians)
                    for k in range(0, meridians, LANES):
                        sine = sine_of_degrees((load(lons, west + k) - x) * 0.5)
                        store(across, k, sine * sine * cosine)
                    for strip in range(strips_start(first, count), first + count, LANES):
                        sine = sine_of_degrees((load(lats, strip) - y) * 0.5)
                        rings = load(cosines, strip)
                        base, at = sine * sine, (slots[group] * size[1] + west) * line + strip
                        for k in range(meridians):
                            haversine = rings * across[np.uint64(k)] + base
                            if radius < _SHORT:
                                arc2 = squared_short_arc(haversine)
                            else:
                                arc = arc_of_haversine(haversine)
                                arc2 = arc * arc
                            values = value_or_tip(profile, tips, group, reach, arc2 * per_h2)
                            store(sums, at, load(sums, at) + values * weight)
                            at += line

    return stamp


class SphereStrips(Stamp):
    padded = True

    def __init__(self, model: Model, chosen: Flags, softening: Floats | None = None) -> None:
        """With a `softening`, of the exponential's tip alone."""
        super().__init__(model, chosen)
        self.reaches, self.tips = np.full(len(chosen), model.reach), None
        if softening is not None:
            self.name, self.near_only = TipStamp.name, True
            self.reaches = tip_radius(softening, model.tolerance)
            self.tips = tip_polynomials(softening, model.tolerance)
        self.cells = flat_cells(model.marks, edges=False)
        self.cosines = np.cos(np.radians(self.cells[3][0, 2]))

    def stamp(self, state: Floats, points: Points) -> None:
        model = self.model
        _stamper(model.kernel.profile.index)(
            *points.columns,
            points.weights,
            self.further(points) if self.tips is None else None,
            points.starts,
            self.slots,
            model.bandwidth,
            self.reaches,
            self.tips,
            self.cells,
            self.cosines,
            state,
        )
