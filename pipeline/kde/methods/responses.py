"""What one row adds to the cells round it, taken from the stamps. Lengths are in cells.

On an even grid that depends only on the row's place within its cell. So a lattice whose nodes
repeat from cell to cell needs the responses at one cell's nodes, whatever the kernel.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pipeline.kde.arrays import Flags, Floats, Ints
from pipeline.kde.grid import Grid
from pipeline.kde.methods.flat_stamp import FlatStamp
from pipeline.kde.methods.part import Stamp
from pipeline.kde.methods.radial_stamp import RadialStamp
from pipeline.kde.model import Model
from pipeline.kde.points import Points
from pipeline.kde.smoothing import Smoothing


def flat_stamp(model: Model, chosen: Flags) -> Stamp:
    return (FlatStamp if model.factors else RadialStamp)(model, chosen)


def unit_model(smoothing: Smoothing, cell_means: bool, tolerance: float) -> Model:
    axes = smoothing.kernel.dimensions
    grid, anywhere = Grid(((0.0, 1.0),) * axes, (1,) * axes, False), np.full((1, axes), np.inf)
    return Model(grid, smoothing, cell_means, tolerance, np.ones(1, np.int64), -anywhere, anywhere)


def in_cells(model: Model, group: int, further: float = 0.0) -> Model:
    """One group's kernel, on cells of width 1. It reaches so many bandwidths `further`."""
    own = model.smoothing.of(np.array([group]))
    smoothing = replace(own, bandwidth=own.bandwidth / model.grid.cell)
    unit = unit_model(smoothing, model.cell_means, model.tolerance)
    return replace(unit, least_reach=model.reach + further)


def cells_in_reach(unit: Model) -> Ints:
    """To either side of a row's own."""
    return np.ceil(np.minimum(unit.reach * unit.bandwidth[0], 2.0**40)).astype(np.int64)


def window_of(
    unit: Model,
    places: Sequence[Floats],
    first: Ints,
    last: Ints,
    stamp_of: Callable[[Model, Flags], Stamp] = flat_stamp,
) -> Floats:
    """Cell 0's value for a row at each of the places, along each axis, in the cells from `first`
    to `last`."""
    columns = [own.ravel() for own in np.meshgrid(*places, indexing="ij")]
    rows, axes, size = len(columns[0]), len(places), (last - first + 1).tolist()
    bounds = tuple(zip((-1.0 * last).tolist(), (1.0 - first).tolist(), strict=True))
    model = replace(unit.of(np.zeros(rows, np.int64)), grid=Grid(bounds, tuple(size), False))
    stamp = stamp_of(model, np.ones(rows, bool))  # Each row is a group.
    state, values = stamp.start(), np.zeros((rows, *size))
    stamp.stamp(state, Points.of(columns, np.arange(rows + 1)))
    for job in stamp.jobs(state, model, values):
        job()
    values = np.flip(values.reshape(*map(len, places), *size), tuple(range(axes, 2 * axes)))
    by_cell = values.transpose([k + shift for k in range(axes) for shift in (axes, 0)])
    return by_cell.reshape([cells * len(own) for cells, own in zip(size, places, strict=True)])
