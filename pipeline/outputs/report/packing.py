"""Densities small enough for a page: cropped, averaged down until they fit, and compressed."""

import base64
import math
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pipeline.kde.arrays import Floats
from pipeline.kde.grid import Grid
from pipeline.kde.tiling.coarsening import coarsened, divide_by_cells
from pipeline.outputs.surfaces import Surface

FAINTEST = 1e-7  # Of the peak.
STEPS = 4095  # From the faintest to the peak, in the logarithm: a value is good to 0.2%.


def averaged(
    grid: Grid,
    parts: Iterable[tuple[Sequence[slice], Floats]],
    window: Sequence[slice],
    factor: int,
) -> tuple[Grid, Floats]:
    """The window in blocks of `factor` cells a side. The parts lie inside it."""
    sizes = [own.stop - own.start for own in window]
    sums = np.zeros([-(-size // factor) for size in sizes])
    for at, values in parts:
        moved = [
            slice(a.start - w.start, a.stop - w.start) for a, w in zip(at, window, strict=True)
        ]
        cells, own = coarsened(values, moved, factor)
        sums[cells] += own
    divide_by_cells(sums, sizes, factor)
    low = grid.low + grid.cell * [own.start for own in window]
    high = low + grid.cell * factor * sums.shape
    return Grid(tuple(zip(low.tolist(), high.tolist(), strict=True)), sums.shape, grid.sphere), sums


def held(surface: Surface, most_cells: int) -> tuple[Grid, Floats]:
    """A tiled estimate's occupied part."""
    places = np.array(list(surface.tiles) or [(0,) * len(surface.shape)])
    first = places.min(axis=0) * surface.shape
    last = np.minimum((places.max(axis=0) + 1) * surface.shape, surface.grid.size)
    window = [slice(a, b) for a, b in zip(first.tolist(), last.tolist(), strict=True)]
    factor = math.ceil((math.prod((last - first).tolist()) / most_cells) ** (1 / len(window)))
    return averaged(surface.grid, surface.parts(), window, factor)


def packed(grid: Grid, values: Floats, most_bytes: int) -> tuple[dict[str, Any], Floats]:
    """For the page, and the values as it will have them."""
    seen, axes = values > FAINTEST * values.max(), range(values.ndim)
    spans = (np.flatnonzero(seen.any(axis=tuple(k for k in axes if k != own))) for own in axes)
    window = tuple(slice(own[0], own[-1] + 1) if len(own) else slice(0, 1) for own in spans)
    factor = math.ceil((values[window].size / (4 * most_bytes)) ** (1 / values.ndim))
    while True:
        part, means = averaged(grid, [(window, values[window])], window, factor)
        peak = float(means.max()) or 1.0
        heights = 1 - np.log(np.maximum(means / peak, FAINTEST)) / math.log(FAINTEST)
        # Neighbours differ little, so their differences' high bytes are nearly all alike.
        steps = np.diff(np.rint(STEPS * heights).astype("<i2").ravel(), prepend=np.int16(0))
        content = base64.b64encode(
            zlib.compress(steps.view(np.uint8).reshape(-1, 2).T.tobytes(), 4)
        )
        if len(content) <= most_bytes or means.size == 1:
            described = {"bounds": part.bounds, "size": part.size, "peak": peak}
            return described | {"values": content.decode(), "averaged": factor > 1}, means
        factor = math.ceil(factor * (len(content) / most_bytes) ** (1 / values.ndim))
