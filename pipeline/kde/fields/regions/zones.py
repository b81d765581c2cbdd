"""Find the share of an estimate's mass that lies in each of many zones."""

import math
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats, Ints
from pipeline.kde.fields.field import Field
from pipeline.kde.fields.regions.integrals import CellMasses, Rings
from pipeline.kde.fields.regions.refining import refined, refinement_for, windows_above
from pipeline.kde.fields.surface import Surface

_ROUGHEST = 0.03  # Cells of over a sixth of a Gaussian's deviation are refined.
_NEGLIGIBLE = 1e-6  # A share of the mean density.


def zone_masses(field: Field, rings: Rings, owners: Ints, zones: int) -> Floats:
    """Return the masses by published estimate and zone. `owners` has the zone of each ring."""
    masses, firsts = np.zeros((len(field.tiling.published), zones)), rings.starts[:-1]
    if not len(owners):
        return masses
    lows, highs = (extreme.reduceat(rings.points, firsts) for extreme in (np.minimum, np.maximum))
    shifts = np.array([[-360, 0], [0, 0], [360, 0]] if field.grid.space.geographic else [[0, 0]])
    for of_estimate, surface in zip(masses, field.surfaces(), strict=True):
        for cells in _cell_masses(surface, field.cell_means):
            for shift in shifts:
                overlap = (lows + shift < cells.grid.high) & (highs + shift > cells.grid.low)
                if len(near := np.flatnonzero(overlap.all(axis=1))):
                    np.add.at(of_estimate, owners[near], cells.inside(_some(rings, near, shift)))
    return masses.clip(min=0)


def _cell_masses(surface: Surface, cell_means: bool) -> Iterator[CellMasses]:
    if cell_means:  # They say nothing of where in a cell its mass lies.
        for window, values in surface.windows():
            yield CellMasses(
                surface.grid.subgrid(window, wrap=False), surface.masses(window, values)
            )
        return
    volume = surface.grid.cell_volumes().max() * math.prod(surface.shape) * len(surface.tiles)
    finer = refinement_for(surface, _ROUGHEST)
    for window in windows_above(surface, _NEGLIGIBLE * surface.total / (volume or 1), finer):
        yield refined(surface, window, finer).masses


def _some(rings: Rings, chosen: Ints, shift: Ints) -> Rings:
    lengths = np.diff(rings.starts)[chosen]
    starts = np.append(0, lengths.cumsum())
    points = np.arange(starts[-1]) + (rings.starts[chosen] - starts[:-1]).repeat(lengths)
    return Rings(rings.points.take(points, axis=0) + shift, starts)
