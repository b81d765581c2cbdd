"""Interpolate Gaussian sums at many points on the sphere from a fine and accurate map.

The map's error is a share of its peak, so a sum well above that is sure to meet the tolerance. The
others lie where rows are sparse, and there exact sums are cheap.
"""

import math

import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.core.points import Points, read_only
from pipeline.kde.core.reduction import Scanner
from pipeline.kde.fit import Fit
from pipeline.kde.scoring.gaussian_spline import ORDER
from pipeline.kde.scoring.spline import interpolator
from pipeline.kde.spaces.great_circles import widest_cosine, wrap_longitude
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.sphere import SPHERE
from pipeline.kde.summation.planner import make_plan
from pipeline.kde.summation.problem import FINEST_LATTICE, Problem
from pipeline.kde.summation.shared.spline import sharpen, sharpening_taps, step_for
from pipeline.kde.summation.sphere.gaussian_lattice import antipode_matters

MAX_CELLS = 1 << 23  # Over all groups.

_SPARE = len(sharpening_taps(ORDER)) // 2  # Cells that the prefilter uses up at each end.


def map_for(queries: Points, fit: Fit) -> Problem | None:
    """Return a map that covers as many queries as it can, or None if no map is accurate."""
    moments, h = fit.moments, fit.smoothing.h[:, 1]
    if antipode_matters(np.radians(h), FINEST_LATTICE).any():
        return None
    ratio = step_for(ORDER, FINEST_LATTICE / 2)
    lon, lat = (column[:: len(column) // 20_000 + 1] for column in queries.columns)
    for tail in (0, 0.001, 0.01, 0.1):
        ends = [tail, 1 - tail]
        south, north = np.quantile(lat, ends)
        spans = [np.quantile((lon - low) % 360 + low, ends) for low in (-180, 0)]
        west, east = min(spans, key=np.ptp)
        height = min(h.min() * ratio, 1.0)
        cosine = widest_cosine(*np.radians([south - 8 * h.max(), north + 8 * h.max()]))
        width = min(height / cosine, 2.0)
        spare = _SPARE + 2 * ORDER
        west, east = west - spare * width, east + spare * width
        west, east = (-180.0, 180.0) if east - west > 360 else (west, east)
        turns = west - wrap_longitude(np.array(west))
        west, east = west - turns, east - turns
        south, north = max(south - spare * height, -90.0), min(north + spare * height, 90.0)
        size = math.ceil((east - west) / width), math.ceil((north - south) / height)
        if math.prod(size) * len(h) <= MAX_CELLS and min(size) > 2 * _SPARE + ORDER:
            grid = Grid(((float(west), float(east)), (float(south), float(north))), size, SPHERE)
            return Problem(
                grid, fit.smoothing, False, FINEST_LATTICE, moments.rows, moments.min, moments.max
            )
    return None


class SphereSpline:
    """This spline gives kernel sums on the sphere, with the kernel's peak at 1."""

    def __init__(
        self, scanner: Scanner, problem: Problem, weight: Floats, tolerance: float
    ) -> None:
        plan, self.grid, taps = make_plan(problem), problem.grid, sharpening_taps(ORDER)
        sums = plan.finish(scanner.scan("Summing kernels for scores", plan), problem, scanner)
        sums *= np.exp(problem.smoothing.log_mass)[:, None, None]
        # Both the map and the spline err by a share of the peak on the map or near it. Near it, all
        # of the weight could lie in one place, whose cut-off tail is then the error.
        tail = weight * math.exp(-0.5 * problem.reach**2)
        error = 2 * FINEST_LATTICE * sums.max(axis=(1, 2)) + tail
        self.least = error / (5 * tolerance)
        self.splines = np.concatenate(
            [
                sharpen(np.ascontiguousarray(sharpen(values, taps).T), taps).ravel()
                for values in sums
            ]
        )

    def at(self, queries: Points, left_out: Floats) -> tuple[Floats, Flags]:
        """Return the sums less `left_out`, and where they are sure to meet the tolerance."""
        grid, groups = self.grid, len(self.least)
        lon, lat = queries.columns
        places = (lat - grid.low[1]) / grid.cell[1], (lon - grid.low[0]) % 360 / grid.cell[0]
        origin = np.full((groups, 2), _SPARE + ORDER / 2 - 0.5)
        intervals = np.tile(np.array(grid.size[::-1]) - 2 * _SPARE - ORDER + 1, (groups, 1))
        first_node = np.arange(groups + 1) * (len(self.splines) // groups)
        columns, sums = tuple(map(read_only, places)), np.zeros(len(lon))
        interpolator(ORDER)(
            columns, queries.starts, origin, 1.0, intervals, first_node, self.splines, sums
        )
        sums -= left_out
        return sums, sums > queries.per_row(self.least)
