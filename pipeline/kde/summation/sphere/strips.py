"""Stamp centre values on the sphere, in strips one SIMD vector wide. Lengths are in degrees."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.compiled.elementary import (
    arc_terms,
    cosine_of_degrees,
    near_meridian,
    sine_of_degrees,
    squared_arc,
)
from pipeline.kde.compiled.jit import jit
from pipeline.kde.compiled.lanes import LANES, load, store
from pipeline.kde.core.points import Points
from pipeline.kde.summation.flat.strips import value_or_tip
from pipeline.kde.summation.problem import Problem
from pipeline.kde.summation.shared.cells import (
    FlatCells,
    centres_between,
    flat_cells,
    padded_line,
    strips_start,
)
from pipeline.kde.summation.shared.costs import cells_stamped, strips_cost, vector_cost
from pipeline.kde.summation.shared.method import Stamp
from pipeline.kde.summation.shared.tip import TipStamp, tip_polynomials, tip_radius
from pipeline.kde.summation.sphere.nodes import half_width

_BLOCK = 256


@cache
def _stamper(profile: int, terms: int) -> Callable[..., None]:
    @jit(variant=f"{profile}_{terms}")
    def stamp(
        lon: Floats,
        lat: Floats,
        weights: Floats | None,
        extra_reach: Floats | None,
        starts: Ints,
        slots: Ints,
        bandwidth: Floats,
        reaches: Floats,
        tips: Floats | None,
        cells: FlatCells,
        cosines: Floats,
        sums: Floats,
    ) -> None:
        """Stamp the rows. The axes of `cells` end with longitude and latitude. Strips run along a
        meridian, where a kernel's cells are contiguous."""
        origin, cell, size, coordinates = cells.origin, cells.cell, cells.size, cells.coordinates[0]
        line, middle = padded_line(size[2]), origin[1] + cell[1] * size[1] / 2
        lons, lats, across = coordinates[1], coordinates[2], np.empty(size[1] + LANES)
        radii, row_cosines, halves = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
        for group in range(len(starts) - 1):
            if slots[group] < 0:
                continue
            h, reach = bandwidth[group, 1], reaches[group]
            per_h2 = 1 / math.radians(h) ** 2
            for row in range(starts[group], starts[group + 1]):
                # These have a long latency, so they are found for many rows at once.
                held = (row - starts[group]) % _BLOCK
                if held == 0:
                    for k in range(min(_BLOCK, starts[group + 1] - row)):
                        y = lat[np.uint64(row + k)]
                        extra = 0.0 if extra_reach is None else extra_reach[np.uint64(row + k)]
                        radii[k], row_cosines[k] = (reach + extra) * h, cosine_of_degrees(y)
                        halves[k] = half_width(y, (reach + extra) * h)
                if extra_reach is not None and extra_reach[row] < 0:
                    continue
                radius, cosine, half = radii[held], row_cosines[held], halves[held]
                weight, y = (1.0 if weights is None else weights[row]), lat[row]
                x = near_meridian(lon[row], middle)
                first, count = centres_between(
                    y - radius, y + radius, origin[2], cell[2], size[2], coordinates, 2
                )
                # Round a pole, or on a coarse grid, one lap takes in every meridian.
                whole = half + cell[1] >= 180
                laps = int(abs(x - middle) + half > 180 - cell[1] and not whole)
                for lap in range(-laps, laps + 1) if count else range(0):
                    low, high = x + 360 * lap - half, x + 360 * lap + half
                    west, meridians = centres_between(
                        low, high, origin[1], cell[1], size[1], coordinates, 1
                    )
                    west, meridians = (0, size[1]) if whole else (west, meridians)
                    for k in range(0, meridians, LANES):
                        sine = sine_of_degrees((load(lons, west + k) - x) * 0.5)
                        store(across, k, sine * sine * cosine)
                    for strip in range(strips_start(first, count), first + count, LANES):
                        sine = sine_of_degrees((load(lats, strip) - y) * 0.5)
                        rings, base = load(cosines, strip), sine * sine
                        at = (slots[group] * size[1] + west) * line + strip
                        for k in range(meridians):
                            arc2 = squared_arc(terms, rings * across[np.uint64(k)] + base)
                            values = value_or_tip(profile, tips, group, reach, arc2 * per_h2)
                            store(sums, at, load(sums, at) + values * weight)
                            at += line

    return stamp


class SphereStrips(Stamp):
    """This stamp adds a kernel's values at the cell centres of the sphere."""

    padded = True

    def __init__(self, problem: Problem, chosen: Flags, softening: Floats | None = None) -> None:
        """Prepare to stamp the kernel or, given a `softening`, only the exponential's tip."""
        super().__init__(problem, chosen)
        self.reaches, self.tips = np.full(len(chosen), problem.reach), None
        if softening is not None:
            self.name, self.near_only = TipStamp.name, True
            self.reaches = tip_radius(softening, problem.tolerance)
            self.tips = tip_polynomials(softening, problem.tolerance)
        self.cells = flat_cells(problem.coordinates, edges=False)
        self.cosines = np.cos(np.radians(self.cells.coordinates[0, 2]))

    @classmethod
    def row_cost(cls, problem: Problem) -> Floats:
        per_vector: Floats | float = 1.6 + vector_cost(problem)
        if problem.kernel.is_gaussian:  # Its values take a long chain of steps, more on long arcs.
            per_vector += np.where(problem.reach * problem.bandwidth[:, 1] < 5, 6, 15)
        return 25 + strips_cost(cells_stamped(problem) - 1, per_vector)

    def stamp(self, state: Floats, points: Points) -> None:
        problem, extra_reach = self.problem, self.extra_reach(points) if self.tips is None else None
        radius = (self.reaches * problem.bandwidth[:, 1])[self.chosen].max()
        terms = arc_terms(radius if extra_reach is None else 180.0)
        stamp = _stamper(problem.kernel.profile.index, terms)
        rows = *points.columns, points.weights, extra_reach, points.starts
        kernels = problem.bandwidth, self.reaches, self.tips
        stamp(*rows, self.slots, *kernels, self.cells, self.cosines, state)
