"""What curves and images have in common: the slide's size, and cropping to the mass."""

import itertools
from collections.abc import Iterator

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.summary.strays import main_body

SLIDE = (12.8, 7.2)  # Inches, 16:9.
_LEAST_BODY = 8  # Cells.


def finite(values: Floats) -> Floats:
    """An infinite value is drawn as the highest of the others."""
    infinite = np.isinf(values)
    return (
        np.where(infinite, values[~infinite].max(initial=0.0), values) if infinite.any() else values
    )


def turned(grid: Grid, values: Floats) -> tuple[Grid, Floats]:
    """A map of the whole way round, cut where it has the least mass if 180° would part much
    more."""
    if not (grid.space.geographic and grid.comes_round(0)):
        return grid, values
    profile, reach = values.sum(axis=0) @ grid.cell_volumes(), grid.size[0] // 24
    nearby = np.convolve(np.pad(profile, reach, mode="wrap"), np.ones(2 * reach + 1), "valid")
    if nearby[0] <= max(2 * nearby.min(), 0.005 * profile.sum()):
        return grid, values
    cut = int(nearby.argmin())
    west = float(grid.low[0] + cut * grid.cell[0])
    return Grid(((west, west + 360), grid.bounds[1]), grid.size, grid.space), np.roll(
        values, -cut, 1
    )


def planes(grid: Grid, values: Floats) -> Iterator[tuple[int, int, Floats]]:
    """Each pair of axes and its image, summed over the third axis if there is one."""
    for x, y in itertools.combinations(range(values.ndim), 2):
        third = 3 - x - y
        yield x, y, values if values.ndim == 2 else values.sum(axis=third) * grid.cell[third]


def occupied(profile: Floats, tail: float) -> slice:
    """The cells between two tails of the mass, and a margin. Far outliers would squash the rest."""
    (filled,) = (profile > 1e-6 * profile.max()).nonzero()
    if not len(filled):
        return slice(0, len(profile))
    body = filled[main_body(filled.astype(float), profile[filled], least_width=_LEAST_BODY)]
    share = np.cumsum(profile[: body[-1] + 1])
    share = np.maximum(share - share[body[0]] + profile[body[0]], 0)
    first, last = np.searchsorted(share, np.array([tail, 1 - tail]) * share[-1]).tolist()
    margin = (last - first) // 8 + 2
    return slice(max(first - margin, 0), min(last + margin + 1, len(profile)))
