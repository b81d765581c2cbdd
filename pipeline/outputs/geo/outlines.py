"""Outline highest-density regions (Hyndman, 1996), in the grid's own coordinates.

Each is the smallest region that holds a given share of an estimate's mass.
"""

from typing import Any, NamedTuple

import contourpy
import numpy as np
import shapely

from pipeline.kde.compiled.arrays import Flags, Floats
from pipeline.kde.fields.regions.integrals import Rings
from pipeline.kde.fields.regions.ranking import Ranking
from pipeline.kde.fields.regions.refining import refined, refinement_for, windows_above
from pipeline.kde.fields.surface import Surface
from pipeline.kde.spaces.grid import Grid, Window
from pipeline.outputs.geo.clipping import clipped
from pipeline.sources.polygons.world import joined, rings_of

_AIM, _GOOD_ENOUGH, _ATTEMPTS = 0.002, 0.005, 12


class Outline(NamedTuple):
    """An outline holds the polygons where the density is above a threshold, and their mass."""

    polygons: Any  # An array of Shapely polygons.
    threshold: float
    mass: float


def outlines(surface: Surface, levels: list[float], cell_means: bool) -> list[Outline]:
    """Return the region of each level.

    Means say nothing of where in a cell its mass lies, so their regions are whole cells. So are
    those that end on a plateau, which no line of equal density divides.
    """
    scale = float(surface.grid.cell_volumes().max()) / surface.total
    tiles = surface.windows_inside()
    ranking = Ranking(scale, ((z, surface.masses(window, z)) for window, z in tiles))
    smooth = {} if cell_means else _smooth(surface, ranking, levels)
    return [smooth.get(level) or _whole_cells(surface, ranking, level) for level in levels]


class _Search:
    """A search starts from the cells' threshold for a level, and corrects it by polygon mass."""

    def __init__(self, ranking: Ranking, level: float) -> None:
        self.ranking, self.level, self.aim = ranking, level, level
        self.threshold = ranking.threshold(level)
        self.sides: dict[bool, tuple[float, float]] = {}  # Keyed by whether it held too much.

    def missed(self, mass: float) -> None:
        self.sides[mass > self.level] = self.threshold, mass
        if len(self.sides) == 1:
            self.aim += 1.2 * (self.level - mass)
            self.threshold = self.ranking.threshold(self.aim)
        else:
            (high, less), (low, more) = self.sides[False], self.sides[True]
            share = min(max((self.level - less) / (more - less), 0.15), 0.85)
            self.threshold = high + share * (low - high)


def _smooth(surface: Surface, ranking: Ranking, levels: list[float]) -> dict[float, Outline]:
    searches, best, tracer = [_Search(ranking, level) for level in levels], {}, None
    finer = refinement_for(surface)
    windows = list(windows_above(surface, ranking.threshold(max(levels)) / 4, finer))
    for _ in range(_ATTEMPTS):
        pieces: dict[_Search, list[tuple[Any, float]]] = {search: [] for search in searches}
        for window in windows if searches else ():
            if not tracer or tracer.window != window:
                tracer = _Tracer(surface, window, finer)
            for search in searches:
                pieces[search].append(tracer.above(search.threshold))
        for search, traced in pieces.items():
            level, mass = search.level, sum(mass for _, mass in traced)
            if abs(mass - level) < _GOOD_ENOUGH:
                best[level] = [polygons for polygons, _ in traced], search.threshold, mass
            if abs(mass - level) > _AIM * min(1, 10 * level, 10 * (1 - level)):
                search.missed(mass)
            else:
                searches.remove(search)
    return {level: Outline(_union(shapes), t, mass) for level, (shapes, t, mass) in best.items()}


def _union(pieces: list[Any]) -> Any:
    return pieces[0] if len(pieces) == 1 else joined(np.concatenate(pieces))


class _Tracer:
    """A tracer draws contours between cell centres, and on to the edges that windows share."""

    def __init__(self, surface: Surface, window: Window, finer: int) -> None:
        self.surface, self.window = surface, window
        grid, window, z, self.masses = refined(surface, window, finer)
        for along in (z, z.T):
            along[0], along[-1] = (along[0] + along[1]) / 2, (along[-1] + along[-2]) / 2
        nodes = (np.r_[w.start, np.arange(w.start, w.stop) + 0.5, w.stop] for w in window)
        x, y = (_coordinates(grid, axis, cells) for axis, cells in enumerate(nodes))
        # With the axes swapped nothing is copied.
        self.lines = contourpy.contour_generator(y, x, z, fill_type="ChunkCombinedOffsetOffset")

    def above(self, threshold: float) -> tuple[Any, float]:
        """Return the polygons in which the density is above the threshold, and their mass."""
        filled: Any = self.lines.filled(threshold, np.inf)
        (points,), (starts,), (outers,) = filled
        if points is None:
            return np.empty(0, object), 0.0
        rings = Rings(np.ascontiguousarray(points[:, ::-1]), starts.astype(np.int64))
        offsets = rings.starts, outers.astype(np.int64)
        polygons = shapely.from_ragged_array(shapely.GeometryType.POLYGON, rings.points, offsets)
        if self.surface.region:
            rings = rings_of(polygons := clipped(polygons, self.surface))
        return polygons, abs(float(self.masses.inside(rings).sum()))


def _coordinates(grid: Grid, axis: int, cells: Floats) -> Floats:
    inside = grid.low[axis] + cells * grid.cell[axis]
    return np.where(cells < grid.size[axis], inside, grid.high[axis])


def _whole_cells(surface: Surface, ranking: Ranking, level: float) -> Outline:
    last, remaining = ranking.last_rank(level)
    polygons, threshold, mass = [], np.inf, 0.0
    for window, values in surface.windows_inside():
        masses, ranks = surface.masses(window, values), ranking.ranks(values)
        chosen, tied = ranks > last, np.flatnonzero(ranks == last)
        tied_masses = masses.ravel()[tied]
        taken = tied_masses.cumsum() - tied_masses / 2 <= remaining
        taken[:1] |= last == ranking.occupied[0] and not mass  # A region is never empty.
        chosen.flat[tied[taken]] = True
        remaining -= tied_masses[taken].sum()
        mass += float(masses[chosen].sum())
        threshold = min(threshold, float(values[chosen].min(initial=np.inf)))
        polygons.append(_joined_cells(surface.grid, window, chosen))
    return Outline(clipped(_union(polygons), surface), threshold, mass)


def _joined_cells(grid: Grid, window: Window, chosen: Flags) -> Any:
    columns, rows = np.nonzero(np.diff(chosen, axis=1, prepend=False, append=False))
    x, y = columns[::2] + window[0].start, _coordinates(grid, 1, rows + window[1].start)
    runs = shapely.box(_coordinates(grid, 0, x), y[::2], _coordinates(grid, 0, x + 1), y[1::2])
    return shapely.get_parts(shapely.union_all(runs))
