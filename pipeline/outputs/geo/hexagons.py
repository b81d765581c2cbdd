"""Find the H3 cells over a region of a map, and their borders."""

import itertools
from collections.abc import Iterator
from typing import Any

import h3.api.basic_int as h3
import numpy as np

from pipeline.kde.compiled.arrays import Flags, Floats, Ints
from pipeline.kde.fields.regions.integrals import Rings
from pipeline.kde.spaces.great_circles import KM_PER_DEGREE, unit_vectors
from pipeline.kde.spaces.grid import Grid

_AT_A_TIME = 1 << 13
_REACH = 1.35  # In mean edges: how far from its centre a cell and its descendants can lie.


def _points(pairs: Iterator[tuple[float, float]]) -> Floats:
    return np.fromiter(itertools.chain.from_iterable(pairs), float).reshape(-1, 2)[:, ::-1]


def covering(grid: Grid, selected: Flags, resolution: int) -> Iterator[Ints]:
    """Yield batches of hexagons, which include all that touch a selected grid cell.

    Only the children of hexagons near one are tried, by a summed-area table (Crow, 1984).
    """
    counts = np.zeros(np.add(selected.shape, 1), np.int32)
    counts[1:, 1:] = selected.cumsum(0, np.int32).cumsum(1, np.int32)

    def near(cells: Ints, level: int) -> Flags:
        lon, lat = _points(map(h3.cell_to_latlng, cells.tolist())).T
        reach = _REACH * h3.average_hexagon_edge_length(level) / KM_PER_DEGREE
        sideways = np.minimum(reach / np.cos(np.radians(np.minimum(abs(lat) + reach, 90))), 360)

        def span(axis: int, middle: Floats, half: Floats | float) -> Ints:
            first, last = ((middle + s * half - grid.low[axis]) / grid.cell[axis] for s in (-1, 1))
            return np.clip([np.floor(first), np.ceil(last)], 0, grid.size[axis]).astype(np.int64)

        (c, d), is_near = span(1, lat, reach), np.zeros(len(cells), bool)
        for turn in (-360, 0, 360, 720):
            a, b = span(0, lon + turn, sideways)
            is_near |= counts[b, d] - counts[a, d] - counts[b, c] + counts[a, c] > 0
        return is_near

    def descend(cells: Ints, level: int) -> Iterator[Ints]:
        for first in range(0, len(cells), _AT_A_TIME):
            batch = cells[first : first + _AT_A_TIME]
            if level == resolution:
                yield batch
            else:
                children = map(h3.cell_to_children, batch[near(batch, level)].tolist())
                yield from descend(np.fromiter(itertools.chain(*children), np.int64), level + 1)

    return descend(np.array(sorted(h3.get_res0_cells())), 0)


def borders(cells: Ints) -> Rings:
    """Return the borders in degrees, with points added where a straight edge leaves its arc."""
    corners = list(map(h3.cell_to_boundary, cells.tolist()))
    starts = np.append(0, np.fromiter(map(len, corners), np.int64).cumsum())
    points, following = _points(itertools.chain(*corners)), np.arange(1, starts[-1] + 1)
    following[starts[1:] - 1] = starts[:-1]
    steps = np.abs(points[following] - points)
    if steps.max() <= 1:
        return Rings(points, starts)
    across = np.minimum(steps[:, 0], 360 - steps[:, 0])
    pieces = np.ceil(np.maximum(across, steps[:, 1]).clip(1, None)).astype(np.int64)
    firsts, edge = np.append(0, pieces.cumsum()), np.arange(len(points)).repeat(pieces)
    along = (np.arange(len(edge)) - firsts[edge]) / pieces[edge]
    added, divided = np.flatnonzero(along), points[edge]
    start = unit_vectors(*points[edge[added]].T)
    end = unit_vectors(*points[following[edge[added]]].T)
    x, y, z = start + along[added] * (end - start)
    divided[added] = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T
    return Rings(divided, firsts[starts])


def projected(rings: Rings, to_plane: Any) -> Iterator[tuple[Rings, Ints]]:
    """Yield the hexagons' outlines in a projection, with the numbers of the hexagons.

    A world map is cut along some meridian, and a grid may reach past the cut. So a hexagon is taken
    whole on either side, wherever the projection goes on there and does not merely repeat itself.
    """
    firsts, lengths = rings.starts[:-1], np.diff(rings.starts)
    lon, lat = rings.points.T
    lon = lon - 360 * np.round((lon - lon[firsts].repeat(lengths)) / 360)
    corners = unit_vectors(lon, lat)
    centres = np.add.reduceat(corners, firsts, axis=1) / lengths
    radii = np.linalg.norm(corners[:, firsts] - centres, axis=0)
    home = np.column_stack(to_plane.transform(lon[firsts], lat[firsts]))
    for turn in (0, -360, 360):
        moved = np.column_stack(to_plane.transform(lon[firsts] + turn, lat[firsts]))
        if turn and np.allclose(moved, home):
            continue
        points = np.column_stack(to_plane.transform(lon + turn, lat))
        with np.errstate(invalid="ignore"):
            middles = np.add.reduceat(points, firsts) / lengths[:, None]
        # Where a projection tears the globe, an outline goes round places that are not its own.
        back = np.array(to_plane.transform(*middles.T, direction="INVERSE"))
        on_map = np.isfinite(back).all(axis=0)
        gaps = np.linalg.norm(unit_vectors(*np.where(on_map, back, 0)) - centres, axis=0)
        whole = np.isfinite(middles).all(axis=1) & ~(on_map & (gaps > 2 * radii))
        if turn:
            whole &= ~np.isclose(moved, home).all(axis=1)
        if whole.any():
            starts = np.append(0, lengths[whole].cumsum())
            yield Rings(points[whole.repeat(lengths)], starts), np.flatnonzero(whole)


def names(cells: Ints) -> bytes:
    """Return the cells' indexes as fifteen hexadecimal digits each, end to end."""
    digits = np.frombuffer(cells.astype(">i8").tobytes().hex().encode(), np.uint8)
    return digits.reshape(-1, 16)[:, 1:].tobytes()
