"""Interpolate a map's centre values, so that lines and masses can be found within its cells."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.interpolate import make_interp_spline

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.fields.regions.integrals import CellMasses
from pipeline.kde.fields.surface import Surface
from pipeline.kde.spaces.grid import Grid, Window

# Where cells are over about half a Gaussian's deviation, finer ones are interpolated.
_ROUGH, _FINER, _SIDE_WHEN_FINER = 0.22, 3, 128


class Refined(NamedTuple):
    """This is one window of a surface, on a grid that may be finer."""

    grid: Grid
    window: Window
    bordered: Floats  # Its values, with a border of one cell.
    masses: CellMasses


def refinement_for(surface: Surface, roughest: float = _ROUGH) -> int:
    """Return into how many each cell should be cut along an axis."""
    return _FINER if sum(_roughness(surface, *tile) for tile in surface.windows()) > roughest else 1


def _roughness(surface: Surface, window: Window, values: Floats) -> float:
    """Return the roughness along the rougher axis: about (cell / deviation)² for a Gaussian."""
    masses = surface.masses(window, values)
    return max(float(np.abs(np.diff(masses, 2, axis)).sum()) for axis in range(2))


def windows_above(surface: Surface, floor: float, finer: int) -> Iterator[Window]:
    """Yield windows small enough to refine, which cover all values above the floor."""
    for window, values in surface.windows():
        side = _SIDE_WHEN_FINER if finer > 1 else max(values.shape)
        starts = (range(cells.start, cells.stop, side) for cells in window)
        for x, y in itertools.product(*starts):
            box = slice(x, min(x + side, window[0].stop)), slice(y, min(y + side, window[1].stop))
            if side >= max(values.shape) or surface.with_border(box).max() > floor:
                yield box


def refined(surface: Surface, window: Window, finer: int) -> Refined:
    grid, z = surface.grid, surface.with_border(window)
    np.minimum(z, 1e300, out=z)
    if finer > 1:
        grid, z = replace(grid, size=tuple(n * finer for n in grid.size)), _interpolated(z, finer)
        window = tuple(slice(cells.start * finer, cells.stop * finer) for cells in window)
    # Spreading a centre's value over its cell blurs it by a 24th of the Laplacian.
    sharp = z[1:-1, 1:-1] * 28
    for beside in (z[2:, 1:-1], z[:-2, 1:-1], z[1:-1, 2:], z[1:-1, :-2]):
        sharp -= beside
    masses = replace(surface, grid=grid).masses(window, sharp / 24)
    return Refined(grid, window, z, CellMasses(grid.subgrid(window, wrap=False), masses))


def _interpolated(bordered: Floats, finer: int) -> Floats:
    for axis, size in enumerate(bordered.shape):
        spline = make_interp_spline(np.arange(size), bordered, min(3, size - 1), axis=axis)
        bordered = spline(0.5 + (np.arange(-1, finer * (size - 2) + 1) + 0.5) / finer)
    return np.ascontiguousarray(bordered)
