"""Describe a picture, and frame it round the mass. Curves and images both use this."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.kde.compiled.arrays import Floats
from pipeline.kde.spaces.grid import Grid
from pipeline.kde.spaces.region.polygon import Region
from pipeline.kde.summary.sampled_column import Sampled
from pipeline.kde.summary.strays import main_body

FIGURE_SIZE = (12.8, 7.2)  # Inches, 16:9.
_LEAST_BODY = 8  # Cells.


@dataclass(frozen=True)
class Picture:
    """A picture holds the densities to draw, and the words that go with them."""

    views: Sequence[tuple[Grid, Floats]]  # Each group's values. Only images' grids may differ.
    names: Sequence[str]
    quantity: str
    caption: str
    crop: bool  # Whether to show only where the mass is.
    weight: str | None = None
    by: str = ""  # The names of the group keys.
    labels: Sequence[str] = ("",)
    rows: Sequence[Sampled] = ()  # For one column: a single group's rows, or each named curve's.
    stepped: bool = False
    region: Region | None = None
    to_plane: Any = None  # The projection from longitude and latitude, if flat columns are places.


def finite(values: Floats) -> Floats:
    """Replace each infinite value with the highest of the others, so that it can be drawn."""
    if (infinite := np.isinf(values)).any():
        return np.where(infinite, values[~infinite].max(initial=0.0), values)
    return values


def recentred(grid: Grid, values: Floats) -> tuple[Grid, Floats]:
    """Cut a global map where it has the least mass, if a cut at 180° would split much more."""
    if not (grid.space.geographic and grid.comes_round(0)):
        return grid, values
    profile, reach = values.sum(axis=0) @ grid.cell_volumes(), grid.size[0] // 24
    nearby = np.convolve(np.pad(profile, reach, mode="wrap"), np.ones(2 * reach + 1), "valid")
    if nearby[0] <= max(2 * nearby.min(), 0.005 * profile.sum()):
        return grid, values
    cut = int(nearby.argmin())
    west = float(grid.low[0] + cut * grid.cell[0])
    bounds = (west, west + 360), grid.bounds[1]
    return Grid(bounds, grid.size, grid.space), np.roll(values, -cut, 1)


def planes(grid: Grid, values: Floats) -> Iterator[tuple[int, int, Floats]]:
    """Yield each pair of axes and its image, summed over the third axis if there is one."""
    for x, y in itertools.combinations(range(values.ndim), 2):
        third = 3 - x - y
        yield x, y, values if values.ndim == 2 else values.sum(axis=third) * grid.cell[third]


def occupied(profile: Floats, tail: float) -> slice:
    """Return the cells between the two tails, and a margin. Outliers would squash the rest."""
    (filled,) = (profile > 1e-6 * profile.max()).nonzero()
    if not len(filled):
        return slice(0, len(profile))
    body = filled[main_body(filled.astype(float), profile[filled], least_width=_LEAST_BODY)]
    share = np.cumsum(profile[: body[-1] + 1])
    share = np.maximum(share - share[body[0]] + profile[body[0]], 0)
    first, last = np.searchsorted(share, np.array([tail, 1 - tail]) * share[-1]).tolist()
    margin = (last - first) // 8 + 2
    return slice(max(first - margin, 0), min(last + margin + 1, len(profile)))
